//! What a run says of its sample.

use std::fmt;

use parlatory_common::{Error, Result};
use parlatory_record::{Blame, Outcome, Record};
use parlatory_runner::Judgement;
use parlatory_store::ResultFile;
use parlatory_store::results::Results;
use serde::{Deserialize, Serialize};

use crate::prepared::Prepared;
use crate::problem::{Compare, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Accepted,
    WrongAnswer,
    TimeLimit,
    MemoryLimit,
    OutputLimit,
    RuntimeError,
    BuildError,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Grade {
    pub passed: bool,
    pub score: f64,
    /// That of the first case that failed.
    pub verdict: Verdict,
    pub run_id: String,
    pub cases: usize,
    pub cases_passed: usize,
    pub compare: Compare,
    pub time_limit: f64,
    /// Those of a package with scored groups.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub points: Option<f64>,
    /// Whether it passed all of EvalPlus's `base_input`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base_passed: Option<bool>,
    pub failure: Option<Failure>,
    #[serde(skip)]
    pub dropped_payloads: u64,
}

/// The first case that failed. Its texts are short, and may be the sample's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Failure {
    pub case: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expected: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub got: Option<String>,
}

/// `grade.json`, which `grade_driver.py` writes.
#[derive(Deserialize)]
pub struct Report {
    pub verdict: Verdict,
    score: f64,
    cases_passed: usize,
    points: Option<f64>,
    failure: Option<Failure>,
    pub slowest_seconds: Option<f64>,
}

impl Report {
    pub fn read(files: &[ResultFile]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }
        let bytes = &files.first().ok_or("the grader left no result")?.bytes;
        serde_json::from_slice(bytes).map_err(|error| match serde_json::from_slice(bytes) {
            Ok(Refusal { error }) => error,
            Err(_) => format!("the grader's result cannot be read: {error}"),
        })
    }

    fn failed(verdict: Verdict, case: &str, detail: &str) -> Self {
        let failure = Failure { case: case.into(), detail: detail.into(), ..Failure::default() };
        let failure = Some(failure);
        Self { verdict, score: 0.0, cases_passed: 0, points: None, failure, slowest_seconds: None }
    }
}

pub fn judge(files: &[ResultFile]) -> Judgement {
    let report = Report::read(files).map_err(|reason| (Blame::Evaluator, reason))?;
    let metrics = [("combined_score".to_owned(), report.score.into())].into_iter().collect();
    Ok(Results { metrics, correct: report.verdict == Verdict::Accepted, feasible: None })
}

impl Grade {
    /// A failure of the host or of the problem is an error.
    pub(crate) fn of(problem: &Prepared, record: &Record, files: &[ResultFile]) -> Result<Self> {
        let reason = record.reason.as_deref().unwrap_or_default();
        let broken = |why: &str| {
            let run = record.run_id.get(..10).unwrap_or_default();
            Error::invalid(problem.name.as_ref(), format!("gives no verdict: {why} (run {run})"))
        };
        let (shape, has_begun) = (problem.problem.shape, record.rpc_calls > 0);
        let report = match (record.outcome, record.blame, record.build_error()) {
            (Outcome::Interrupted, ..) => return Err(Error::Interrupted),
            (_, Some(Blame::Host), _) => return Err(Error::host("grade a sample", reason)),
            (.., Some(message)) => Report::failed(Verdict::BuildError, "build", message),
            (Outcome::Completed, ..) => Report::read(files).map_err(|why| broken(&why))?,
            // A sample must not escape its verdict by replies that wear the grader out.
            (Outcome::Timeout | Outcome::RpcLimit, ..) if has_begun => {
                Report::failed(Verdict::TimeLimit, "all", reason)
            }
            _ if has_begun
                && shape.calls_functions()
                && reason.starts_with("the evaluator ran out of memory") =>
            {
                Report::failed(Verdict::MemoryLimit, "all", reason)
            }
            // After the reset and a call, a test may be passing on what the sample has returned.
            _ if record.rpc_calls > 1
                && matches!(shape, Shape::Check | Shape::Asserts)
                && reason.starts_with("the evaluator sent a bad frame: it is longer") =>
            {
                Report::failed(Verdict::OutputLimit, "all", reason)
            }
            _ if is_hosts(reason) => return Err(Error::host("grade a sample", reason)),
            _ => return Err(broken(reason)),
        };
        let first = report.failure.as_ref().map(|it| &it.case);
        Ok(Self {
            passed: report.verdict == Verdict::Accepted,
            score: report.score,
            verdict: report.verdict,
            run_id: record.run_id.clone(),
            cases: problem.problem.cases,
            cases_passed: report.cases_passed,
            compare: problem.compare,
            time_limit: problem.time_limit,
            points: report.points,
            base_passed: (shape == Shape::Reference)
                .then(|| first.is_none_or(|it| it.starts_with("plus"))),
            failure: report.failure,
            dropped_payloads: record.dropped_payloads,
        })
    }
}

/// The grader reports a broken problem itself, so a signal comes from outside. Its status 75 says
/// that the host has denied it something.
fn is_hosts(reason: &str) -> bool {
    let ends = ["the evaluator was killed by ", "the evaluator exited with status 75"];
    ends.iter().any(|it| reason.starts_with(it))
}

/// The chance that any of `k` samples passes, from `samples` of which so many have `passed`.
pub fn pass_at(k: u64, samples: u64, passed: u64) -> f64 {
    if samples - passed < k {
        return 1.0;
    }
    1.0 - (samples - passed + 1..=samples).map(|it| 1.0 - k as f64 / it as f64).product::<f64>()
}

#[cfg(test)]
mod tests {
    #[test]
    fn pass_at_k_is_one_less_the_chance_of_drawing_only_failures() {
        // C(7, 3) / C(10, 3) = 35 / 120
        assert!((super::pass_at(3, 10, 3) - 85.0 / 120.0).abs() < 1e-15);
        assert_eq!(
            [(1, 4, 0), (1, 4, 4), (4, 4, 1)].map(|(k, n, c)| super::pass_at(k, n, c)),
            [0.0, 1.0, 1.0]
        );
    }
}
