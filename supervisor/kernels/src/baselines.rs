//! The best baseline of each kind: chosen on train, once for each protocol.

use std::sync::atomic::{AtomicUsize, Ordering};

use parlatory_benchmarks::{Baseline, Protocol, Split, Suite};
use parlatory_evaluator::baseline::{self, Scored};
use parlatory_evaluator::errand::Errand;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::{Examiner, Result, Shelf};

/// Told how many kernels have been scored, out of how many.
pub type Progress<'a> = dyn Fn(usize, usize) + Sync + 'a;

/// Each thread holds a matrix. There are more than two only while all fit in this many numbers, so
/// that the supervisor's memory does not grow with the host's cores.
const NUMBERS_AT_ONCE: usize = 3 << 18;

/// About how many kinds are tuned. It only sizes the bar.
const TUNED_KINDS: usize = 8;

/// The winners, with their train records.
#[derive(Default, Serialize, Deserialize)]
struct Chosen {
    /// From Kernaut's lists.
    listed: Scored,
    tuned: Scored,
    /// The largest budget that a candidate has had.
    tuning_trials: usize,
}

pub struct Baselines<'a> {
    pub examiner: &'a Examiner,
    pub protocol: &'a Protocol,
    pub progress: &'a Progress<'a>,
}

impl Baselines<'_> {
    /// The winners, tuned for at least `trials`. If there are none yet, they are chosen only if
    /// `choose` is set. `at_hand` is used if it is the train suite.
    pub fn winners(
        &self,
        shelf: &Shelf,
        at_hand: &Suite,
        choose: bool,
        trials: usize,
    ) -> Result<Scored> {
        let cache = shelf.baselines(self.protocol.stamp());
        let mut chosen = match cache.read::<Chosen>() {
            Some(chosen) => chosen,
            None if choose => Chosen::default(),
            None => return Ok(Scored::new()),
        };
        let is_unlisted = chosen.listed.is_empty() && self.protocol.custom().is_none();
        if is_unlisted || chosen.tuning_trials < trials {
            let train = if at_hand.split() == Split::Train && !at_hand.has_rollouts() {
                at_hand
            } else {
                &self.examiner.suite(self.protocol, Split::Train, None)?
            };
            if is_unlisted {
                let scored = self.score(self.protocol.baselines(), train)?;
                let winners =
                    baseline::winners(scored.iter().map(|(one, record)| (one, record.clone())));
                chosen.listed = winners
                    .into_iter()
                    .map(|(one, record)| (one.clone(), record))
                    .collect::<Vec<_>>();
            }
            if chosen.tuning_trials < trials {
                (chosen.tuned, chosen.tuning_trials) = (self.tune(train, trials)?, trials);
            }
            cache.write(&chosen)?;
        }
        Ok([chosen.listed, chosen.tuned].concat())
    }

    fn tune(&self, train: &Suite, trials: usize) -> Result<Scored> {
        if train.evaluator().is_some() {
            let errand = Errand::TuneBaselines(train.clone(), trials);
            return self.examiner.baselines(self.protocol, &errand);
        }
        let mut before = 0;
        baseline::tune(train, trials, &mut |entrants| {
            let count = entrants.len();
            let progress = |done, _| (self.progress)(before + done, TUNED_KINDS * trials + 1);
            let scored = score_here(entrants, train, &progress);
            before += count;
            Ok(scored)
        })
    }

    /// One that cannot be scored at all is left out.
    pub fn score(&self, baselines: Vec<Baseline>, suite: &Suite) -> Result<Scored> {
        if suite.evaluator().is_none() {
            return Ok(score_here(baselines, suite, self.progress));
        }
        let errand = Errand::ScoreBaselines(suite.clone(), baselines);
        self.examiner.baselines(self.protocol, &errand)
    }
}

/// Side by side, and in no jail: neither the kernels nor the fit are anyone's but ours.
fn score_here(baselines: Vec<Baseline>, suite: &Suite, progress: &Progress<'_>) -> Scored {
    let (done, total) = (AtomicUsize::new(0), baselines.len());
    let at_once = (NUMBERS_AT_ONCE / suite.most_rows().pow(2)).max(2);
    progress(0, total);
    let score = |baseline: Baseline| {
        let record = baseline::score(&baseline, suite);
        progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
        Some((baseline, record?))
    };
    let batches = baselines
        .into_par_iter()
        .with_min_len((total / at_once).max(1));
    batches.filter_map(score).collect()
}
