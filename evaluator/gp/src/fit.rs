//! The zero-mean Gaussian process. Only its amplitude and noise are fitted, and only over a grid.

use std::f64::consts::TAU;

use crate::band::{Band, Shifted};
use crate::{Error, GramBlocks, Normal};

/// The least variance of a prediction.
const MIN_VARIANCE: f64 = 1e-10;

/// The covariances `amplitude K + noise I` to choose from.
pub struct Grid<'a> {
    pub amplitudes: &'a [f64],
    pub noises: &'a [f64],
}

impl Grid<'static> {
    /// For a plain dataset.
    pub const IN_SAMPLE: Self = Self { amplitudes: &[1.0], noises: &[1e-6, 1e-4, 1e-3, 1e-2, 0.1] };

    /// For an episode, whose targets are standardised.
    pub const EPISODE: Self =
        Self { amplitudes: &[0.1, 0.3, 1.0, 3.0], noises: &[1e-4, 1e-3, 1e-2, 0.1] };

    /// For an episode of a user's benchmark, whose targets may be almost pure noise.
    pub const WIDE: Self = Self {
        amplitudes: &[0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0, 100.0, 1000.0],
        noises: &[
            1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.04, 0.07, 0.12, 0.2, 0.3, 0.45, 0.7,
            1.0,
        ],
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

/// Fits `y` to the fit rows of `gram`, and predicts its queries. The lowest negative log likelihood
/// wins, the earliest on a tie.
pub fn fit(gram: GramBlocks, y: &[f64], grid: &Grid<'_>) -> Result<Fit, Error> {
    let queries = gram.priors.len();
    let mut vectors = gram.cross.insert_row(queries, 0.0);
    vectors.row_mut(queries).copy_from_slice(y);
    let band = Band::reduce(gram.fit, &mut vectors);

    let with_noises = |&scale| grid.noises.iter().map(move |&shift| Shifted { scale, shift });
    let covariances: Vec<_> = grid.amplitudes.iter().flat_map(with_noises).collect();
    let deviances = band.deviances(&covariances, vectors.row(queries).transpose().as_slice());
    let (deviance, best) = deviances
        .into_iter()
        .zip(covariances)
        .filter_map(|(deviance, covariance)| Some((deviance?, covariance)))
        .filter(|(deviance, _)| deviance.is_finite())
        .min_by(|a, b| a.0.total_cmp(&b.0))
        .ok_or(Error::NotDefinite)?;
    let (amplitude, noise) = (best.scale, best.shift);

    vectors.rows_mut(0, queries).scale_mut(amplitude);
    band.whiten(best, &mut vectors);
    let white = vectors.transpose();
    let predict = |(prior, query): (f64, usize)| {
        let cross = white.column(query);
        let variance = amplitude * prior + noise - cross.norm_squared();
        let mean = cross.dot(&white.column(queries));
        if mean.is_finite() && variance.is_finite() {
            let variance = variance.max(MIN_VARIANCE);
            Ok(Normal { mean, variance })
        } else {
            Err(Error::NotFinite)
        }
    };
    let predictions = gram.priors.into_iter().zip(0..).map(predict);
    Ok(Fit {
        amplitude,
        noise,
        negative_log_likelihood: 0.5 * (deviance + y.len() as f64 * TAU.ln()),
        condition_number: band.condition_number(best),
        predictions: predictions.collect::<Result<_, _>>()?,
    })
}

#[cfg(test)]
mod tests {
    use nalgebra::DMatrix;

    use super::*;
    use crate::matrix::check_covariance;

    fn square(entries: &[f64]) -> DMatrix<f64> {
        let order = entries.len().isqrt();
        DMatrix::from_row_slice(order, order, entries)
    }

    fn fit(gram: DMatrix<f64>, y: &[f64], grid: &Grid<'_>) -> Result<Fit, Error> {
        super::fit(GramBlocks::of(gram, y.len()), y, grid)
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
    fn only_a_covariance_matrix_is_accepted() {
        let check = |entries| check_covariance(square(entries)).map_err(|why| why.to_string());
        assert!(check(&[1e9, 1e9, 1e9, 1e9]).is_ok());
        assert!(check(&[0.0, 0.0, 0.0, 0.0]).is_ok());
        let refused = |entries| check(entries).unwrap_err();
        assert!(refused(&[1e9, 1e9 + 1.0, 1e9 + 1.0, 1e9]).contains("not positive semidefinite"));
        assert!(refused(&[1.0, 0.5, 0.4, 1.0]).contains("not symmetric"));
        assert!(refused(&[1.0, 1.0001, 1.0001, 1.0]).contains("not positive semidefinite"));
    }
}
