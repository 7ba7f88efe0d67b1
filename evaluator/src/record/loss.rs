//! How the losses of episodes make one number.

use std::collections::BTreeMap;

use parlatory_benchmarks::{FAILURE_PENALTY, METRICS, ScoringSpec, group_of};
use parlatory_evaluator_base::stats::mean;
use serde::{Deserialize, Serialize};

use super::{Accuracy, EpisodeScore, Measures};
use crate::EvaluationRecord;

/// The declared loss, in the metadata of a record from a user's benchmark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeclaredLoss {
    pub raw_loss: f64,
    pub scoring: ScoringSpec,
}

/// A record's losses, whatever measured them.
pub struct Losses<'a> {
    pub metric: &'a str,
    pub failure_penalty: f64,
    pub mean: f64,
    /// The loss of each episode, by name. A failed episode has the penalty.
    pub episodes: BTreeMap<&'a str, f64>,
    /// The contribution to the mean of each independent unit: a group or an episode.
    pub parts: BTreeMap<&'a str, f64>,
}

/// An episode that has no loss in `measures` has failed.
fn episode_losses<'a>(scoring: &'a ScoringSpec, measures: &Measures) -> BTreeMap<&'a str, f64> {
    let scored: BTreeMap<_, _> = match measures {
        Measures::Episodes(all) => {
            all.tasks.iter().map(|row| (&row.task, measure(&scoring.metric)(row))).collect()
        }
        Measures::Scripted(all) => all.tasks.iter().map(|row| (&row.task, row.loss)).collect(),
        Measures::InSample { .. } => BTreeMap::new(),
    };
    let loss = |name| *scored.get(name).unwrap_or(&scoring.failure_penalty);
    scoring.weights.keys().map(|name| (name.as_str(), loss(name))).collect()
}

/// Each episode's contribution to the mean.
fn weighted<'a>(scoring: &ScoringSpec, losses: &BTreeMap<&'a str, f64>) -> Vec<(&'a str, f64)> {
    let total: f64 = scoring.weights.values().sum();
    let part = |(&name, loss): (&&'a str, &f64)| (name, loss * (scoring.weights[name] / total));
    losses.iter().map(part).collect()
}

pub(crate) fn declare(scoring: &ScoringSpec, measures: &Measures) -> DeclaredLoss {
    let parts = weighted(scoring, &episode_losses(scoring, measures));
    DeclaredLoss { raw_loss: parts.iter().map(|(_, part)| part).sum(), scoring: scoring.clone() }
}

/// Rescores a record of the built-in fit with the declared loss.
pub(crate) fn apply(scoring: &ScoringSpec, record: &mut EvaluationRecord) {
    let declared = declare(scoring, &record.metadata.measures);
    record.score = -declared.raw_loss;
    record.metadata.declared = Some(declared);
    if let Measures::Episodes(episodes) = &mut record.metadata.measures {
        let penalties = || episodes.failures.iter().map(|_| scoring.failure_penalty);
        let mean_of = |measure| mean(episodes.tasks.iter().map(measure).chain(penalties()));
        [episodes.mean_crps, episodes.mean_nlpd, episodes.mean_rmse] =
            METRICS.map(measure).map(mean_of);
        episodes.accuracy = accuracy(scoring, &episodes.tasks);
        episodes.objective = format!("negative_mean_heldout_{}", scoring.metric);
    }
}

/// Weighs the episodes as the loss does.
fn accuracy(scoring: &ScoringSpec, tasks: &[EpisodeScore]) -> Option<Accuracy> {
    let each = tasks.iter().filter_map(|it| Some((scoring.weights.get(&it.task)?, it.accuracy?)));
    let each: Vec<_> = each.collect();
    let total: f64 = each.iter().map(|(weight, _)| *weight).sum();
    let shares = || each.iter().map(|(weight, it)| (*weight / total, it));
    Some(Accuracy {
        target_rmse: shares()
            .map(|(share, it)| share.sqrt() * it.target_rmse)
            .fold(0.0, f64::hypot),
        coverage: shares().map(|(share, it)| share * it.coverage).sum(),
        fit_rows: each.iter().map(|(_, it)| it.fit_rows).max()?,
    })
}

fn measure(metric: &str) -> fn(&EpisodeScore) -> f64 {
    match metric {
        "nlpd" => |task| task.nlpd,
        "rmse" => |task| task.rmse,
        _ => |task| task.crps,
    }
}

/// Sums the contributions by group, if groups are the unit.
fn by_unit<'a>(
    parts: impl IntoIterator<Item = (&'a str, f64)>,
    by_group: bool,
) -> BTreeMap<&'a str, f64> {
    let mut units = BTreeMap::new();
    for (name, part) in parts {
        let unit = if by_group { group_of(name) } else { name };
        *units.entry(unit).or_default() += part;
    }
    units
}

/// A metric's name for display. The built-in ones are acronyms.
pub fn title(metric: &str) -> String {
    if METRICS.contains(&metric) { metric.to_uppercase() } else { metric.to_owned() }
}

impl EvaluationRecord {
    /// `None` for a plain dataset.
    pub fn losses(&self) -> Option<Losses<'_>> {
        let Some(DeclaredLoss { raw_loss, scoring }) = &self.metadata.declared else {
            let episodes = self.episodes()?;
            let part = |(name, crps)| (name, crps / episodes.task_count as f64);
            let are_folds = episodes.geomean_cgm_nmse.is_some();
            return Some(Losses {
                metric: "crps",
                failure_penalty: FAILURE_PENALTY,
                mean: episodes.mean_crps,
                episodes: episodes.crps(),
                parts: by_unit(episodes.crps().into_iter().map(part), are_folds),
            });
        };
        let episodes = episode_losses(scoring, &self.metadata.measures);
        let parts = by_unit(weighted(scoring, &episodes), scoring.by_group);
        Some(Losses {
            metric: &scoring.metric,
            failure_penalty: scoring.failure_penalty,
            mean: *raw_loss,
            episodes,
            parts,
        })
    }
}
