//! Which of two results is the better, and the score that guides a search.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use parlatory_evaluator::EvaluationRecord;
use parlatory_evaluator::record::Rollouts;
use parlatory_evaluator_base::stats::mean;

/// A sort key. The flat penalty can reward failing, so a kernel with any failure ranks last.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rank {
    pub has_failures: bool,
    pub score: f64,
}

impl Rank {
    pub fn of(record: &EvaluationRecord) -> Self {
        Self { has_failures: record.failures().next().is_some(), score: record.score }
    }

    /// The better one comes first.
    pub fn order(&self, other: &Self) -> Ordering {
        self.has_failures.cmp(&other.has_failures).then(other.score.total_cmp(&self.score))
    }
}

/// Kernaut's `selection_score`: the gain over the best baseline of each episode, minus penalties
/// for ill conditioning and lack of novelty. Unlike in Kernaut, a failed episode counts.
pub fn selection_score(record: &EvaluationRecord, baselines: &[&EvaluationRecord]) -> f64 {
    let Some(episodes) = record.episodes() else {
        return record.score;
    };
    let theirs: Vec<_> = baselines.iter().flat_map(|b| b.episodes()).map(|e| e.crps()).collect();
    let mut gains = BTreeMap::<_, Vec<_>>::new();
    for (episode, crps) in episodes.crps() {
        let family = episode.split(':').next();
        let best = theirs.iter().map(|crps| crps[episode]);
        gains.entry(family).or_default().push(gain(crps, best));
    }
    let overall = mean(gains.values().flatten());

    let quality = record.rollouts().map_or(overall, |rollouts| {
        let regret = |measure: fn(&Rollouts) -> f64| {
            let theirs = baselines.iter().flat_map(|b| b.rollouts()).map(measure);
            gain(measure(rollouts), theirs)
        };
        let families = gains.into_values().map(mean);
        0.55 * overall
            + 0.30 * regret(|rollouts| rollouts.regret_auc)
            + 0.10 * regret(|rollouts| rollouts.final_regret)
            + 0.05 * families.fold(f64::INFINITY, f64::min)
    });
    let novelty = record.metadata.novelty.as_ref();
    let unoriginal = novelty.map_or(0.0, |novelty| novelty.novelty_penalty);
    quality - ill_conditioning(record) - unoriginal * (1.0 - (5.0 * overall).clamp(0.0, 1.0))
}

/// The same on a user's benchmark, where the gain is in the score that it declares.
pub fn declared_score<'a>(
    record: &EvaluationRecord,
    baselines: impl Iterator<Item = &'a EvaluationRecord>,
) -> f64 {
    let gain = gain(-record.score, baselines.map(|baseline| -baseline.score));
    gain - record.episodes().map_or(0.0, |_| ill_conditioning(record))
}

fn ill_conditioning(record: &EvaluationRecord) -> f64 {
    // With no episode fitted it is infinite. No fit can be worse than the precision of a double.
    let digits_lost = record.condition_number.map_or(16.0, f64::log10);
    0.01 * (digits_lost - 4.0).max(0.0)
}

/// The relative improvement of `loss` over the least of `others`.
fn gain(loss: f64, others: impl Iterator<Item = f64>) -> f64 {
    others.reduce(f64::min).map_or(0.0, |best| (best - loss) / best.abs().max(1e-8))
}
