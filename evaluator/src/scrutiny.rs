//! How a candidate is asked for the matrices that count.
//!
//! Building the matrix ourselves makes it valid, but not pointwise: a candidate can look at the whole
//! batch, or remember earlier rows. So each matrix comes from a new process, its rows arrive in a
//! secret order, and a secret sample of them is computed once more in different company.

use nalgebra::DMatrix;

use crate::rng::Generator;
use crate::verify::submatrix;
use crate::{Candidate, Contract, Failure, Points, Secret, gp};

/// The most rows of one matrix that are computed again. More would betray the extent of the batch.
const SAMPLE_ROWS: usize = 32;

pub struct Scrutiny<'a, 'b> {
    candidate: &'a mut Candidate<'b>,
    secret: &'a Secret,
    matrices: usize,
    samples: Vec<Sample>,
}

/// Some rows of a scored matrix, followed by decoys.
struct Sample {
    rows: Points,
    /// What was scored, for the rows that are not decoys.
    expected: DMatrix<f64>,
}

impl<'a, 'b> Scrutiny<'a, 'b> {
    pub fn new(candidate: &'a mut Candidate<'b>, secret: &'a Secret) -> Self {
        Self {
            candidate,
            secret,
            matrices: 0,
            samples: Vec::new(),
        }
    }

    /// The matrix on `x`, from an episode of its own.
    pub fn gram(&mut self, x: &Points) -> Result<DMatrix<f64>, Failure> {
        self.matrices += 1;
        let generator = |purpose| {
            self.secret
                .generator(&format!("{purpose} {}", self.matrices))
        };
        self.candidate.reset()?;
        let order = generator("order").permutation(x.count());
        let mut gram = self.candidate.gram_in_order(x, &order)?;
        if self.candidate.contract() == Contract::Unverified {
            gram = gp::check_covariance(gram)?;
        }
        self.samples
            .push(Sample::draw(x, &gram, &mut generator("sample")));
        Ok(gram)
    }

    /// Computes the samples again, in one new process that has seen none of the scored batches.
    pub fn recheck(self) -> Result<(), Failure> {
        self.candidate.reset()?;
        for (index, sample) in self.samples.iter().enumerate() {
            let mut generator = self.secret.generator(&format!("recheck {index}"));
            let order = generator.permutation(sample.rows.count());
            let found = (self.candidate.gram_in_order(&sample.rows, &order))
                .map_err(|failure| failure.during("computing some scored rows again"))?;
            let scored: Vec<_> = (0..sample.expected.nrows()).collect();
            let error = (submatrix(&found, &scored) - &sample.expected).amax();
            if error > gp::tolerance(&sample.expected, 16) {
                return Err(Failure::candidate(format_args!(
                    "scored rows gave other values in another process, among other rows \
                     (by {error:.2e}); compute the result for a point from that point alone"
                )));
            }
        }
        Ok(())
    }
}

impl Sample {
    fn draw(x: &Points, gram: &DMatrix<f64>, generator: &mut Generator) -> Self {
        let count = x.count().div_ceil(2).min(SAMPLE_ROWS);
        let rows = &generator.permutation(x.count())[..count];
        // The batch's size must change too, or a candidate could safely depend on it.
        let mut decoys = 1 + generator.below(count);
        decoys += usize::from(count + decoys == x.count());
        // Between two real rows a decoy is as plausible as they are, whatever the inputs' scale.
        let mut between = || {
            let [a, b] = [(); 2].map(|()| x.point(generator.below(x.count())));
            let share = generator.unit();
            (a.iter().zip(b)).map(move |(a, b)| share * a + (1.0 - share) * b)
        };
        let decoys = (0..decoys).flat_map(|_| between()).collect();
        Self {
            rows: x.select(rows).stack(&Points::new(x.dimension(), decoys)),
            expected: submatrix(gram, rows),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_sample_is_scored_rows_in_a_batch_of_another_size(count in 1..80_usize, seed: u64) {
            let x = Points::new(1, (0..count).map(|row| row as f64).collect());
            let gram = DMatrix::from_fn(count, count, |i, j| (i * j) as f64);
            let sample = Sample::draw(&x, &gram, &mut Generator::new(seed.into()));

            let scored = sample.expected.nrows();
            prop_assert!(scored > 0 && sample.rows.count() > scored);
            prop_assert_ne!(sample.rows.count(), count);
            let rows = sample.rows.values();
            let expected = DMatrix::from_fn(scored, scored, |i, j| rows[i] * rows[j]);
            prop_assert_eq!(sample.expected, expected);
        }
    }
}
