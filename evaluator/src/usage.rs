//! A kernel put to use: its predictions, or its matrix.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::benchmark::Protocol;
use crate::benchmark::custom::{self, Ranges, Standard};
use crate::gp::{self, Grid};
use crate::verify::Trials;
use crate::{Failure, FileError, GramBlocks, Points};

/// The lower triangle of a larger matrix does not fit into a run's results.
const GRAM_ROWS: usize = 4_000;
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
    /// Of more than `most` fit rows, it takes a fixed sample. A user's benchmark says whether the
    /// inputs are scaled, and otherwise `scales` does.
    pub fn predict(
        protocol: Option<&Protocol>,
        scales: bool,
        (x, y): (Points, Vec<f64>),
        most: usize,
        at: Points,
    ) -> Self {
        let all = (0..y.len()).collect::<Vec<_>>();
        let rows = custom::sample(&all, most, &mut custom::generator(0, "predict"));
        let ranges = match protocol.and_then(Protocol::custom) {
            Some(custom) => custom.input_ranges(&x),
            None => scales.then(|| Ranges::of(&x)),
        };
        let [fit_x, at] = [x.select(&rows), at].map(|x| scaled(x, ranges.as_ref()));
        let fit_y = rows.into_iter().map(|row| y[row]).collect();
        Self::Predict { fit_x, fit_y, at }
    }

    /// The rows of `file` are scaled only if a benchmark with a CSV file says how.
    pub fn gram(protocol: Option<&Protocol>, x: Points, file: &Path) -> Result<Self, FileError> {
        if x.count() > GRAM_ROWS {
            let message = format!("it has more than {GRAM_ROWS} rows; use a sample of them");
            return Err(FileError::saying(file, message));
        }
        let custom = protocol.and_then(Protocol::custom);
        let ranges = custom.and_then(|custom| custom.columns().and(custom.input_ranges(&x)));
        Ok(Self::Gram(scaled(x, ranges.as_ref())))
    }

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

fn scaled(x: Points, ranges: Option<&Ranges>) -> Points {
    match ranges {
        Some(ranges) => ranges.scale(x),
        None => x,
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
        let fit = gp::fit(gram(&x.stack(&at.select(queries)), y.len())?, &y, &grid)?;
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
