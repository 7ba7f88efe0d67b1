//! From matrices to an [`EvaluationRecord`]. Candidates and baselines share all of this, and the
//! targets never leave it.

mod fold;
mod rollout;
mod table;

use std::collections::VecDeque;
use std::thread;
use std::thread::ScopedJoinHandle;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use parlatory_benchmarks::{Episode, EpisodeSet, FAILURE_PENALTY, Suite, SuiteData};
use parlatory_evaluator_base::stats::mean;
use parlatory_evaluator_base::{Bundle, limits};
use parlatory_gp::{Fit, GramBlocks, Grid, Normal, regression};
use parlatory_tables::Dataset;
pub use table::naive_records;

use crate::record::{
    Accuracy, EpisodeScore, Episodes, FailedEpisode, Measures, Metadata, Rollouts, loss,
};
use crate::{Abort, EvaluationRecord, Failure, GramBlocksFn, Tier};

/// A fit to fewer rows takes about as long as starting a thread for it.
const MIN_ROWS_PER_THREAD: usize = 64;

/// The figures at the top of a record.
struct Summary {
    score: f64,
    negative_log_likelihood: f64,
    noise: f64,
    condition_number: Option<f64>,
    measures: Measures,
}

/// Scores a kernel. Only a plain dataset can fail as a whole; a failed episode gets the penalty.
///
/// While `gram` computes an episode's matrix, up to `threads` threads fit the earlier ones. Their
/// number changes no result.
pub fn score(
    bundle: &Bundle,
    tier: Tier,
    suite: &Suite,
    gram: &mut GramBlocksFn<'_>,
    threads: usize,
) -> Result<EvaluationRecord, Failure> {
    let started = Instant::now();
    let summary = match &suite.data {
        SuiteData::InSample(dataset) => score_in_sample(dataset, gram)?,
        SuiteData::Episodes(set) => {
            // Each thread holds a matrix.
            let max_threads = limits::KERNEL_NUMBERS / suite.max_rows().pow(2);
            score_episodes(set, gram, threads.min(max_threads))?
        }
    };
    Ok(record(bundle, tier, suite, summary, started.elapsed()))
}

fn record(
    bundle: &Bundle,
    tier: Tier,
    suite: &Suite,
    summary: Summary,
    runtime: Duration,
) -> EvaluationRecord {
    let mut record = EvaluationRecord {
        candidate_id: bundle.candidate_id(),
        score: summary.score,
        negative_log_likelihood: summary.negative_log_likelihood,
        runtime_seconds: runtime.as_secs_f64(),
        jitter: summary.noise,
        condition_number: summary.condition_number,
        metadata: Metadata::new(bundle, tier, &suite.protocol_id, summary.measures),
        created_at: Timestamp::now(),
    };
    if let Some(rules) = suite.rules() {
        loss::apply(&rules.scoring, &mut record);
    }
    record
}

/// The log marginal likelihood of the centred targets.
fn score_in_sample(dataset: &Dataset, gram: &mut GramBlocksFn<'_>) -> Result<Summary, Failure> {
    let centre = mean(dataset.y());
    let y: Vec<_> = dataset.y().iter().map(|y| y - centre).collect();
    let blocks = gram(dataset.x(), y.len())?;
    let fit = if dataset.is_scaled {
        regression::maximise_likelihood(&blocks, dataset.x(), &y)?
    } else {
        parlatory_gp::fit(blocks, &y, &Grid::IN_SAMPLE)?
    };
    Ok(Summary {
        score: -fit.negative_log_likelihood,
        negative_log_likelihood: fit.negative_log_likelihood,
        noise: fit.noise,
        condition_number: Some(fit.condition_number).filter(|number| number.is_finite()),
        measures: Measures::InSample {
            noise: fit.noise,
            n: y.len(),
            dimension: dataset.x().dimension(),
        },
    })
}

fn score_episodes(
    set: &EpisodeSet,
    gram: &mut GramBlocksFn<'_>,
    threads: usize,
) -> Result<Summary, Abort> {
    let grid = match &set.rules {
        None => Some(&Grid::EPISODE),
        Some(rules) => (!rules.is_table).then_some(&Grid::WIDE),
    };
    let results = score_all(&set.episodes, grid, gram, threads)?;
    let rollouts = set.rollouts.as_ref().map(|plan| rollout::run(plan, gram)).transpose()?;
    summarise(set, results, rollouts)
}

fn summarise(
    set: &EpisodeSet,
    results: Vec<Result<EpisodeScore, Failure>>,
    rollouts: Option<Rollouts>,
) -> Result<Summary, Abort> {
    let names = set.episodes.iter().map(|episode| episode.name.as_str());
    // A fold's NLPD and RMSE are in the targets' own unit, so its penalties must be too.
    let scale = |episode: &Episode| episode.fold.as_ref().map_or(1.0, |fold| fold.scale);
    let failed = set.episodes.iter().zip(&results).filter(|(_, result)| result.is_err());
    let failed_scales: Vec<_> = failed.map(|(episode, _)| scale(episode)).collect();
    let (tasks, failures) = partition_results(names.zip(results))?;
    let mean_of = |measure: fn(&EpisodeScore) -> f64, penalty: fn(f64) -> f64| {
        mean(tasks.iter().map(measure).chain(failed_scales.iter().copied().map(penalty)))
    };
    let mean_crps = mean_of(|task| task.crps, |_| FAILURE_PENALTY);
    let each = tasks.iter().map(|task| task.crps).chain(failures.iter().map(|_| FAILURE_PENALTY));
    let worst = each.fold(0.0, f64::max);
    Ok(Summary {
        score: -(mean_crps + set.worst_weight.map_or(0.0, |weight| weight * worst)),
        negative_log_likelihood: mean_of(|task| task.train_nll, |_| FAILURE_PENALTY),
        noise: match tasks[..] {
            [] => 1.0,
            _ => mean(tasks.iter().map(|task| task.noise)),
        },
        condition_number: tasks.iter().map(|task| task.condition_number).reduce(f64::max),
        measures: Measures::Episodes(Box::new(Episodes {
            objective: "negative_mean_heldout_crps".to_owned(),
            benchmark: set.label.clone(),
            split: set.split,
            task_count: set.episodes.len(),
            successful_tasks: tasks.len(),
            failed_tasks: failures.len(),
            mean_crps,
            mean_nlpd: mean_of(|task| task.nlpd, |scale| FAILURE_PENALTY + scale.ln()),
            mean_rmse: mean_of(|task| task.rmse, |scale| FAILURE_PENALTY * scale),
            worst_domain_crps: set.worst_weight.map(|_| worst),
            worst_domain_weight: set.worst_weight,
            geomean_cgm_nmse: set.has_folds().then(|| fold::geomean_nmse(&tasks, &failures)),
            bo: rollouts,
            accuracy: None,
            tasks,
            failures,
        })),
    })
}

/// Separates the successful episodes from the failed ones, and stops at an abort.
pub(crate) fn partition_results<'a, T>(
    results: impl Iterator<Item = (&'a str, Result<T, Failure>)>,
) -> Result<(Vec<T>, Vec<FailedEpisode>), Abort> {
    let (mut successes, mut failures) = (Vec::new(), Vec::new());
    for (name, result) in results {
        match result {
            Ok(success) => successes.push(success),
            Err(failure) => failures
                .push(FailedEpisode { task: name.to_owned(), error: failure.into_message()? }),
        }
    }
    Ok((successes, failures))
}

/// Scores `episodes`, calling `gram` in their order. Those that share a matrix fail together.
/// A table's episodes have no `grid`.
fn score_all(
    episodes: &[Episode],
    grid: Option<&Grid<'_>>,
    gram: &mut GramBlocksFn<'_>,
    threads: usize,
) -> Result<Vec<Result<EpisodeScore, Failure>>, Abort> {
    thread::scope(|scope| {
        let (mut results, mut running) = (Vec::new(), VecDeque::new());
        let join = |fit: ScopedJoinHandle<'_, _>| fit.join().expect("a fit does not panic");
        let batches = match grid {
            Some(_) => episodes.chunk_by(fold::share_a_matrix).collect(),
            None => table::batches(episodes),
        };
        for batch in batches {
            let started = Instant::now();
            let episode = &batch[0];
            let requested = match &episode.fold {
                Some(fold) => gram(&episode.x.restore(&fold.rows), fold.rows.len()),
                None if batch.len() > 1 => gram(&table::points(batch), episode.fit_y.len()),
                None => gram(&episode.x, episode.fit_y.len()),
            };
            let blocks = match requested {
                Err(Failure::Abort(abort)) => return Err(abort),
                blocks => blocks,
            };
            let matrix_time = started.elapsed();
            let fit = move || {
                let scores = blocks.and_then(|blocks| match (grid, &episode.fold) {
                    (None, _) => table::score(batch, &blocks, matrix_time),
                    (Some(grid), Some(_)) => fold::score(batch, grid, blocks, matrix_time),
                    (Some(grid), None) => {
                        score_episode(episode, grid, blocks, matrix_time).map(|score| vec![score])
                    }
                });
                match scores {
                    Ok(scores) => scores.into_iter().map(Ok).collect(),
                    Err(failure) => vec![Err(failure); batch.len()],
                }
            };
            if threads == 0 || episode.fit_y.len() < MIN_ROWS_PER_THREAD {
                results.extend(running.drain(..).map(join));
                results.push(fit());
            } else {
                if running.len() == threads {
                    results.extend(running.pop_front().map(join));
                }
                running.push_back(scope.spawn(fit));
            }
        }
        results.extend(running.into_iter().map(join));
        Ok(results.concat())
    })
}

/// Fits and predicts one episode, whose matrix took `matrix_time` to get.
pub fn score_episode(
    episode: &Episode,
    grid: &Grid<'_>,
    gram: GramBlocks,
    matrix_time: Duration,
) -> Result<EpisodeScore, Failure> {
    let started = Instant::now();
    let fit = parlatory_gp::fit(gram, &episode.fit_y, grid)?;
    measure(episode, fit, matrix_time + started.elapsed())
}

/// Compares the predictions of `fit` with the query targets.
fn measure(episode: &Episode, fit: Fit, runtime: Duration) -> Result<EpisodeScore, Failure> {
    let mean_of = |measure: fn(Normal, f64) -> f64| {
        let pairs = fit.predictions.iter().zip(&episode.query_y);
        mean(pairs.map(|(&prediction, &y)| measure(prediction, y)))
    };
    let (crps, nlpd) = (mean_of(Normal::crps), mean_of(Normal::nlpd));
    let rmse = mean_of(|prediction, y| (y - prediction.mean).powi(2)).sqrt();
    if ![crps, nlpd, rmse, fit.condition_number].into_iter().all(f64::is_finite) {
        return Err(Failure::candidate("the predictions are too extreme to score"));
    }
    Ok(EpisodeScore {
        task: episode.name.clone(),
        crps,
        nlpd,
        rmse,
        nmse: None,
        accuracy: episode.custom.as_ref().map(|custom| Accuracy {
            target_rmse: (rmse * custom.scale).min(f64::MAX),
            coverage: mean_of(|prediction, y| f64::from(prediction.covers(y))),
            fit_rows: episode.fit_y.len(),
        }),
        train_nll: fit.negative_log_likelihood,
        noise: fit.noise,
        amplitude: fit.amplitude,
        condition_number: fit.condition_number,
        runtime_seconds: runtime.as_secs_f64(),
        predictions: fit.predictions,
    })
}

#[cfg(test)]
mod tests {
    use parlatory_benchmarks::{Baseline, BenchmarkOptions, Protocol, Split};
    use parlatory_evaluator_base::Points;

    use super::*;
    use crate::baseline;

    /// The train episodes of a benchmark, and one of its baselines.
    fn sample_of(benchmark: &str) -> (Vec<Episode>, Baseline) {
        let protocol = Protocol::built_in(benchmark, &BenchmarkOptions::default()).unwrap();
        let SuiteData::Episodes(set) = protocol.suite(Split::Train, None).unwrap().data else {
            panic!("{benchmark} has episodes");
        };
        (set.episodes, protocol.baselines().remove(1))
    }

    #[test]
    fn threads_change_no_result_and_no_order() {
        let (mut episodes, kernel) = sample_of("greenhouse");
        let (small, _) = sample_of("bbo");
        episodes.splice(5..5, small.into_iter().take(2));
        let results = |threads| {
            let gram = &mut |x: &Points, fitted| {
                if *x == episodes[2].x {
                    Err(Failure::candidate("too hard"))
                } else {
                    baseline::blocks(&kernel, x, fitted)
                }
            };
            let mut results = score_all(&episodes, Some(&Grid::EPISODE), gram, threads).unwrap();
            results.iter_mut().flatten().for_each(|score| score.runtime_seconds = 0.0);
            results
        };
        let alone = results(0);
        assert_eq!(alone.iter().flatten().count(), 10);
        assert!([1, 3, 64].map(results).iter().all(|found| *found == alone));
    }

    #[test]
    fn nothing_is_asked_after_an_abort() {
        let (episodes, kernel) = sample_of("greenhouse");
        let mut requested = 0;
        let gram = &mut |x: &Points, fitted| {
            requested += 1;
            match requested {
                1 => baseline::blocks(&kernel, x, fitted),
                _ => Err(Failure::broker("gone")),
            }
        };
        assert!(score_all(&episodes, Some(&Grid::EPISODE), gram, 2).is_err());
        assert_eq!(requested, 2);
    }

    #[test]
    fn query_targets_change_no_fitted_value() {
        let (episodes, kernel) = sample_of("bbo");
        for mut episode in episodes {
            let mut requested = Vec::new();
            let mut score = |episode: &Episode| {
                let gram = &mut |x: &Points, fitted| {
                    requested.push(x.clone());
                    baseline::blocks(&kernel, x, fitted)
                };
                let mut results =
                    score_all(std::slice::from_ref(episode), Some(&Grid::EPISODE), gram, 0)
                        .unwrap();
                results.remove(0).unwrap()
            };
            let before = score(&episode);
            episode.query_y.iter_mut().for_each(|y| *y = 3.0 - *y);
            let after = score(&episode);

            let fitted = |s: &EpisodeScore| (s.amplitude, s.noise, s.train_nll, s.condition_number);
            assert_eq!(fitted(&before), fitted(&after));
            assert_eq!(requested[0], requested[1]);
            assert_ne!(before.crps, after.crps);
        }
    }
}
