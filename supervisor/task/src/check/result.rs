//! One line of `check`'s report.

use parlatory_common::{Problem, Verdict};
use parlatory_record::Plane;
use serde::Serialize;

/// What a check found. One that fails has a result for each problem.
#[derive(Debug, Serialize)]
pub struct CheckResult {
    /// The name of the check.
    pub name: &'static str,
    pub plane: Option<Plane>,
    pub verdict: Verdict,
    pub file: Option<String>,
    pub place: Option<String>,
    /// What is wrong, and the fix. It may quote the task's output, so treat it as untrusted text.
    pub detail: String,
    pub run_id: Option<String>,
    /// The final evaluator's error. It may quote sealed data, and so is no part of a report.
    #[serde(skip)]
    pub evaluator_error: Option<String>,
}

impl CheckResult {
    pub(super) fn new(name: &'static str, verdict: Verdict, detail: impl Into<String>) -> Self {
        Self {
            name,
            plane: None,
            verdict,
            file: None,
            place: None,
            detail: detail.into(),
            run_id: None,
            evaluator_error: None,
        }
    }

    pub(super) fn at(self, place: String) -> Self {
        Self { place: Some(place), ..self }
    }

    pub fn failed(name: &'static str, problem: Problem) -> Self {
        Self {
            file: Some(problem.file.display().to_string()),
            place: problem.place,
            ..Self::new(name, Verdict::Failed, problem.message)
        }
    }

    /// Reported in place of every check that needs a run.
    pub fn no_runs() -> Self {
        let detail = "nothing can be run until the problems above are fixed";
        Self::new("runs", Verdict::Skipped, detail)
    }
}
