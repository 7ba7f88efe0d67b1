//! Scaling of inputs and targets.

use parlatory_evaluator_base::Points;
use parlatory_evaluator_base::stats::{deviation, mean};
use parlatory_tables::LARGEST;

/// The range of each input.
#[derive(Clone, Debug, PartialEq)]
pub struct InputRanges(pub Vec<[f64; 2]>);

/// The mean and the deviation of some targets.
#[derive(Clone, Copy, Debug)]
pub struct Standardiser {
    pub centre: f64,
    pub scale: f64,
}

impl InputRanges {
    pub fn of(x: &Points) -> Self {
        let mut ranges = vec![[f64::INFINITY, f64::NEG_INFINITY]; x.dimension()];
        for point in x.iter() {
            for ([low, high], &value) in ranges.iter_mut().zip(point) {
                (*low, *high) = (low.min(value), high.max(value));
            }
        }
        Self(ranges)
    }

    /// An input that never varies counts as 1 wide.
    pub fn width(&self, axis: usize) -> f64 {
        let [low, high] = self.0[axis];
        Some(high - low).filter(|width| width.is_normal()).unwrap_or(1.0)
    }

    /// Maps each range to 0..1. A point from outside stays outside.
    pub fn scale(&self, x: Points) -> Points {
        x.map(|axis, value| ((value - self.0[axis][0]) / self.width(axis)).clamp(-LARGEST, LARGEST))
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
    fn targets_of_any_size_are_standardised() {
        for size in [1e-12, 1.0, 1e12] {
            let y = [size, 3.0 * size];
            assert_eq!(Standardiser::of(&y).apply(&y).iter().map(|y| y.round()).sum::<f64>(), 0.0);
            assert!((Standardiser::of(&y).scale / size - 1.0).abs() < 1e-12);
            assert_eq!(Standardiser::of(&[size; 3]).apply(&[2.0 * size])[0].round(), 1.0);
        }
    }
}
