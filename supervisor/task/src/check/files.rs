//! The checks that run nothing.

use std::path::Path;

use parlatory_common::{Problem, Verdict};
use parlatory_contract::BASELINE;
use parlatory_record::Plane;
use parlatory_store::{Candidates, Program};

use super::CheckResult;
use crate::authoring::DraftTask;
use crate::format::Task;

/// Returns the task if `planes` can be run.
pub fn check_files(
    path: &Path,
    planes: &[Plane],
    candidates: Candidates,
    report: &mut dyn FnMut(CheckResult),
) -> Option<Task> {
    let mut conclude = |name, passed: &str, problems: Option<Vec<Problem>>| match problems {
        None => report(CheckResult::new(name, Verdict::Skipped, "fix the contract first")),
        Some(none) if none.is_empty() => report(CheckResult::new(name, Verdict::Passed, passed)),
        Some(problems) => {
            for problem in problems {
                report(CheckResult::failed(name, problem));
            }
        }
    };
    let plane = if planes.contains(&Plane::Final) { Plane::Final } else { Plane::Search };
    let (task, problems) = match Task::load(path, plane) {
        Ok(task) => (Some(task), Vec::new()),
        Err(invalid) => (None, invalid.problems),
    };
    if Task::is_simple_at(path) {
        conclude("task", "it is a valid simple task", Some(problems));
        let task = task?;
        conclude("pins", "they are exact", Some(crate::environment::pin_problems(&task)));
        let problems = Program::open(&path.join(BASELINE)).err().map(|it| it.problems);
        conclude("baseline", "program_0 is a program", Some(problems.unwrap_or_default()));
        return Some(task);
    }
    conclude("contract", "it is valid, and agrees with the files", Some(problems));

    // If it cannot be opened, loading has already reported why.
    let draft = DraftTask::open(path, candidates).ok()?;
    conclude(
        "draft_limits",
        "the call ceilings are stated, and no list is too long",
        draft.limits(),
    );
    conclude("pins", "they are exact, and match the contract", draft.pins());
    conclude("support_files", "none is undeclared", draft.undeclared_support());
    conclude("reserved_names", "no source file uses a reserved name", draft.reserved_names(planes));
    conclude("capture", "it defines OutputCapture", draft.capture());
    conclude("baseline", "program_0 is a program, with a valid spec", draft.baseline());
    task
}
