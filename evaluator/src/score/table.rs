//! The episodes of a CSV benchmark. Those that fit the same rows share a matrix and a fit.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parlatory_benchmarks::{Episode, Suite};
use parlatory_evaluator_base::json::Value;
use parlatory_evaluator_base::{Bundle, Contract, Origin, Points, limits};
use parlatory_gp::regression::{self, Problem};
use parlatory_gp::{Fit, GramBlocks, Normal};

use super::{measure, record, summarise};
use crate::record::EpisodeScore;
use crate::{EvaluationRecord, Failure};

/// Keeps a naive forecast of a constant series from having no density.
const MIN_VARIANCE: f64 = 1e-10;

/// Runs of episodes that fit the same rows, each within the size of one matrix.
pub(super) fn batches(episodes: &[Episode]) -> Vec<&[Episode]> {
    fn fitted(episode: &Episode) -> (&[f64], &[f64], Option<&[usize]>) {
        let count = episode.fit_y.len();
        let x = &episode.x.values()[..count * episode.x.dimension()];
        (&episode.fit_y, x, episode.groups().get(..count))
    }
    let runs = episodes.chunk_by(|a, b| fitted(a) == fitted(b)).flat_map(|run| {
        let queries = run.iter().map(|episode| episode.query_y.len()).fold(1, usize::max);
        run.chunks((limits::ROWS.saturating_sub(run[0].fit_y.len()) / queries).max(1))
    });
    runs.collect()
}

/// The fit rows of a batch, and then the query rows of each episode.
pub(super) fn points(batch: &[Episode]) -> Points {
    let dimension = batch[0].x.dimension();
    Points::new(dimension, joined(batch, |episode| episode.x.values(), dimension))
}

/// The same of any `part` of an episode that has `width` values for each row, or none at all.
fn joined<T: Copy>(batch: &[Episode], part: impl Fn(&Episode) -> &[T], width: usize) -> Vec<T> {
    let fitted = batch[0].fit_y.len() * width;
    let queries = batch[1..].iter().flat_map(|episode| part(episode).iter().skip(fitted));
    part(&batch[0]).iter().chain(queries).copied().collect()
}

/// Scores a batch on the matrix of its [`points`], which took `matrix_time` to get.
pub(super) fn score(
    batch: &[Episode],
    gram: &GramBlocks,
    matrix_time: Duration,
) -> Result<Vec<EpisodeScore>, Failure> {
    let started = Instant::now();
    let groups = joined(batch, Episode::groups, 1);
    let problem = Problem { x: &points(batch), y: &batch[0].fit_y, groups: &groups };
    let mut fit = regression::regress(gram, problem)?;
    let time = (matrix_time + started.elapsed()) / batch.len() as u32;
    let mut predictions = std::mem::take(&mut fit.predictions).into_iter();
    let score = |episode: &Episode| {
        let predictions = predictions.by_ref().take(episode.query_y.len()).collect();
        measure(episode, Fit { predictions, ..fit }, time)
    };
    batch.iter().map(score).collect()
}

/// The records of the forecasts that use no kernel. There are none unless `suite` is of series.
pub fn naive_records(suite: &Suite) -> Vec<EvaluationRecord> {
    let Some(set) = suite.episode_set().filter(|_| suite.evaluator().is_none()) else {
        return Vec::new();
    };
    let all = set.episodes.iter().flat_map(|episode| &episode.custom).flat_map(|it| &it.naive);
    let names: BTreeSet<_> = all.map(|forecast| forecast.name).collect();
    let of = |name: &str| {
        let score = |episode: &Episode| {
            let forecast =
                episode.custom.iter().flat_map(|it| &it.naive).find(|it| it.name == name);
            // With no earlier row of its own, a series is forecast by the fit rows' mean.
            let normal = |row: usize| {
                let [mean, variance] =
                    forecast.and_then(|it| it.moments[row]).unwrap_or([0.0, 1.0]);
                Normal { mean, variance: variance.max(MIN_VARIANCE) }
            };
            let fit = Fit {
                amplitude: 0.0,
                noise: 0.0,
                negative_log_likelihood: 0.0,
                condition_number: 1.0,
                predictions: (0..episode.query_y.len()).map(normal).collect(),
            };
            measure(episode, fit, Duration::ZERO)
        };
        let summary = summarise(set, set.episodes.iter().map(score).collect(), None).ok()?;
        let bundle = Bundle::new(name, Contract::Closure, name, Value::empty_object());
        let mut record = record(&bundle, 2, suite, summary, Duration::ZERO);
        record.metadata.origin = Origin::Baseline;
        Some(record)
    };
    names.into_iter().filter_map(of).collect()
}
