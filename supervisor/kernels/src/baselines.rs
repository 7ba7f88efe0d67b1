//! The best baseline of each kind: chosen on train, once for each protocol.

use std::sync::atomic::{AtomicUsize, Ordering};

use parlatory_benchmarks::{Baseline, Protocol, Split, Suite};
use parlatory_evaluator::auxiliary::AuxiliaryJob;
use parlatory_evaluator::baseline::{self, ScoredBaselines};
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
        let mut before = 0;
        baseline::tune(train, trials, &mut |variants| {
            let count = variants.len();
            let progress = |done, _| (self.progress)(before + done, TUNED_KINDS * trials + 1);
            let scored = score_in_process(variants, train, &progress);
            before += count;
            Ok(scored)
        })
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
    let done = AtomicUsize::new(0);
    let total = baselines.len();
    let at_once = (MAX_CONCURRENT_NUMBERS / suite.max_rows().pow(2)).max(2);
    progress(0, total);
    let score = |baseline: Baseline| {
        let record = baseline::score(&baseline, suite);
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
        Some((baseline, record?))
    };
    let batches = baselines.into_par_iter().with_min_len((total / at_once).max(1));
    batches.filter_map(score).collect()
}
