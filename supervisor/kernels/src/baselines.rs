//! The best baseline of each kind: chosen on train, once for each protocol.

use std::sync::atomic::{AtomicUsize, Ordering};

use parlatory_evaluator::benchmark::{Protocol, Split, Suite};
use parlatory_evaluator::{Baseline, EvaluationRecord, baseline};
use rayon::prelude::*;

use crate::{Result, Shelf};

/// Told how many baselines have been scored, out of how many.
pub type Progress<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Each thread holds a matrix. There are more than two only while all fit in this many numbers, so
/// that the supervisor's memory does not grow with the host's cores.
const NUMBERS_AT_ONCE: usize = 3 << 18;

pub type Scored = Vec<(Baseline, EvaluationRecord)>;

/// The winners with their train records, if they have been chosen before.
pub fn cached(shelf: &Shelf, protocol: &Protocol) -> Option<Scored> {
    let records: Vec<EvaluationRecord> = shelf.baselines(protocol.stamp()).read()?;
    let all = protocol.baselines();
    let ids = Vec::from_iter(all.iter().map(|baseline| baseline.bundle.candidate_id()));
    let pair = |record: EvaluationRecord| {
        let index = ids.iter().position(|id| *id == record.candidate_id)?;
        Some((all[index].clone(), record))
    };
    records.into_iter().map(pair).collect()
}

pub fn choose(shelf: &Shelf, protocol: &Protocol, progress: &Progress<'_>) -> Result<Scored> {
    let suite = protocol.suite(Split::Train, None);
    let suite = suite.expect("every protocol has a train split");
    let scored = score(protocol.baselines(), &suite, progress);
    let winners = baseline::winners(scored.iter().map(|(one, record)| (one, record.clone())));
    let records = Vec::from_iter(winners.iter().map(|(_, record)| record));
    shelf.baselines(protocol.stamp()).write(&records)?;
    let own = |(winner, record): (&Baseline, _)| (winner.clone(), record);
    Ok(winners.into_iter().map(own).collect())
}

/// Scores them side by side. One that cannot be fitted to a plain dataset is left out.
pub fn score(baselines: Vec<Baseline>, suite: &Suite, progress: &Progress<'_>) -> Scored {
    let (done, total) = (AtomicUsize::new(0), baselines.len());
    let at_once = (NUMBERS_AT_ONCE / suite.most_rows().pow(2)).max(2);
    progress(0, total);
    let score = |baseline: Baseline| {
        let record = baseline.score(suite);
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
        Some((baseline, record?))
    };
    let batches = baselines
        .into_par_iter()
        .with_min_len((total / at_once).max(1));
    batches.filter_map(score).collect()
}
