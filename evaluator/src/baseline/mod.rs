//! Verifies and scores the baselines. No Python runs: their trees are taken directly, and from the
//! matrix on they share the candidates' code.

mod fitted;
mod tuned;

pub use fitted::{Family, families};
use nalgebra::DMatrix;
use parlatory_benchmarks::{Baseline, Suite, VerificationSpec};
use parlatory_evaluator_base::{Origin, Points};
use parlatory_gp::{GramBlocks, kernel};
pub use tuned::{InputExtent, base, tune};

use crate::{EvaluationRecord, EvidenceRecord, Failure, score, verify};

pub type ScoredBaselines = Vec<(Baseline, EvaluationRecord)>;

pub fn gram(baseline: &Baseline, x: &Points) -> Result<DMatrix<f64>, Failure> {
    kernel::tree_gram(baseline.tree(), x).map_err(Failure::candidate)
}

pub fn blocks(baseline: &Baseline, x: &Points, fitted: usize) -> Result<GramBlocks, Failure> {
    kernel::tree_blocks(baseline.tree(), x, fitted).map_err(Failure::candidate)
}

pub fn verify(baseline: &Baseline, trials: &VerificationSpec) -> EvidenceRecord {
    verify::verify(&baseline.bundle, &[], trials, &mut |x| gram(baseline, x))
        .expect("only the broker aborts")
}

/// `None` if it cannot be fitted to a plain dataset.
pub fn score(baseline: &Baseline, suite: &Suite) -> Option<EvaluationRecord> {
    // Baselines are scored in parallel, so each uses only its own thread.
    let gram = &mut |x: &_, fitted| blocks(baseline, x, fitted);
    let mut record = score::score(&baseline.bundle, 2, suite, gram, 0).ok()?;
    record.metadata.origin = Origin::Baseline;
    Some(record)
}

/// The best of each kind, the earliest on a tie, in the order in which the kinds first appear.
pub fn winners(scored: ScoredBaselines) -> ScoredBaselines {
    let mut winners = ScoredBaselines::new();
    for (baseline, record) in scored {
        match winners.iter_mut().find(|(other, _)| other.kind() == baseline.kind()) {
            Some(best) if record.score > best.1.score => *best = (baseline, record),
            Some(_) => {}
            None => winners.push((baseline, record)),
        }
    }
    winners
}
