//! `parlatory final`

use std::io::{self, Write};
use std::path::PathBuf;

use clap::Args;
use parlatory_common::Error;
use parlatory_record::{Outcome, Plane, Publication, Record};
use parlatory_runner::RunResult;
use parlatory_task::Task;
use parlatory_task::final_plane::{AttemptResult, FinalPlane};

use crate::exit::{Failure, Result, Status};
use crate::options::{Again, Common};
use crate::table::Table;
use crate::{report, text};

#[derive(Args)]
pub struct Arguments {
    /// A directory with an evaluate.py, and perhaps a task_contract.json
    task: PathBuf,
    /// A program directory, or one source file. It is frozen if no program is frozen yet [default: the frozen program]
    program: Option<PathBuf>,
    /// Make a short run that spends and freezes nothing, and keeps only its outcome
    #[arg(long)]
    smoke: bool,
    #[command(flatten)]
    again: Again,
    /// Where results/, the manifests, run.json and the logs go [default: in the store]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let task = Task::load(&arguments.task, Plane::Final)?;
    let plane = FinalPlane {
        interpreter: common.pinned_interpreter(&task)?,
        runner: &common.runner(host)?,
        task,
        given: &arguments.task,
        out: arguments.out.as_deref(),
    };
    let program = arguments.program.as_deref();
    if arguments.smoke {
        let finished = plane.smoke(program, arguments.again.reason())?;
        if let Some(error) = &finished.evaluator_error {
            report::print_sealed_error(error);
        } else if finished.record.outcome != Outcome::Completed {
            text::print_stderr("The evaluator's error is shown only for the task's program_0.");
        }
        return show(finished, &[], None, common.json);
    }

    let attempted = plane.attempt(program, arguments.again.reason(), &|it| text::print_stderr(it));
    let attempted = match attempted {
        // A check that failed, as in `audit verify`.
        Err(damage @ Error::Damaged(_)) => {
            Failure::from(damage).report();
            return Ok(Status::Failed);
        }
        attempted => attempted?,
    };
    print_notes(&attempted);
    show(attempted.finished, &attempted.others, attempted.publication.as_ref(), common.json)
}

fn print_notes(attempted: &AttemptResult) {
    let record = &attempted.finished.record;
    if attempted.was_stored {
        text::print_stderr(format_args!(
            "The final attempt was already spent, so nothing was run. This is its stored result, \
             verified. Its directory was {}.",
            record.directory
        ));
    }
    for note in &attempted.notes {
        text::print_stderr(format_args!("note: {note}"));
    }
    let current = attempted.publication.as_ref();
    if let Some(current) = current.filter(|_| current != record.publication.as_ref()) {
        text::print_stderr(format_args!(
            "warning: whatever its record says, this result is not eligible for publication: {}",
            current.reasons.join("; ")
        ));
    }
    if record.rolled_back {
        text::print_stderr("The evaluator never started, so the attempt is not spent.");
    } else if record.outcome != Outcome::Completed {
        text::print_stderr(
            "The attempt is spent. `--again --reason TEXT` makes a further one, on the record.",
        );
    }
}

fn show(
    finished: RunResult,
    others: &[Record],
    publication: Option<&Publication>,
    json: bool,
) -> Result {
    let record = &finished.record;
    let shown = if json { text::print_json(record) } else { print(record, others, publication) };
    Status::after(finished, shown)
}

fn print(record: &Record, others: &[Record], publication: Option<&Publication>) -> io::Result<()> {
    let mut facts = vec![
        ("run", record.run_id.clone()),
        ("program", record.program.clone()),
        ("digest", record.digests.program.clone()),
        ("outcome", record.outcome.to_string()),
    ];
    facts.extend(report::problems(record).into_iter().map(|line| ("", line)));
    facts.extend(report::results(record));
    facts.extend(report::attempt(record, publication));
    facts.push(("files", record.directory.clone()));
    report::print_facts(facts)?;
    if others.is_empty() {
        return Ok(());
    }
    let row = |other: &Record| {
        let attempt = other.attempt.as_ref();
        vec![
            attempt.map(|it| it.number.to_string()).unwrap_or_default(),
            report::short_id(other).into(),
            other.started_at.strftime("%F %T").to_string(),
            other.outcome.to_string(),
            report::score(other),
            attempt.and_then(|it| it.reason.clone()).unwrap_or_default(),
        ]
    };
    writeln!(io::stdout(), "\nOther attempts of this task or on these data:")?;
    let headings = ["attempt", "run", "started (UTC)", "outcome", "score", "reason"];
    Table::print(&headings, &others.iter().map(row).collect::<Vec<_>>())
}
