//! Computing with a kernel: its predictions, or its matrix.

use parlatory_benchmarks::{InputRanges, Standardiser, VerificationSpec};
use parlatory_evaluator_base::{Contract, Points, limits};
use parlatory_gp::regression::{self, Problem};
use serde::{Deserialize, Serialize};

use crate::Failure;
use crate::candidate::batch_rows;
use crate::spot_check::SpotChecker;

/// An `unverified` bundle returns a whole matrix, so it can fit no more rows than this.
pub const UNVERIFIED_FIT_ROWS: usize = 4_000;

/// The points are as the kernel sees them, and the targets in their own units.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Computation {
    /// Gives each query's mean and the two ends of its interval.
    Predict(Prediction),
    /// Gives the lower triangle, row after row.
    Gram(Points),
}

#[derive(Serialize, Deserialize)]
pub struct Prediction {
    pub fit_x: Points,
    pub fit_y: Vec<f64>,
    pub at: Points,
    /// A number for the group of each fit row and then of each query, or empty.
    pub groups: Vec<usize>,
}

impl Computation {
    /// Verifies on the range of the points that are fitted.
    pub fn trials(&self) -> VerificationSpec {
        let (Self::Predict(Prediction { fit_x: x, .. }) | Self::Gram(x)) = self;
        VerificationSpec {
            domain: InputRanges::of(x).bounds().to_vec(),
            ..VerificationSpec::standard(x.dimension())
        }
    }

    /// The most batches of rows that a bundle of this `contract` is given.
    pub(crate) fn batches(&self, contract: Contract) -> usize {
        let Self::Predict(it) = self else {
            return 1;
        };
        let queries = it.queries_at_once(contract);
        it.at.count().div_ceil(queries) * (it.fit_y.len() + queries).div_ceil(batch_rows(&it.at))
    }

    pub(crate) fn compute(
        &self,
        checker: &mut SpotChecker<'_, '_>,
        contract: Contract,
    ) -> Result<Vec<f64>, Failure> {
        match self {
            Self::Predict(prediction) => prediction.compute(checker, contract),
            Self::Gram(x) => {
                let matrix = &checker.blocks(x, x.count())?.fit;
                let row = |i| (0..=i).map(move |j| matrix[(i, j)]);
                Ok((0..x.count()).flat_map(row).collect())
            }
        }
    }
}

impl Prediction {
    fn queries_at_once(&self, contract: Contract) -> usize {
        match contract {
            Contract::Unverified => limits::ROWS.saturating_sub(self.fit_y.len()).max(1),
            _ => self.at.count(),
        }
    }

    fn compute(
        &self,
        checker: &mut SpotChecker<'_, '_>,
        contract: Contract,
    ) -> Result<Vec<f64>, Failure> {
        let Standardiser { centre, scale } = Standardiser::of(&self.fit_y);
        let y = Standardiser { centre, scale }.apply(&self.fit_y);
        let all: Vec<_> = (0..self.at.count()).collect();
        let mut numbers = Vec::with_capacity(3 * all.len());
        for queries in all.chunks(self.queries_at_once(contract)) {
            let x = self.fit_x.stack(&self.at.select(queries));
            let rows = (0..y.len()).chain(queries.iter().map(|query| y.len() + query));
            let groups: Vec<_> = rows.filter_map(|row| self.groups.get(row).copied()).collect();
            let problem = Problem { x: &x, y: &y, groups: &groups };
            let fit = checker.with_entries(&x, y.len(), |it| regression::regress(it, problem))?;
            for normal in fit.predictions {
                let [lower, upper] = normal.interval();
                numbers.extend([normal.mean, lower, upper].map(|value| centre + scale * value));
            }
        }
        if numbers.iter().all(|number| number.is_finite()) {
            Ok(numbers)
        } else {
            Err(Failure::candidate("a prediction is not finite"))
        }
    }
}
