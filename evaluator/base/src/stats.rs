//! Means, deviations and medians, rounded as numpy rounds them.

use std::borrow::Borrow;

use crate::Points;

/// The mean, which is finite if the values are. It is 0 if there are none.
pub fn mean(values: impl IntoIterator<Item = impl Borrow<f64>>) -> f64 {
    let values: Vec<f64> = values.into_iter().map(|value| *value.borrow()).collect();
    match sum(&values) {
        _ if values.is_empty() => 0.0,
        sum if sum.is_finite() => sum / values.len() as f64,
        _ => values.iter().map(|value| value / values.len() as f64).sum(),
    }
}

/// A pairwise sum in numpy's order. Centring a long series would magnify a rounding difference.
pub fn sum(values: &[f64]) -> f64 {
    if values.len() > 128 {
        let (left, right) = values.split_at(values.len() / 16 * 8);
        return sum(left) + sum(right);
    }
    let (blocks, rest) = values.as_chunks::<8>();
    let [a, b, c, d, e, f, g, h]: [f64; 8] =
        std::array::from_fn(|lane| blocks.iter().map(|block| block[lane]).sum());
    let blocks = ((a + b) + (c + d)) + ((e + f) + (g + h));
    rest.iter().fold(blocks, |sum, value| sum + value)
}

/// The population standard deviation.
pub fn deviation(values: &[f64]) -> f64 {
    let centre = mean(values);
    mean(values.iter().map(|value| (value - centre).powi(2))).sqrt()
}

/// Scales every value by the mean and deviation of the first `fitted` only. A deviation near 0
/// counts as 1.
pub fn standardise(values: &[f64], fitted: usize) -> Vec<f64> {
    let centre = mean(&values[..fitted]);
    let scale = Some(deviation(&values[..fitted])).filter(|&scale| scale >= 1e-8);
    let scaled = |value: &f64| (value - centre) / scale.unwrap_or(1.0);
    values.iter().map(scaled).collect()
}

/// The median of the distances that are not 0, or 1 if there are none.
///
/// Kernaut expands the square, and its BLAS fuses the products while numpy's sum does not. Some
/// points then have a distance from themselves and move the median, so this rounds in the same way.
pub fn median_distance(x: &Points) -> f64 {
    let square = |point: &[f64]| sum(&point.iter().map(|v| v * v).collect::<Vec<_>>());
    let squares: Vec<_> = x.iter().map(square).collect();
    let distance = |i: usize, j: usize| {
        let pairs = x.point(i).iter().zip(x.point(j));
        let product = pairs.fold(0.0, |sum, (a, &b)| a.mul_add(b, sum));
        (squares[i] + squares[j] - 2.0 * product).max(0.0).sqrt()
    };
    let mut distances: Vec<_> = (0..x.count())
        .flat_map(|i| (0..x.count()).map(move |j| distance(i, j)))
        .filter(|&distance| distance > 1e-12)
        .collect();
    let Some(last) = distances.len().checked_sub(1) else {
        return 1.0;
    };
    let mut nth = |rank| *distances.select_nth_unstable_by(rank, f64::total_cmp).1;
    nth(last / 2).midpoint(nth(last.div_ceil(2)))
}
