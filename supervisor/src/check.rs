//! `parlatory check`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use parlatory_audit::lint::Options;
use parlatory_common::{Error, Verdict};
use parlatory_record::Plane;
use parlatory_runner::Host;
use parlatory_task::check;
use parlatory_task::check::{CheckResult, Runs};

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::{report, text};

#[derive(Args)]
pub struct Arguments {
    /// A directory with a task_contract.json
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
    let is_valid = make(arguments, common, host, &mut |finding| {
        problems += usize::from(finding.verdict == Verdict::Failed);
        warnings += usize::from(finding.verdict == Verdict::Warning);
        if shown.is_ok() {
            shown = print(&finding, common.json);
        }
    })?;
    if shown.is_ok() && !common.json {
        shown = writeln!(
            io::stdout(),
            "\n{problems} problem(s), {warnings} warning(s)."
        );
    }
    match (is_valid, problems) {
        (false, _) => Ok(Status::Invalid),
        (true, 1..) => Ok(Status::Failed),
        (true, 0) => Ok(shown.map(|()| Status::Completed)?),
    }
}

/// Returns whether `run` would accept the task.
fn make(
    arguments: &Arguments,
    common: &Common,
    host: Host,
    tell: &mut dyn FnMut(CheckResult),
) -> Result<bool> {
    let planes = match &arguments.plane {
        Some(plane) => std::slice::from_ref(plane),
        None => &Plane::BOTH,
    };
    let Some(task) = check::files(&arguments.task, planes, common.candidates(), tell) else {
        tell(CheckResult::no_runs());
        return Ok(false);
    };
    let interpreter = match common.pinned_interpreter(&task) {
        Err(Failure::Engine(Error::Invalid(invalid))) => {
            (invalid.problems.into_iter()).for_each(|it| tell(CheckResult::failed("python", it)));
            tell(CheckResult::no_runs());
            return Ok(false);
        }
        found => found?,
    };
    let runs = Runs {
        runner: common.runner(host)?,
        task,
        given: &arguments.task,
        interpreter,
        lint: Options {
            allowed_fields: arguments.allow.clone(),
            ..Options::default()
        },
        tell,
        final_data: None,
    };
    runs.make(planes)?;
    Ok(true)
}

fn print(finding: &CheckResult, json: bool) -> io::Result<()> {
    if json {
        text::print_json(finding)?;
    } else {
        let plane = finding.plane.map(|plane| format!(" ({plane})"));
        let name = format!("{}{}", finding.name, plane.unwrap_or_default());
        let parts = [&finding.file, &finding.place].into_iter().flatten();
        let parts = parts
            .chain([&finding.detail])
            .map(text::plain)
            .collect::<Vec<_>>();
        let mark = report::mark(finding.verdict);
        writeln!(io::stdout(), "{mark:7}  {name}: {}", parts.join(": "))?;
    }
    if let Some(error) = &finding.evaluator_error {
        report::tell_sealed_error(error);
    }
    Ok(())
}
