//! Parts of a covariance matrix, and checks on one that we did not build.

use nalgebra::{DMatrix, SymmetricEigen};

use crate::Error;
use crate::band::{Band, Shifted};

/// The blocks of a Gram matrix that a fit needs. Fit rows come first, then query rows.
#[derive(Clone, Debug)]
pub struct GramBlocks {
    /// Among the fit rows. Only the lower triangle counts.
    pub fit: DMatrix<f64>,
    /// A row for each query, and a column for each fit row.
    pub cross: DMatrix<f64>,
    /// The prior variance of each query.
    pub priors: Vec<f64>,
}

impl GramBlocks {
    /// Splits a symmetric matrix, whose first `fitted` rows are the fit rows.
    pub fn of(gram: DMatrix<f64>, fitted: usize) -> Self {
        Self {
            cross: gram.view_range(fitted.., ..fitted).into(),
            priors: gram.diagonal().as_slice()[fitted..].into(),
            fit: gram.resize(fitted, fitted, 0.0),
        }
    }

    /// The whole matrix among the fit rows.
    pub fn into_symmetric(mut self) -> DMatrix<f64> {
        self.fit.fill_upper_triangle_with_lower_triangle();
        self.fit
    }
}

/// The entries for `rows`, in that order.
pub fn submatrix(matrix: &DMatrix<f64>, rows: &[usize]) -> DMatrix<f64> {
    DMatrix::from_fn(rows.len(), rows.len(), |i, j| matrix[(rows[i], rows[j])])
}

/// The error in `matrix` that is tolerated: `roundings` roundings, plus less than the least noise.
/// A larger relative tolerance would let a large constant hide any error.
pub fn tolerance(matrix: &DMatrix<f64>, roundings: usize) -> f64 {
    1e-7 + roundings as f64 * f64::EPSILON * matrix.amax()
}

/// Makes a candidate's matrix exactly symmetric, or rejects it if it is not a covariance.
pub fn check_covariance(mut matrix: DMatrix<f64>) -> Result<DMatrix<f64>, Error> {
    let tolerance = tolerance(&matrix, 16 * matrix.nrows());
    if symmetrise(&mut matrix) > tolerance {
        return Err(Error::NotSymmetric);
    }
    let band = Band::reduce(matrix.clone(), &mut DMatrix::zeros(0, matrix.nrows()));
    if band.is_definite(Shifted { scale: 1.0, shift: tolerance }) {
        Ok(matrix)
    } else {
        Err(Error::NotSemidefinite)
    }
}

/// Averages a matrix with its transpose, and gives the largest difference that there was.
pub fn symmetrise(matrix: &mut DMatrix<f64>) -> f64 {
    let mut asymmetry = 0.0_f64;
    for column in 0..matrix.ncols() {
        for row in column + 1..matrix.nrows() {
            let (lower, upper) = (matrix[(row, column)], matrix[(column, row)]);
            asymmetry = asymmetry.max((lower - upper).abs());
            matrix[(row, column)] = lower.midpoint(upper);
        }
    }
    matrix.fill_upper_triangle_with_lower_triangle();
    asymmetry
}

/// The least eigenvalue of a symmetric matrix, or minus infinity if it cannot be found.
pub fn least_eigenvalue(matrix: DMatrix<f64>) -> f64 {
    // The iterations are bounded, since the candidate chose the matrix.
    let eigen = SymmetricEigen::try_new(matrix, f64::EPSILON, 10_000);
    eigen.map_or(f64::NEG_INFINITY, |eigen| eigen.eigenvalues.min())
}
