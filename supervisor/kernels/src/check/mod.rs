//! Tests a benchmark for leaks and other mistakes. It scores on train only, archives nothing, and
//! quotes no held-out value.

mod controls;
mod leaks;
mod manifest;
mod scores;

use std::collections::BTreeMap;
use std::fmt;

use controls::ControlKernels;
use parlatory_benchmarks::custom::RawEpisode;
use parlatory_benchmarks::{Baseline, Protocol, Split, Suite, SuiteData};
use parlatory_common::{Error, Verdict};
use parlatory_evaluator::EvaluationRecord;
use serde::Serialize;

use crate::auxiliary::invalid;
use crate::baselines::BaselineScorer;
use crate::{KernelRunner, Result};

#[derive(Debug, Serialize)]
pub struct BenchmarkCheck {
    pub name: &'static str,
    pub verdict: Verdict,
    pub detail: String,
}

type CheckResult = Result<(Verdict, String)>;
type CheckFn<'a> = fn(&Checker<'a>) -> CheckResult;

struct Checker<'a> {
    kernel_runner: &'a KernelRunner,
    protocol: &'a Protocol,
    /// Empty for a plain dataset.
    episodes: BTreeMap<Split, Vec<RawEpisode>>,
}

/// Runs every check, and reports each as it ends. An error means that there are no episodes to
/// check, or that the host failed.
pub fn check(
    kernel_runner: &KernelRunner,
    protocol: &Protocol,
    report: &mut dyn FnMut(BenchmarkCheck),
) -> Result<()> {
    let splits = Split::ALL.into_iter().filter(|_| protocol.dataset().is_none());
    let episodes = splits.map(|split| Ok((split, kernel_runner.raw_episodes(protocol, split)?)));
    let checker = Checker { kernel_runner, protocol, episodes: episodes.collect::<Result<_>>()? };
    let tests: [(_, CheckFn<'_>); _] = [
        ("episodes_reproduce", Checker::check_reproducible),
        ("splits_are_apart", Checker::check_splits_disjoint),
        ("better_scores_higher", Checker::check_ranking),
        ("bad_candidate_is_rejected", Checker::check_rejection),
        ("failure_is_penalised", Checker::check_penalty),
        ("query_targets_are_unseen", Checker::check_queries_hidden),
        ("terms_are_stated", Checker::check_manifest),
    ];
    for (name, test) in tests {
        let (verdict, detail) = match test(&checker) {
            Err(Error::Invalid(why)) => (Verdict::Failed, why.to_string()),
            outcome => outcome?,
        };
        report(BenchmarkCheck { name, verdict, detail });
    }
    if let Some(detail) = protocol.custom().and_then(|custom| custom.rows()?.unseen_warning()) {
        report(BenchmarkCheck { name: "train_covers_inputs", verdict: Verdict::Warning, detail });
    }
    Ok(())
}

fn passed(detail: impl fmt::Display) -> CheckResult {
    Ok((Verdict::Passed, detail.to_string()))
}

fn failed(detail: impl fmt::Display) -> CheckResult {
    Ok((Verdict::Failed, detail.to_string()))
}

fn in_sample() -> CheckResult {
    Ok((Verdict::Skipped, "it is scored in-sample, and has no episodes".to_owned()))
}

impl Checker<'_> {
    /// The train suite, with `change` made to each query target before anything is scaled.
    fn train_with(&self, change: impl Fn(&mut Vec<f64>)) -> Result<Suite> {
        if self.protocol.custom().is_some() {
            let mut raw = self.episodes[&Split::Train].clone();
            for episode in &mut raw {
                change(&mut episode.query_y);
            }
            return self.protocol.suite_of(Split::Train, &raw).map_err(invalid(self.protocol));
        }
        let mut suite = self.kernel_runner.suite(self.protocol, Split::Train, None)?;
        if let SuiteData::Episodes(set) = &mut suite.data {
            for episode in &mut set.episodes {
                change(&mut episode.query_y);
            }
        }
        Ok(suite)
    }

    fn train(&self) -> Result<(Suite, ControlKernels)> {
        let suite = self.train_with(|_| {})?;
        let controls = ControlKernels::new(&suite);
        Ok((suite, controls))
    }

    /// Scores the kernels, and takes `value` from each record.
    fn measure<T>(
        &self,
        kernels: &[Baseline],
        suite: &Suite,
        value: fn(EvaluationRecord) -> T,
    ) -> Result<Vec<T>> {
        let baselines = BaselineScorer {
            kernel_runner: self.kernel_runner,
            protocol: self.protocol,
            progress: &|_, _| {},
        };
        let scored = baselines.score(kernels.to_vec(), suite)?;
        Ok(scored.into_iter().map(|(_, record)| value(record)).collect())
    }
}
