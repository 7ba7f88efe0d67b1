//! Tests a task as its author should before anyone searches on it.

use parlatory_common::Verdict;
mod limits;
mod runs;

use std::path::Path;

use parlatory_common::Problem;
use parlatory_record::Plane;
use parlatory_store::Candidates;
pub use runs::Runs;
use serde::Serialize;

use crate::format::Task;
use crate::format::draft::Draft;

/// What a check found. One that fails has a finding for each problem.
#[derive(Debug, Serialize)]
pub struct CheckResult {
    /// The check's.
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
    fn new(name: &'static str, verdict: Verdict, detail: impl Into<String>) -> Self {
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

    fn at(self, place: String) -> Self {
        let place = Some(place);
        Self { place, ..self }
    }

    pub fn failed(name: &'static str, problem: Problem) -> Self {
        Self {
            file: Some(problem.file.display().to_string()),
            place: problem.place,
            ..Self::new(name, Verdict::Failed, problem.message)
        }
    }

    /// Stands for every check that needs a run.
    pub fn no_runs() -> Self {
        let detail = "nothing can be run until the problems above are mended";
        Self::new("runs", Verdict::Skipped, detail)
    }
}

/// Makes the checks that run nothing. Returns the task if `planes` can be run.
pub fn files(
    path: &Path,
    planes: &[Plane],
    candidates: Candidates,
    tell: &mut dyn FnMut(CheckResult),
) -> Option<Task> {
    let mut judge = |name, passed: &str, problems: Option<Vec<Problem>>| match problems {
        None => tell(CheckResult::new(
            name,
            Verdict::Skipped,
            "mend the contract first",
        )),
        Some(none) if none.is_empty() => tell(CheckResult::new(name, Verdict::Passed, passed)),
        Some(problems) => (problems.into_iter()).for_each(|it| tell(CheckResult::failed(name, it))),
    };
    let fullest = if planes.contains(&Plane::Final) {
        Plane::Final
    } else {
        Plane::Search
    };
    let (task, problems) = match Task::load(path, fullest) {
        Ok(task) => (Some(task), Vec::new()),
        Err(invalid) => (None, invalid.problems),
    };
    let passed = "it is valid, and agrees with the files";
    judge("contract", passed, Some(problems));

    // Loading has said why, if it cannot even be opened.
    let draft = Draft::open(path, candidates).ok()?;
    let passed = "the call ceilings are stated, and no list is too long";
    judge("draft_limits", passed, draft.limits());
    judge(
        "pins",
        "they are exact, and match the contract",
        draft.pins(),
    );
    let passed = "none is undeclared";
    judge("support_files", passed, draft.undeclared_support());
    let passed = "no source uses one";
    judge("reserved_names", passed, draft.reserved_names(planes));
    judge("capture", "it defines OutputCapture", draft.capture());
    let passed = "program_0 is a program, with a valid spec";
    judge("baseline", passed, draft.baseline());
    task
}
