//! Requests the matrices that are scored, in a way that detects cheating.
//!
//! Building the matrix ourselves makes it valid, but not pointwise: a candidate can look at the
//! whole batch, or remember earlier rows. So each matrix comes from a new process, its rows arrive
//! in a secret order, and a secret sample of them is computed again among other rows.

use nalgebra::DMatrix;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::{Contract, InputError, Points, Secret};
use parlatory_gp::kernel::Kernel;
use parlatory_gp::matrix::{check_covariance, submatrix, tolerance};
use parlatory_gp::{Entries, GramBlocks};

use crate::{Abort, Candidate, Check, CheckName, EvidenceRecord, Failure};

/// The most rows of one matrix that are computed again. More would reveal the batch's extent.
const SAMPLE_ROWS: usize = 32;

pub struct SpotChecker<'a, 'b> {
    candidate: &'a mut Candidate<'b>,
    secret: &'a Secret,
    matrices: usize,
    samples: Vec<Sample>,
}

/// Some rows of a scored matrix, followed by decoys.
struct Sample {
    rows: Points,
    /// The matrix of the reply that was scored, for the rows that are not decoys.
    expected: DMatrix<f64>,
}

impl<'a, 'b> SpotChecker<'a, 'b> {
    pub fn new(candidate: &'a mut Candidate<'b>, secret: &'a Secret) -> Self {
        Self { candidate, secret, matrices: 0, samples: Vec::new() }
    }

    /// The matrix on `x`, from an episode of its own. Neither the candidate nor the sample depends
    /// on `fitted`.
    pub fn blocks(&mut self, x: &Points, fitted: usize) -> Result<GramBlocks, Failure> {
        self.request(
            x,
            |kernel| kernel.blocks(x.count(), fitted),
            |it| Ok(GramBlocks::of(it, fitted)),
        )
    }

    /// The same matrix, of which only the parts that `compute` asks for are built.
    pub fn with_entries<T>(
        &mut self,
        x: &Points,
        fitted: usize,
        compute: impl Fn(&dyn Entries) -> Result<T, parlatory_gp::Error>,
    ) -> Result<T, Failure> {
        self.request(x, |it| Ok(compute(it)?), |it| Ok(compute(&GramBlocks::of(it, fitted))?))
    }

    /// An `unverified` bundle gives a matrix, and any other a kernel.
    fn request<T>(
        &mut self,
        x: &Points,
        of_kernel: impl FnOnce(&Kernel) -> Result<T, InputError>,
        of_matrix: impl FnOnce(DMatrix<f64>) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.matrices += 1;
        let generator = |purpose| self.secret.generator(&format!("{purpose} {}", self.matrices));
        self.candidate.reset()?;
        let order = generator("order").permutation(x.count());
        let (sampled, rows) = draw_sample(x, &mut generator("sample"));
        let (expected, result) = if self.candidate.contract() == Contract::Unverified {
            let gram = check_covariance(self.candidate.gram_in_order(x, &order)?)?;
            (submatrix(&gram, &sampled), of_matrix(gram)?)
        } else {
            self.candidate.with_kernel(x, &order, |kernel| {
                Ok((kernel.gram_on(&sampled)?, of_kernel(kernel)?))
            })?
        };
        self.samples.push(Sample { rows, expected });
        Ok(result)
    }

    /// Gives `result` if the samples reproduce. Otherwise `evidence` gets the failed check.
    pub fn finish<T>(
        self,
        result: Result<T, Failure>,
        evidence: &mut EvidenceRecord,
    ) -> Result<Option<T>, Abort> {
        let (check, failure) = match result.map(|result| (result, self.recheck())) {
            Ok((result, Ok(()))) => return Ok(Some(result)),
            Ok((_, Err(failure))) => (CheckName::ScoringRecheck, failure),
            Err(failure) => (CheckName::Scoring, failure),
        };
        evidence.add(Check::new(check, false, failure.into_message()?));
        Ok(None)
    }

    /// Computes the samples again, in one new process that has seen none of the scored batches.
    fn recheck(self) -> Result<(), Failure> {
        self.candidate.reset()?;
        for (index, sample) in self.samples.iter().enumerate() {
            let mut generator = self.secret.generator(&format!("recheck {index}"));
            let order = generator.permutation(sample.rows.count());
            let found = self
                .candidate
                .gram_in_order(&sample.rows, &order)
                .map_err(|failure| failure.during("computing some scored rows again"))?;
            let scored: Vec<_> = (0..sample.expected.nrows()).collect();
            let error = (submatrix(&found, &scored) - &sample.expected).amax();
            if error > tolerance(&sample.expected, 16) {
                return Err(Failure::candidate(format_args!(
                    "scored rows gave other values in another process, among other rows \
                     (by {error:.2e}); compute the result for a point from that point alone"
                )));
            }
        }
        Ok(())
    }
}

/// The indices of some rows of `x`, and those rows followed by decoys.
fn draw_sample(x: &Points, generator: &mut Generator) -> (Vec<usize>, Points) {
    let count = x.count().div_ceil(2).min(SAMPLE_ROWS);
    let mut sampled = generator.permutation(x.count());
    sampled.truncate(count);
    // The batch's size must change too, or a candidate could safely depend on it.
    let mut decoys = 1 + generator.below(count);
    decoys += usize::from(count + decoys == x.count());
    // Between two real rows a decoy is as plausible as they are, whatever the inputs' scale.
    let mut between = || {
        let [a, b] = [(); 2].map(|()| x.point(generator.below(x.count())));
        let share = generator.unit();
        a.iter().zip(b).map(move |(a, b)| share * a + (1.0 - share) * b)
    };
    let decoys = Points::new(x.dimension(), (0..decoys).flat_map(|_| between()).collect());
    let rows = x.select(&sampled).stack(&decoys);
    (sampled, rows)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(parlatory_evaluator_base::seeded!())]

        #[test]
        fn a_sample_is_scored_rows_in_a_batch_of_another_size(count in 1..80_usize, seed: u64) {
            let x = Points::new(1, (0..count).map(|row| row as f64).collect());
            let (sampled, rows) = draw_sample(&x, &mut Generator::new(seed.into()));

            prop_assert!(!sampled.is_empty() && rows.count() > sampled.len());
            prop_assert_ne!(rows.count(), count);
            prop_assert!(rows.values().starts_with(x.select(&sampled).values()));
        }
    }
}
