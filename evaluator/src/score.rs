//! From matrices to an [`EvaluationRecord`]. Candidates and baselines share all of this, and the
//! targets never leave it.

use std::time::Instant;

use jiff::Timestamp;

use crate::benchmark::{Episode, EpisodeSet, Suite, Work};
use crate::gp::{self, Grid, normal::Normal};
use crate::record::{EpisodeScore, Episodes, FailedEpisode, Measures, Metadata};
use crate::stats::mean;
use crate::{Abort, Bundle, Dataset, EvaluationRecord, Failure, Gram, Origin, Tier, rollout};

/// What a failed episode counts as, in every measure. It is no cap: a bad prediction can be worse.
pub const PENALTY: f64 = 2.0;

/// The figures at the top of a record.
struct Summary {
    score: f64,
    negative_log_likelihood: f64,
    noise: f64,
    condition_number: Option<f64>,
    measures: Measures,
}

/// Scores a kernel. Only a plain dataset can fail as a whole; a failed episode gets the penalty.
pub fn score(
    bundle: &Bundle,
    tier: Tier,
    suite: &Suite,
    gram: &mut Gram<'_>,
) -> Result<EvaluationRecord, Failure> {
    let started = Instant::now();
    let summary = match &suite.work {
        Work::InSample(dataset) => in_sample(dataset, gram)?,
        Work::Episodes(set) => on_episodes(set, gram)?,
    };
    Ok(EvaluationRecord {
        candidate_id: bundle.candidate_id(),
        score: summary.score,
        negative_log_likelihood: summary.negative_log_likelihood,
        runtime_seconds: started.elapsed().as_secs_f64(),
        jitter: summary.noise,
        condition_number: summary.condition_number,
        metadata: Metadata {
            candidate_name: bundle.name.clone(),
            origin: Origin::Discovered,
            tier,
            protocol: suite.stamp.clone(),
            run_id: None,
            measures: summary.measures,
            selection_score: None,
            novelty: None,
        },
        created_at: Timestamp::now(),
    })
}

/// The log marginal likelihood of the centred targets.
fn in_sample(dataset: &Dataset, gram: &mut Gram<'_>) -> Result<Summary, Failure> {
    let centre = mean(dataset.y().iter().copied());
    let y: Vec<_> = dataset.y().iter().map(|y| y - centre).collect();
    let fit = gp::fit(gram(dataset.x())?, &y, &Grid::IN_SAMPLE)?;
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

fn on_episodes(set: &EpisodeSet, gram: &mut Gram<'_>) -> Result<Summary, Abort> {
    let results = (set.episodes.iter()).map(|e| (e.name.as_str(), on_episode(e, gram)));
    let (tasks, failures) = sort_results(results)?;
    let mean_of = |measure: fn(&EpisodeScore) -> f64| {
        mean((tasks.iter().map(measure)).chain(failures.iter().map(|_| PENALTY)))
    };
    let mean_crps = mean_of(|task| task.crps);
    Ok(Summary {
        score: -mean_crps,
        negative_log_likelihood: mean_of(|task| task.train_nll),
        noise: match tasks[..] {
            [] => 1.0,
            _ => mean(tasks.iter().map(|task| task.noise)),
        },
        condition_number: (tasks.iter().map(|task| task.condition_number)).reduce(f64::max),
        measures: Measures::Episodes(Box::new(Episodes {
            objective: "negative_mean_heldout_crps".to_owned(),
            benchmark: set.label.clone(),
            split: set.split,
            task_count: set.episodes.len(),
            successful_tasks: tasks.len(),
            failed_tasks: failures.len(),
            mean_crps,
            mean_nlpd: mean_of(|task| task.nlpd),
            mean_rmse: mean_of(|task| task.rmse),
            bo: (set.rollouts.as_ref().map(|plan| rollout::run(plan, gram))).transpose()?,
            tasks,
            failures,
        })),
    })
}

/// Parts the results of named episodes into successes and failures, and stops at an abort.
pub(crate) fn sort_results<'a, T>(
    results: impl Iterator<Item = (&'a str, Result<T, Failure>)>,
) -> Result<(Vec<T>, Vec<FailedEpisode>), Abort> {
    let (mut successes, mut failures) = (Vec::new(), Vec::new());
    for (name, result) in results {
        match result {
            Ok(success) => successes.push(success),
            Err(failure) => failures.push(FailedEpisode {
                task: name.to_owned(),
                error: failure.verdict()?,
            }),
        }
    }
    Ok((successes, failures))
}

fn on_episode(episode: &Episode, gram: &mut Gram<'_>) -> Result<EpisodeScore, Failure> {
    let started = Instant::now();
    let fit = gp::fit(gram(&episode.x)?, &episode.fit_y, &Grid::EPISODE)?;
    let mean_of = |measure: fn(Normal, f64) -> f64| {
        let pairs = fit.predictions.iter().zip(&episode.query_y);
        mean(pairs.map(|(&prediction, &y)| measure(prediction, y)))
    };
    let (crps, nlpd) = (mean_of(Normal::crps), mean_of(Normal::nlpd));
    let rmse = mean_of(|prediction, y| (y - prediction.mean).powi(2)).sqrt();
    if ![crps, nlpd, rmse, fit.condition_number]
        .map(f64::is_finite)
        .contains(&false)
    {
        return Ok(EpisodeScore {
            task: episode.name.clone(),
            crps,
            nlpd,
            rmse,
            train_nll: fit.negative_log_likelihood,
            noise: fit.noise,
            amplitude: fit.amplitude,
            condition_number: fit.condition_number,
            runtime_seconds: started.elapsed().as_secs_f64(),
        });
    }
    Err(Failure::candidate(
        "the predictions are too extreme to score",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Baseline;
    use crate::benchmark::{Options, Protocol, Split};

    #[test]
    fn query_targets_change_no_fitted_value() {
        let protocol = Protocol::built_in("bbo", &Options::default()).unwrap();
        let Work::Episodes(set) = protocol.suite(Split::Train, None).unwrap().work else {
            panic!("bbo has episodes");
        };
        let kernel: &Baseline = &protocol.baselines()[1];
        for mut episode in set.episodes {
            let mut asked = Vec::new();
            let mut score = |episode: &Episode| {
                let gram = &mut |x: &crate::Points| {
                    asked.push(x.clone());
                    kernel.gram(x)
                };
                on_episode(episode, gram).unwrap()
            };
            let before = score(&episode);
            episode.query_y.iter_mut().for_each(|y| *y = 3.0 - *y);
            let after = score(&episode);

            let fitted = |s: &EpisodeScore| (s.amplitude, s.noise, s.train_nll, s.condition_number);
            assert_eq!(fitted(&before), fitted(&after));
            assert_eq!(asked[0], asked[1]);
            assert_ne!(before.crps, after.crps);
        }
    }
}
