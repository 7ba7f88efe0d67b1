//! A symmetric matrix, rotated until it is zero outside a narrow band.
//!
//! A rotation commutes with scaling and with adding noise. So this one cubic step, which is almost
//! all matrix products, serves a whole grid and the condition number: each further Cholesky factor
//! takes time linear in the order. A small matrix is its own band, and is not rotated at all.

use nalgebra::{DMatrix, DMatrixViewMut, DVector};

/// Narrower panels would waste the matrix products.
const MIN_WIDTH: usize = 24;

/// Halvings of a logarithmic range of at most 2^-64 to 1. They leave nine digits.
const BISECTIONS: usize = 36;

pub struct Band {
    /// Column `j` holds the matrix's column `j` from the diagonal down, padded with zeros.
    columns: DMatrix<f64>,
}

/// The lower Cholesky factor of a band, laid out like it.
pub struct Factor {
    columns: DMatrix<f64>,
}

impl Band {
    /// Finds an orthogonal Q for which Q' `matrix` Q is a band, and replaces `vectors` by
    /// Q' `vectors`.
    pub fn reduce(mut matrix: DMatrix<f64>, vectors: &mut DMatrix<f64>) -> Self {
        let order = matrix.nrows();
        let width = order.isqrt().max(MIN_WIDTH).min(order);
        // Far below rounding, and their products would be subnormal numbers, which are slow.
        let negligible = matrix.amax() * f64::EPSILON.powi(2);
        matrix.apply(|entry| *entry *= f64::from(entry.abs() > negligible));

        for top in (width..order - 1).step_by(width) {
            let rest = order - top;
            let (v, y) = triangularise(matrix.view_mut((top, top - width), (rest, width)));
            // With Q = I - Y V', Q' A Q = A - V X' - X V' for this X.
            let mut trailing = matrix.view_mut((top, top), (rest, rest));
            let mut x = &trailing * &y;
            let y = y.transpose();
            x.gemm(-0.5, &v, &(&y * &x), 1.0);
            trailing.gemm(-1.0, &v, &x.transpose(), 1.0);
            trailing.gemm(-1.0, &x, &v.transpose(), 1.0);

            let mut vectors = vectors.rows_mut(top, rest);
            vectors.gemm(-1.0, &v, &(&y * &vectors), 1.0);
        }
        let entry = |below, column| *matrix.get((column + below, column)).unwrap_or(&0.0);
        Self {
            columns: DMatrix::from_fn(width + 1, order, entry),
        }
    }

    /// The factor of `scale B + shift I`, if that is positive definite.
    pub fn factor(&self, scale: f64, shift: f64) -> Option<Factor> {
        let mut columns = &self.columns * scale;
        let height = columns.nrows();
        let mut rest = columns.as_mut_slice();
        while let Some((column, later)) = rest.split_at_mut_checked(height) {
            let pivot = (column[0] + shift).sqrt();
            if !pivot.is_normal() {
                return None;
            }
            column[0] = pivot;
            column[1..].iter_mut().for_each(|entry| *entry /= pivot);
            for (below, target) in (1..height).zip(later.chunks_exact_mut(height)) {
                subtract(target, column[below], &column[below..]);
            }
            rest = later;
        }
        Some(Factor { columns })
    }

    /// The 2-norm condition number of `scale B + shift I`, which must be positive definite. A
    /// matrix stays so exactly while it is shifted by less than its least eigenvalue.
    pub fn condition_number(&self, scale: f64, shift: f64) -> f64 {
        let trace = (self.columns.row(0) * scale).add_scalar(shift).sum();
        let least = bisect(trace, |at| self.factor(scale, shift - at).is_none());
        let greatest = bisect(trace, |at| self.factor(-scale, at - shift).is_some());
        greatest / least
    }
}

impl Factor {
    /// Half the logarithm of the matrix's determinant.
    pub fn half_log_determinant(&self) -> f64 {
        self.columns.row(0).iter().map(|pivot| pivot.ln()).sum()
    }

    /// L^-1 `vector`.
    pub fn whiten(&self, mut vector: DVector<f64>) -> DVector<f64> {
        let columns = self.columns.as_slice().chunks_exact(self.columns.nrows());
        for (index, column) in columns.enumerate() {
            let value = vector[index] / column[0];
            vector[index] = value;
            subtract(&mut vector.as_mut_slice()[index + 1..], value, &column[1..]);
        }
        vector
    }
}

/// Makes `panel` upper triangular by Householder reflections, whose product is I - Y V'.
fn triangularise(mut panel: DMatrixViewMut<'_, f64>) -> (DMatrix<f64>, DMatrix<f64>) {
    let (height, width) = panel.shape();
    let (mut v, mut y) = (DMatrix::zeros(height, width), DMatrix::zeros(height, width));
    for index in 0..width.min(height) {
        let mut normal = panel.column(index).into_owned();
        normal.rows_mut(0, index).fill(0.0);
        let largest = normal.amax();
        if largest == 0.0 {
            continue;
        }
        // Scaled first, so that its squares neither vanish nor overflow.
        normal /= largest;
        normal[index] += normal.norm().copysign(normal[index]);
        normal.normalize_mut();

        let mut columns = panel.columns_range_mut(index..);
        columns.ger(-2.0, &normal, &columns.tr_mul(&normal).column(0), 1.0);
        let earlier = y.columns(0, index) * v.columns(0, index).tr_mul(&normal);
        y.set_column(index, &((&normal - earlier) * 2.0));
        v.set_column(index, &normal);
    }
    (v, y)
}

fn subtract(target: &mut [f64], weight: f64, source: &[f64]) {
    for (target, source) in target.iter_mut().zip(source) {
        *target -= weight * source;
    }
}

/// The point up to `high` at which `is_past` turns true.
fn bisect(mut high: f64, is_past: impl Fn(f64) -> bool) -> f64 {
    let mut low = high * 0.5_f64.powi(64);
    for _ in 0..BISECTIONS {
        let middle = low.sqrt() * high.sqrt();
        *(if is_past(middle) { &mut high } else { &mut low }) = middle;
    }
    high
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::rng::Generator;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::seeded() })]

        #[test]
        fn it_agrees_with_the_dense_factor(order in 1..110_usize, rank in 1..120_usize, seed: u64) {
            let mut generator = Generator::new(seed.into());
            let features = DMatrix::from_fn(order, rank, |_, _| generator.normal());
            let vector = DMatrix::from_fn(order, 1, |_, _| generator.normal());
            let matrix = &features * features.transpose();
            let dense = &matrix * 3.0 + DMatrix::identity(order, order) * 0.01;
            let eigenvalues = dense.symmetric_eigenvalues();
            let dense = dense.cholesky().unwrap();

            let mut rotated = vector.clone();
            let band = Band::reduce(matrix, &mut rotated);
            let factor = band.factor(3.0, 0.01).unwrap();
            for (found, expected) in [
                (2.0 * factor.half_log_determinant(), dense.ln_determinant()),
                (
                    factor.whiten(rotated.column(0).into_owned()).norm_squared(),
                    vector.dot(&dense.solve(&vector)),
                ),
                (band.condition_number(3.0, 0.01), eigenvalues.max() / eigenvalues.min()),
            ] {
                prop_assert!((found / expected - 1.0).abs() < 1e-8, "{found} for {expected}");
            }
            prop_assert!(band.factor(3.0, 0.01 - 1.001 * eigenvalues.min()).is_none());
        }
    }
}
