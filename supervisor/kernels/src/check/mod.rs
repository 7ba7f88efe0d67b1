//! Tests a benchmark for leaks and other mistakes. It scores on train only, archives nothing, and
//! quotes no held-out value.

mod leaks;
mod scores;
mod terms;
mod yardsticks;

use std::collections::BTreeMap;
use std::fmt;

use parlatory_benchmarks::custom::RawEpisode;
use parlatory_benchmarks::{Baseline, Protocol, Split, Suite, Work};
use parlatory_engine::Error;
use parlatory_engine::check::Verdict;
use parlatory_evaluator::EvaluationRecord;
use serde::Serialize;

use crate::baselines::Baselines;
use crate::errands::invalid;
use crate::{Examiner, Result};
use yardsticks::Yardsticks;

#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub verdict: Verdict,
    pub detail: String,
}

type Outcome = Result<(Verdict, String)>;
type Test<'a> = fn(&Subject<'a>) -> Outcome;

struct Subject<'a> {
    examiner: &'a Examiner,
    protocol: &'a Protocol,
    /// Empty for a plain dataset.
    episodes: BTreeMap<Split, Vec<RawEpisode>>,
}

/// Makes every check, and tells of each as it ends. An error means that there are no episodes to
/// check, or that the host failed.
pub fn check(
    examiner: &Examiner,
    protocol: &Protocol,
    tell: &mut dyn FnMut(Finding),
) -> Result<()> {
    let splits = Split::ALL
        .into_iter()
        .filter(|_| protocol.dataset().is_none());
    let episodes = splits.map(|split| Ok((split, examiner.raw_episodes(protocol, split)?)));
    let subject = Subject {
        examiner,
        protocol,
        episodes: episodes.collect::<Result<_>>()?,
    };
    let tests: [(_, Test<'_>); _] = [
        ("episodes_reproduce", Subject::reproduces),
        ("splits_are_apart", Subject::is_apart),
        ("better_scores_higher", Subject::ranks),
        ("bad_candidate_is_rejected", Subject::rejects),
        ("failure_is_penalised", Subject::penalises),
        ("query_targets_are_unseen", Subject::hides_queries),
        ("terms_are_stated", Subject::states),
    ];
    for (name, test) in tests {
        let (verdict, detail) = match test(&subject) {
            Err(Error::Invalid(why)) => (Verdict::Failed, why.to_string()),
            outcome => outcome?,
        };
        tell(Finding {
            name,
            verdict,
            detail,
        });
    }
    Ok(())
}

fn passed(detail: impl fmt::Display) -> Outcome {
    Ok((Verdict::Passed, detail.to_string()))
}

fn failed(detail: impl fmt::Display) -> Outcome {
    Ok((Verdict::Failed, detail.to_string()))
}

fn in_sample() -> Outcome {
    Ok((
        Verdict::Skipped,
        "it is scored in-sample, and has no episodes".to_owned(),
    ))
}

impl Subject<'_> {
    /// The train suite, with `change` made to each query target before anything is scaled.
    fn train_with(&self, change: impl Fn(&mut Vec<f64>)) -> Result<Suite> {
        if self.protocol.custom().is_some() {
            let mut raw = self.episodes[&Split::Train].clone();
            raw.iter_mut()
                .for_each(|episode| change(&mut episode.query_y));
            return self
                .protocol
                .suite_of(Split::Train, &raw)
                .map_err(invalid(self.protocol));
        }
        let mut suite = self.examiner.suite(self.protocol, Split::Train, None)?;
        if let Work::Episodes(set) = &mut suite.work {
            set.episodes
                .iter_mut()
                .for_each(|episode| change(&mut episode.query_y));
        }
        Ok(suite)
    }

    fn train(&self) -> Result<(Suite, Yardsticks)> {
        let suite = self.train_with(|_| {})?;
        let yardsticks = Yardsticks::new(&suite);
        Ok((suite, yardsticks))
    }

    fn score(&self, kernels: Vec<Baseline>, suite: &Suite) -> Result<Vec<EvaluationRecord>> {
        let baselines = Baselines {
            examiner: self.examiner,
            protocol: self.protocol,
            progress: &|_, _| {},
        };
        let scored = baselines.score(kernels, suite)?;
        Ok(scored.into_iter().map(|(_, record)| record).collect())
    }
}
