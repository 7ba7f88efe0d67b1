//! Scaling of inputs and targets.

use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::stats::{deviation, mean};
use parlatory_tables::LARGEST;

/// Values that are this close, relative to their size, differ by the rounding of a few operations.
const DOUBLE_ROUNDING: f64 = 64.0 * f64::EPSILON;
/// The same for values that were once in single precision.
const SINGLE_ROUNDING: f64 = 2.0 * f32::EPSILON as f64;

/// The range of each input.
#[derive(Clone, Debug, PartialEq)]
pub struct InputRanges {
    bounds: Vec<[f64; 2]>,
    /// For an input that is constant, how far rounding may take a value from it.
    roundings: Vec<f64>,
}

/// The mean and the deviation of some targets.
#[derive(Clone, Copy, Debug)]
pub struct Standardiser {
    pub centre: f64,
    pub scale: f64,
}

impl InputRanges {
    /// An input that is constant but for rounding counts as constant.
    pub fn of(x: &Points) -> Self {
        let mut ranges = vec![[f64::INFINITY, f64::NEG_INFINITY]; x.dimension()];
        for point in x.iter() {
            for ([low, high], &value) in ranges.iter_mut().zip(point) {
                (*low, *high) = (low.min(value), high.max(value));
            }
        }
        let rounding = |(axis, [low, high]): (usize, &mut [f64; 2])| {
            // Times of day in seconds since 1970 are as close, but whole, or many.
            let is_end = |point: &[f64]| [*low, *high].contains(&point[axis]);
            let was_single = || (low.fract() != 0.0 || high.fract() != 0.0) && x.iter().all(is_end);
            let [double, single] = [DOUBLE_ROUNDING, SINGLE_ROUNDING].map(|it| it * low.abs());
            let rounding = match *high - *low {
                width if width <= double => double,
                width if width <= single && was_single() => single,
                _ => return 0.0,
            };
            *high = *low;
            rounding
        };
        Self { roundings: ranges.iter_mut().enumerate().map(rounding).collect(), bounds: ranges }
    }

    pub fn bounds(&self) -> &[[f64; 2]] {
        &self.bounds
    }

    /// An input that never varies counts as 1 wide.
    pub fn width(&self, axis: usize) -> f64 {
        let [low, high] = self.bounds[axis];
        Some(high - low).filter(|width| width.is_normal()).unwrap_or(1.0)
    }

    /// Whether the input never varies, and `value` is another.
    pub fn leaves_constant(&self, axis: usize, value: f64) -> bool {
        let [low, high] = self.bounds[axis];
        low == high && (value - low).abs() > self.roundings[axis]
    }

    /// Maps each range to 0..1. A point from outside stays outside.
    pub fn scale(&self, x: Points) -> Points {
        x.map(|axis, value| match value - self.bounds[axis][0] {
            offset if offset.abs() <= self.roundings[axis] => 0.0,
            offset => (offset / self.width(axis)).clamp(-LARGEST, LARGEST),
        })
    }
}

impl Standardiser {
    /// Targets that differ only by rounding are divided by their size.
    pub fn of(y: &[f64]) -> Self {
        let centre = mean(y);
        let is_usable = |scale: &f64| scale.is_normal() && *scale > 1e-13 * centre.abs();
        let scale = [deviation(y), centre.abs()].into_iter().find(is_usable);
        let scale = scale.unwrap_or(1.0);
        Self { centre, scale }
    }

    pub fn apply(self, y: &[f64]) -> Vec<f64> {
        let scaled = |y: &f64| ((y - self.centre) / self.scale).clamp(-LARGEST, LARGEST);
        y.iter().map(scaled).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_input_that_is_constant_but_for_rounding_is_constant() {
        let scaled = |values: &[f64]| {
            let x = Points::new(1, values.to_vec());
            InputRanges::of(&x).scale(x).values().to_vec()
        };
        for pair in [[0.3, 0.1 + 0.2], [0.3, f64::from(0.3_f32)], [1e20, 1e20 + 2e4]] {
            assert_eq!(scaled(&pair), [0.0; 2]);
        }
        for pair in [[1e-30, 2e-30], [1.7e9, 1.7e9 + 1.0], [0.3, 0.300_001]] {
            assert_eq!(scaled(&pair), [0.0, 1.0]);
        }
        assert_eq!(scaled(&[1.7e9, 1.7e9 + 0.25, 1.7e9 + 0.5]), [0.0, 0.5, 1.0]);
    }

    #[test]
    fn targets_of_any_size_are_standardised() {
        for size in [1e-12, 1.0, 1e12] {
            let y = [size, 3.0 * size];
            assert_eq!(Standardiser::of(&y).apply(&y).iter().map(|y| y.round()).sum::<f64>(), 0.0);
            assert!((Standardiser::of(&y).scale / size - 1.0).abs() < 1e-12);
            assert_eq!(Standardiser::of(&[size; 3]).apply(&[2.0 * size])[0].round(), 1.0);
        }
    }
}
