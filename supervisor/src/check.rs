//! `parlatory check`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use parlatory_audit::lint::Options;
use parlatory_common::{Error, Verdict};
use parlatory_record::Plane;
use parlatory_runner::Host;
use parlatory_task::check::{CheckResult, RunChecks, check_files};

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::{report, text};

#[derive(Args)]
pub struct Arguments {
    /// A directory with an evaluate.py, and perhaps a task_contract.json
    task: PathBuf,
    /// Check only this plane [default: both]
    #[arg(long, value_parser = PossibleValuesParser::new(["search", "final"]).map(plane))]
    plane: Option<Plane>,
    /// A field that is meant to be sent, such as train_labels; can be repeated
    #[arg(long, value_name = "FIELD")]
    allow: Vec<String>,
}

fn plane(name: String) -> Plane {
    match name.as_str() {
        "search" => Plane::Search,
        _ => Plane::Final,
    }
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let (mut problems, mut warnings, mut shown) = (0, 0, Ok(()));
    let is_valid = run_checks(arguments, common, host, &mut |result| {
        problems += usize::from(result.verdict == Verdict::Failed);
        warnings += usize::from(result.verdict == Verdict::Warning);
        if shown.is_ok() {
            shown = print(&result, common.json);
        }
    })?;
    if shown.is_ok() && !common.json {
        shown = writeln!(io::stdout(), "\n{problems} problem(s), {warnings} warning(s).");
    }
    if !is_valid {
        return Ok(Status::Invalid);
    }
    if problems > 0 {
        return Ok(Status::Failed);
    }
    shown?;
    Ok(Status::Completed)
}

/// Returns whether `run` would accept the task.
fn run_checks(
    arguments: &Arguments,
    common: &Common,
    host: Host,
    emit: &mut dyn FnMut(CheckResult),
) -> Result<bool> {
    let planes = match &arguments.plane {
        Some(plane) => std::slice::from_ref(plane),
        None => &Plane::BOTH,
    };
    let Some(task) = check_files(&arguments.task, planes, common.candidates(), emit) else {
        emit(CheckResult::no_runs());
        return Ok(false);
    };
    let interpreter = match common.pinned_interpreter(&task) {
        Err(Failure::Engine(Error::Invalid(invalid))) => {
            for problem in invalid.problems {
                emit(CheckResult::failed("python", problem));
            }
            emit(CheckResult::no_runs());
            return Ok(false);
        }
        found => found?,
    };
    let lint = Options { allowed_fields: arguments.allow.clone(), ..Options::default() };
    let runner = common.runner(host)?;
    RunChecks::new(runner, task, &arguments.task, interpreter, lint, emit).run(planes)?;
    Ok(true)
}

fn print(result: &CheckResult, json: bool) -> io::Result<()> {
    if json {
        text::print_json(result)?;
    } else {
        let plane = result.plane.map(|plane| format!(" ({plane})"));
        let name = format!("{}{}", result.name, plane.unwrap_or_default());
        let parts = [&result.file, &result.place].into_iter().flatten();
        let parts: Vec<_> = parts.chain([&result.detail]).map(text::escaped).collect();
        let mark = report::mark(result.verdict);
        writeln!(io::stdout(), "{mark:7}  {name}: {}", parts.join(": "))?;
    }
    if let Some(error) = &result.evaluator_error {
        report::print_sealed_error(error);
    }
    Ok(())
}
