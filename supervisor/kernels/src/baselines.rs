//! The best baseline of each kind: chosen on train, once for each protocol.

use std::sync::atomic::{AtomicUsize, Ordering};

use parlatory_benchmarks::custom::CustomBenchmark;
use parlatory_benchmarks::{Baseline, Protocol, Split, Suite};
use parlatory_evaluator::auxiliary::AuxiliaryJob;
use parlatory_evaluator::baseline::{self, Family, ScoredBaselines};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{KernelRunner, KernelStore, Result};

/// Called with the number of kernels scored so far, and the total.
pub type Progress<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Each thread holds a matrix. There are more than two only while all fit in this many numbers, so
/// that the supervisor's memory does not grow with the host's cores.
const MAX_CONCURRENT_NUMBERS: usize = 3 << 18;

/// About how many kinds are tuned. It only sizes the bar.
const TUNED_KINDS: usize = 8;

/// The winners, with their train records.
#[derive(Default, Serialize, Deserialize)]
struct CachedBaselines {
    /// From Kernaut's lists.
    listed: ScoredBaselines,
    tuned: ScoredBaselines,
    /// The largest budget that a candidate has had.
    tuning_trials: usize,
}

pub struct BaselineScorer<'a> {
    pub kernel_runner: &'a KernelRunner,
    pub protocol: &'a Protocol,
    pub progress: &'a Progress<'a>,
}

impl BaselineScorer<'_> {
    /// The winners, tuned for at least `trials`. If there are none yet, they are chosen only if
    /// `choose` is set. `current` is used if it is the train suite.
    pub fn winners(
        &self,
        kernel_store: &KernelStore,
        current: &Suite,
        choose: bool,
        trials: usize,
    ) -> Result<ScoredBaselines> {
        let cache = kernel_store.baselines(self.protocol.id());
        let mut chosen = match cache.read() {
            Some(chosen) => chosen,
            None if choose => CachedBaselines::default(),
            None => return Ok(ScoredBaselines::new()),
        };
        let is_unlisted = chosen.listed.is_empty() && self.protocol.custom().is_none();
        if is_unlisted || chosen.tuning_trials < trials {
            let train = if current.is_plain_train() {
                current
            } else {
                &self.kernel_runner.suite(self.protocol, Split::Train, None)?
            };
            tracing::debug!(trials, "choosing the baselines on train");
            if is_unlisted {
                let scored = self.score(self.protocol.baselines(), train)?;
                chosen.listed = baseline::winners(scored);
            }
            if chosen.tuning_trials < trials {
                (chosen.tuned, chosen.tuning_trials) = (self.tune(train, trials)?, trials);
            }
            cache.write(&chosen)?;
        }
        Ok([chosen.listed, chosen.tuned].concat())
    }

    fn tune(&self, train: &Suite, trials: usize) -> Result<ScoredBaselines> {
        if train.evaluator().is_some() {
            let auxiliary = AuxiliaryJob::TuneBaselines(train.clone(), trials);
            return self.kernel_runner.baselines(self.protocol, &auxiliary);
        }
        if let Some(rows) = self.protocol.custom().and_then(CustomBenchmark::train_rows) {
            return Ok(self.fit(&baseline::families(&rows), train, trials));
        }
        let mut before = 0;
        baseline::tune(train, trials, &mut |variants| {
            let count = variants.len();
            let progress = |done, _| (self.progress)(before + done, TUNED_KINDS * trials + 1);
            let scored = score_in_process(variants, train, &progress);
            before += count;
            Ok(scored)
        })
    }

    /// Fits each family in at most `steps` steps, and scores it.
    fn fit(&self, families: &[Family<'_>], train: &Suite, steps: usize) -> ScoredBaselines {
        let fit = |family: &Family<'_>| {
            let baseline = family.fit(steps)?;
            baseline::score(&baseline, train).map(|record| (baseline, record))
        };
        let mut scored = in_parallel(families, train, self.progress, fit);
        // The simpler kinds come first, and so win a tie.
        scored.reverse();
        scored
    }

    /// A baseline that cannot be scored at all is left out.
    pub fn score(&self, baselines: Vec<Baseline>, suite: &Suite) -> Result<ScoredBaselines> {
        if suite.evaluator().is_none() {
            return Ok(score_in_process(baselines, suite, self.progress));
        }
        let auxiliary = AuxiliaryJob::ScoreBaselines(suite.clone(), baselines);
        self.kernel_runner.baselines(self.protocol, &auxiliary)
    }
}

/// Scores in parallel. No jail is needed, since the kernels and the fit are our own code.
fn score_in_process(
    baselines: Vec<Baseline>,
    suite: &Suite,
    progress: &Progress<'_>,
) -> ScoredBaselines {
    let score = |it: &Baseline| Some((it.clone(), baseline::score(it, suite)?));
    in_parallel(&baselines, suite, progress, score)
}

/// The results of `work` on each item that has one, in order. Each thread takes the next item.
fn in_parallel<T: Sync, R: Send>(
    items: &[T],
    suite: &Suite,
    progress: &Progress<'_>,
    work: impl Fn(&T) -> Option<R> + Sync,
) -> Vec<R> {
    let (next, done) = (AtomicUsize::new(0), AtomicUsize::new(0));
    let at_once = (MAX_CONCURRENT_NUMBERS / suite.max_rows().pow(2)).max(2);
    progress(0, items.len());
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        let result = work(items.get(index)?);
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, items.len());
        Some((index, result))
    };
    let threads = (0..at_once.min(items.len())).into_par_iter();
    let mut results: Vec<_> = threads.flat_map_iter(|_| std::iter::from_fn(take)).collect();
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().filter_map(|(_, result)| result).collect()
}
