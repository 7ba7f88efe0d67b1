//! Computing with a kernel: its predictions, or its matrix.

use parlatory_benchmarks::{InputRanges, Standardiser, VerificationSpec};
use parlatory_evaluator_base::Points;
use parlatory_gp::Grid;
use serde::{Deserialize, Serialize};

use crate::{Failure, GramBlocksFn};

/// The queries that share a matrix with the fit rows.
const QUERY_BATCH: usize = 3_000;
/// The half-width of a normal's 95% interval, in standard deviations.
const Z_95: f64 = 1.959_963_984_540_054;

/// The points are as the kernel sees them, and the targets in their own units.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Computation {
    /// Gives each query's mean and the two ends of its interval.
    Predict { fit_x: Points, fit_y: Vec<f64>, at: Points },
    /// Gives the lower triangle, row after row.
    Gram(Points),
}

impl Computation {
    /// Verifies on the range of the points that are fitted.
    pub fn trials(&self) -> VerificationSpec {
        let (Self::Predict { fit_x: x, .. } | Self::Gram(x)) = self;
        VerificationSpec {
            domain: InputRanges::of(x).0,
            ..VerificationSpec::standard(x.dimension())
        }
    }

    pub(crate) fn matrices(&self) -> usize {
        match self {
            Self::Predict { at, .. } => at.count().div_ceil(QUERY_BATCH),
            Self::Gram(_) => 1,
        }
    }

    pub(crate) fn compute(&self, gram: &mut GramBlocksFn<'_>) -> Result<Vec<f64>, Failure> {
        match self {
            Self::Predict { fit_x, fit_y, at } => predict(fit_x, fit_y, at, gram),
            Self::Gram(x) => {
                let matrix = &gram(x, x.count())?.fit;
                let row = |i| (0..=i).map(move |j| matrix[(i, j)]);
                Ok((0..x.count()).flat_map(row).collect())
            }
        }
    }
}

fn predict(
    x: &Points,
    y: &[f64],
    at: &Points,
    gram: &mut GramBlocksFn<'_>,
) -> Result<Vec<f64>, Failure> {
    // An interval is only as accurate as the noise, so this grid is finer than that of a score.
    let steps = |range: std::ops::RangeInclusive<i32>, per_decade: f64| {
        range.map(|step| 10_f64.powf(f64::from(step) / per_decade)).collect::<Vec<_>>()
    };
    let (mut amplitudes, mut noises) = (steps(-9..=9, 3.0), steps(-72..=3, 12.0));
    let standardiser = Standardiser::of(y);
    let y = standardiser.apply(y);

    let mut numbers = Vec::with_capacity(3 * at.count());
    for queries in (0..at.count()).collect::<Vec<_>>().chunks(QUERY_BATCH) {
        let grid = Grid { amplitudes: &amplitudes, noises: &noises };
        let fit = parlatory_gp::fit(gram(&x.stack(&at.select(queries)), y.len())?, &y, &grid)?;
        (amplitudes, noises) = (vec![fit.amplitude], vec![fit.noise]);
        for normal in fit.predictions {
            let ends = [0.0, -Z_95, Z_95].map(|z| normal.mean + z * normal.variance.sqrt());
            numbers.extend(ends.map(|value| standardiser.centre + standardiser.scale * value));
        }
    }
    if numbers.iter().all(|number| number.is_finite()) {
        Ok(numbers)
    } else {
        Err(Failure::candidate("a prediction is not finite"))
    }
}
