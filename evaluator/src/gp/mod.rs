//! The zero-mean Gaussian process. Only its amplitude and noise are fitted, and only over a grid.

mod band;
pub mod normal;

use std::f64::consts::TAU;

use nalgebra::DMatrix;

use crate::Failure;
use band::Band;
use normal::Normal;

/// The least variance of a prediction.
const MIN_VARIANCE: f64 = 1e-10;

/// The covariances `amplitude K + noise I` to choose from.
pub struct Grid<'a> {
    pub amplitudes: &'a [f64],
    pub noises: &'a [f64],
}

impl Grid<'static> {
    /// For a plain dataset.
    pub const IN_SAMPLE: Self = Self {
        amplitudes: &[1.0],
        noises: &[1e-6, 1e-4, 1e-3, 1e-2, 0.1],
    };

    /// For an episode, whose targets are standardised.
    pub const EPISODE: Self = Self {
        amplitudes: &[0.1, 0.3, 1.0, 3.0],
        noises: &[1e-4, 1e-3, 1e-2, 0.1],
    };
}

/// The point of the grid that explains the targets best, and what it predicts.
#[derive(Clone, Debug, PartialEq)]
pub struct Fit {
    pub amplitude: f64,
    pub noise: f64,
    pub negative_log_likelihood: f64,
    pub condition_number: f64,
    /// One for each query row.
    pub predictions: Vec<Normal>,
}

/// Fits `y` to the first rows of the symmetric `gram`; any further rows are queries. The lowest
/// negative log likelihood wins, the earliest on a tie.
pub fn fit(gram: DMatrix<f64>, y: &[f64], grid: &Grid<'_>) -> Result<Fit, Failure> {
    let (count, queries) = (y.len(), gram.nrows() - y.len());
    let priors = gram.diagonal();
    let mut vectors = gram
        .view((0, count), (count, queries))
        .insert_column(0, 0.0);
    vectors.column_mut(0).copy_from_slice(y);
    let band = Band::reduce(gram.resize(count, count, 0.0), &mut vectors);

    let attempt = |amplitude: f64, noise: f64| {
        let factor = band.factor(amplitude, noise)?;
        let white = factor.whiten(vectors.column(0).into_owned());
        let loss = 0.5 * white.norm_squared()
            + factor.half_log_determinant()
            + 0.5 * count as f64 * TAU.ln();
        loss.is_finite()
            .then_some((loss, amplitude, noise, factor, white))
    };
    let (negative_log_likelihood, amplitude, noise, factor, white) = (grid.amplitudes.iter())
        .flat_map(|&a| grid.noises.iter().filter_map(move |&n| attempt(a, n)))
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .ok_or_else(|| {
            Failure::candidate(
                "the matrix is not positive definite at any noise: the kernel's values are so \
                 large that rounding hides the noise; scale the kernel or the inputs down",
            )
        })?;

    let predict = |query: usize| {
        let cross = factor.whiten(vectors.column(1 + query) * amplitude);
        let variance = amplitude * priors[count + query] + noise - cross.norm_squared();
        let mean = cross.dot(&white);
        if mean.is_finite() && variance.is_finite() {
            let variance = variance.max(MIN_VARIANCE);
            Ok(Normal { mean, variance })
        } else {
            Err(Failure::candidate("a prediction is not finite"))
        }
    };
    Ok(Fit {
        amplitude,
        noise,
        negative_log_likelihood,
        condition_number: band.condition_number(amplitude, noise),
        predictions: (0..queries).map(predict).collect::<Result<_, _>>()?,
    })
}

/// An error in `matrix` that no fit can tell from `roundings` roundings, or from less than its least
/// noise. A wider share of the entries would let a large constant hide anything.
pub(crate) fn tolerance(matrix: &DMatrix<f64>, roundings: usize) -> f64 {
    1e-7 + roundings as f64 * f64::EPSILON * matrix.amax()
}

/// Makes a matrix that we did not build exactly symmetric, or refuses it as no covariance.
pub(crate) fn check_covariance(mut matrix: DMatrix<f64>) -> Result<DMatrix<f64>, Failure> {
    let tolerance = tolerance(&matrix, 16 * matrix.nrows());
    if symmetrise(&mut matrix) > tolerance {
        return Err(Failure::candidate("the matrix is not symmetric"));
    }
    let band = Band::reduce(matrix.clone(), &mut DMatrix::zeros(matrix.nrows(), 0));
    match band.factor(1.0, tolerance) {
        Some(_) => Ok(matrix),
        None => Err(Failure::candidate(
            "the matrix is not positive semidefinite",
        )),
    }
}

/// Averages a matrix with its transpose, and gives the largest difference that there was.
pub(crate) fn symmetrise(matrix: &mut DMatrix<f64>) -> f64 {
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

#[cfg(test)]
mod tests {
    use super::*;

    fn square(entries: &[f64]) -> DMatrix<f64> {
        let order = entries.len().isqrt();
        DMatrix::from_row_slice(order, order, entries)
    }

    fn noises(noises: &'static [f64]) -> Grid<'static> {
        let amplitudes = &[1.0];
        Grid { amplitudes, noises }
    }

    #[test]
    fn a_small_fit_has_its_closed_form() {
        // With the noise the fit block is [[2, 1], [1, 2]]: eigenvalues 3 and 1, y along the second.
        let gram = square(&[1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 1.0, 0.0, 4.0]);
        let fit = fit(gram, &[1.0, -1.0], &noises(&[1.0])).unwrap();
        let expected = 1.0 + 0.5 * 3.0_f64.ln() + TAU.ln();
        assert!((fit.negative_log_likelihood - expected).abs() < 1e-14);
        assert!((fit.condition_number - 3.0).abs() < 1e-8);
        assert!((fit.predictions[0].mean - 1.0).abs() < 1e-14);
        assert!((fit.predictions[0].variance - (5.0 - 2.0 / 3.0)).abs() < 1e-14);
    }

    #[test]
    fn a_noise_that_cannot_be_factorised_is_skipped() {
        let noise = |grid| fit(square(&[-1.0]), &[1.0], &noises(grid)).map(|fit| fit.noise);
        assert_eq!(noise(&[0.5, 1.0, 1.1, 2.0, 9.0]), Ok(2.0));
        assert!(noise(&[0.5, 1.0]).is_err());
    }

    #[test]
    fn the_earliest_noise_wins_a_tie() {
        // Both vanish in the rounding of so large a matrix.
        let fit = fit(square(&[1e30]), &[1.0], &noises(&[0.1, 0.01]));
        assert_eq!(fit.unwrap().noise, 0.1);
    }

    #[test]
    fn only_a_covariance_passes_for_one() {
        let check = |entries| check_covariance(square(entries)).map_err(|why| why.to_string());
        assert!(check(&[1e9, 1e9, 1e9, 1e9]).is_ok());
        assert!(check(&[0.0, 0.0, 0.0, 0.0]).is_ok());
        let refused = |entries| check(entries).unwrap_err();
        assert!(refused(&[1e9, 1e9 + 1.0, 1e9 + 1.0, 1e9]).contains("not positive semidefinite"));
        assert!(refused(&[1.0, 0.5, 0.4, 1.0]).contains("not symmetric"));
        assert!(refused(&[1.0, 1.0001, 1.0001, 1.0]).contains("not positive semidefinite"));
    }
}
