//! A kernel put to use: its predictions, or its matrix.

use parlatory_benchmarks::{Ranges, Standard, Trials};
use parlatory_evaluator_base::Points;
use parlatory_gp::Grid;
use serde::{Deserialize, Serialize};

use crate::{Failure, GramBlocks};

/// The queries that share a matrix with the fit rows.
const QUERIES_AT_ONCE: usize = 3_000;
/// The deviations on each side of a normal's mean that hold 95% of it.
const REACH: f64 = 1.959_963_984_540_054;

/// The points are as the kernel sees them, and the targets in their own units.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Usage {
    /// Gives each query's mean and the two ends of its interval.
    Predict {
        fit_x: Points,
        fit_y: Vec<f64>,
        at: Points,
    },
    /// Gives the lower triangle, row after row.
    Gram(Points),
}

impl Usage {
    /// Verifies on the range of the points that are fitted.
    pub fn trials(&self) -> Trials {
        let (Self::Predict { fit_x: x, .. } | Self::Gram(x)) = self;
        Trials {
            domain: Ranges::of(x).0,
            ..Trials::standard(x.dimension())
        }
    }

    pub(crate) fn matrices(&self) -> usize {
        match self {
            Self::Predict { at, .. } => at.count().div_ceil(QUERIES_AT_ONCE),
            Self::Gram(_) => 1,
        }
    }

    pub(crate) fn compute(&self, gram: &mut GramBlocks<'_>) -> Result<Vec<f64>, Failure> {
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
    gram: &mut GramBlocks<'_>,
) -> Result<Vec<f64>, Failure> {
    // An interval is only as true as its noise, so this grid is finer than that of a score.
    let steps = |range: std::ops::RangeInclusive<i32>, per_decade: f64| {
        range
            .map(|step| 10_f64.powf(f64::from(step) / per_decade))
            .collect::<Vec<_>>()
    };
    let (mut amplitudes, mut noises) = (steps(-9..=9, 3.0), steps(-72..=3, 12.0));
    let standard = Standard::of(y);
    let y = standard.apply(y);

    let mut numbers = Vec::with_capacity(3 * at.count());
    for queries in (0..at.count()).collect::<Vec<_>>().chunks(QUERIES_AT_ONCE) {
        let grid = Grid {
            amplitudes: &amplitudes,
            noises: &noises,
        };
        let fit = parlatory_gp::fit(gram(&x.stack(&at.select(queries)), y.len())?, &y, &grid)?;
        (amplitudes, noises) = (vec![fit.amplitude], vec![fit.noise]);
        for normal in fit.predictions {
            let ends = [0.0, -REACH, REACH].map(|z| normal.mean + z * normal.variance.sqrt());
            numbers.extend(ends.map(|value| standard.centre + standard.scale * value));
        }
    }
    if numbers.iter().all(|number| number.is_finite()) {
        Ok(numbers)
    } else {
        Err(Failure::candidate("a prediction is not finite"))
    }
}
