//! The Cholesky factor of a dense matrix, made and used almost wholly by matrix products.

use nalgebra::{DMatrix, DMatrixView, DMatrixViewMut};

use crate::simd::{dot, subtract};

/// The widths of the panels, of the panels within those, and so on.
const WIDTHS: [usize; 3] = [256, 64, 16];

/// Smaller entries count for nothing, and their products would be subnormal, which is slow.
const NEGLIGIBLE: f64 = 1e-100;

/// The lower triangular L for which L L' is a given matrix. Its upper triangle is arbitrary.
pub struct Cholesky(DMatrix<f64>);

impl Cholesky {
    /// `None` unless `matrix` is positive definite. Only its lower triangle is read.
    pub fn of(mut matrix: DMatrix<f64>) -> Option<Self> {
        factor(matrix.as_view_mut()).then_some(Self(matrix))
    }

    /// Replaces each row v of `vectors` by L^-1 v.
    pub fn whiten(&self, vectors: &mut DMatrix<f64>) {
        whiten(self.0.as_view(), vectors.as_view_mut());
    }

    pub fn whitened(&self, vector: &[f64]) -> Vec<f64> {
        let mut rest = vector.to_vec();
        for (index, column) in self.0.as_slice().chunks_exact(vector.len()).enumerate() {
            rest[index] /= column[index];
            let value = rest[index];
            subtract(&mut rest[index + 1..], value, &column[index + 1..]);
        }
        rest
    }

    /// L'^-1 `vector`, which after [`Self::whitened`] solves the matrix's equations.
    pub fn back_substituted(&self, vector: &[f64]) -> Vec<f64> {
        let mut solved = vector.to_vec();
        for (index, column) in self.0.as_slice().chunks_exact(vector.len()).enumerate().rev() {
            let later = dot(&column[index + 1..], &solved[index + 1..]);
            solved[index] = (solved[index] - later) / column[index];
        }
        solved
    }

    pub fn ln_determinant(&self) -> f64 {
        2.0 * self.0.diagonal().iter().map(|entry| entry.ln()).sum::<f64>()
    }

    /// The inverse of the matrix. Only its lower triangle counts.
    pub fn inverse(&self) -> DMatrix<f64> {
        let order = self.0.nrows();
        let strips = || (0..order).step_by(WIDTHS[1]).map(|at| at..order.min(at + WIDTHS[1]));
        // The transpose of L^-1, which is upper triangular.
        let mut upper = DMatrix::identity(order, order);
        for strip in strips() {
            let start = strip.start;
            whiten(self.0.view_range(start.., start..), upper.view_range_mut(strip, start..));
        }
        let lower = upper.transpose();
        let mut inverse = DMatrix::zeros(order, order);
        for strip in strips() {
            let (start, end) = (strip.start, strip.end);
            let left = upper.view_range(strip.clone(), start..);
            inverse.view_range_mut(strip, ..end).gemm(
                1.0,
                &left,
                &lower.view_range(start.., ..end),
                0.0,
            );
        }
        inverse
    }
}

fn panel_width(order: usize) -> Option<usize> {
    WIDTHS.into_iter().find(|&width| width < order)
}

fn factor(mut matrix: DMatrixViewMut<'_, f64>) -> bool {
    let order = matrix.nrows();
    let Some(width) = panel_width(order) else {
        for column in 0..order {
            for row in column..order {
                let earlier: f64 =
                    (0..column).map(|k| matrix[(row, k)] * matrix[(column, k)]).sum();
                let rest = matrix[(row, column)] - earlier;
                if row == column && !(rest.is_normal() && rest > 0.0) {
                    return false;
                }
                matrix[(row, column)] =
                    if row == column { rest.sqrt() } else { rest / matrix[(column, column)] };
            }
        }
        return true;
    };
    for start in (0..order).step_by(width) {
        let end = order.min(start + width);
        if !factor(matrix.view_range_mut(start..end, start..end)) {
            return false;
        }
        if end == order {
            break;
        }
        let square = matrix.view_range(start..end, start..end).into_owned();
        whiten(square.as_view(), matrix.view_range_mut(end.., start..end));
        let panel = matrix.view_range(end.., start..end).into_owned();
        let across = panel.transpose();
        for first in (end..order).step_by(width) {
            let last = order.min(first + width);
            let (left, right) = (panel.rows_range(first - end..), first - end..last - end);
            let mut strip = matrix.view_range_mut(first.., first..last);
            strip.gemm(-1.0, &left, &across.columns_range(right), 1.0);
        }
    }
    true
}

fn whiten(factor: DMatrixView<'_, f64>, mut vectors: DMatrixViewMut<'_, f64>) {
    let order = factor.nrows();
    let Some(width) = panel_width(order) else {
        for column in 0..order {
            let (earlier, mut current) = vectors.columns_range_pair_mut(..column, column);
            let current = current.as_mut_slice();
            for k in 0..column {
                subtract(current, factor[(column, k)], earlier.column(k).as_slice());
            }
            let inverse = factor[(column, column)].recip();
            for entry in current {
                *entry = if entry.abs() < NEGLIGIBLE { 0.0 } else { *entry * inverse };
            }
        }
        return;
    };
    for start in (0..order).step_by(width) {
        let end = order.min(start + width);
        whiten(factor.view_range(start..end, start..end), vectors.columns_range_mut(start..end));
        if end < order {
            let (done, mut rest) = vectors.columns_range_pair_mut(start..end, end..);
            rest.gemm(-1.0, &done, &factor.view_range(end.., start..end).transpose(), 1.0);
        }
    }
}

#[cfg(test)]
mod tests {
    use parlatory_evaluator_base::rng::Generator;

    use super::*;

    #[test]
    fn it_agrees_with_the_plain_factor_at_each_depth_of_panels() {
        for order in [1, 16, 17, 70, 290] {
            let mut generator = Generator::new(order as u128);
            let features = DMatrix::from_fn(order, 9, |_, _| generator.normal());
            let matrix = &features * features.transpose() + DMatrix::identity(order, order);
            let plain = matrix.clone().cholesky().unwrap();
            let ours = Cholesky::of(matrix.lower_triangle()).unwrap();

            let expected = plain.l().solve_lower_triangular(&features).unwrap();
            let mut rows = features.transpose();
            ours.whiten(&mut rows);
            assert!((rows.transpose() - &expected).amax() < 1e-10);
            let first = ours.whitened(features.column(0).as_slice());
            assert!(first.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-10));
            let solved = ours.back_substituted(&first);
            assert!(solved.iter().zip(&plain.solve(&features)).all(|(a, b)| (a - b).abs() < 1e-10));
            assert!((ours.inverse() - plain.inverse()).lower_triangle().amax() < 1e-10);
            assert!((ours.ln_determinant() - plain.ln_determinant()).abs() < 1e-9);

            let mut indefinite = matrix;
            indefinite[(order - 1, order - 1)] = -1.0;
            assert!(Cholesky::of(indefinite).is_none());
        }
    }
}
