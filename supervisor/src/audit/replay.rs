//! `parlatory audit replay`

use std::io;
use std::path::{Path, PathBuf};

use crate::text::print_line;
use clap::Args;
use parlatory_audit::StoredRun;
use parlatory_audit::replay::{Difference, Replay, Replayed};
use parlatory_common::Error;
use parlatory_record::Kind;
use parlatory_runtime::PythonRuntime;
use parlatory_store::key::PublicKey;
use parlatory_task::Task;
use serde::Serialize;

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::{report, text};

#[derive(Args)]
pub struct Arguments {
    /// The start of a run's id, `last`, or a pack
    run: String,
    /// Feed the recorded replies to the evaluator, and compare its metrics
    #[arg(long)]
    evaluator: bool,
    /// The task, for its evaluator, its data and its .venv [default: where the run found it]
    #[arg(long, value_name = "DIR")]
    task: Option<PathBuf>,
}

#[derive(Serialize)]
struct Line<'a> {
    run_id: &'a str,
    same: bool,
    #[serde(flatten)]
    replayed: &'a Replayed,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    if let Some(path) = arguments.task.as_ref().filter(|path| !path.is_dir()) {
        return Err(Error::invalid(path, "is not a directory; check --task").into());
    }
    let host = common.host()?;
    let run = &super::open_run(&arguments.run, common)?;
    let runner = &common.runner(host)?;
    let named = runner.policy().signing_key.as_deref();
    let key = runner.store().keys(named)?.runs.public();
    let directory = arguments.task.as_deref().or(recorded_task(run, key));
    let is_task = matches!(run.record.kind(), Kind::Task | Kind::SimpleTask);
    let task = match (arguments.evaluator && is_task, directory) {
        (false, _) => None,
        (true, Some(directory)) => Some((Task::load(directory, run.header.plane)?, directory)),
        (true, None) => {
            let message = "the evaluator needs its task's data, which no record holds; name the task with --task";
            return Err(Failure::usage(message));
        }
    };
    let interpreter = &common.interpreter(directory)?;
    let python = match run.record.kind() {
        Kind::Kernel => parlatory_kernels::runtime(interpreter),
        _ => PythonRuntime::new(interpreter),
    };
    let sample = parlatory_grade::SampleRuntime::new(interpreter);
    // The record gives only the language's name. The row is this command's.
    let recorded = run.record.runtimes.candidate.as_ref();
    let recorded = recorded.filter(|it| it.own_toolchain().is_some() && !arguments.evaluator);
    let toolchain = recorded.map(|it| runner.toolchain(&it.language)).transpose()?;
    let replay = Replay {
        runner,
        run,
        interpreter,
        runtime: match &toolchain {
            Some(toolchain) => &**toolchain,
            None if run.record.kind() == Kind::Grade => &sample,
            None => &python,
        },
    };
    let replayed = &match task {
        Some((task, directory)) => parlatory_task::replay_evaluator(&replay, task, directory)?,
        None if arguments.evaluator && run.record.kind() == Kind::Grade => {
            parlatory_grade::replay_evaluator(&replay)?
        }
        None if arguments.evaluator => parlatory_kernels::replay_evaluator(&replay)?,
        None => {
            let hidden = directory.and_then(|it| it.canonicalize().ok());
            replay.program(hidden.as_slice())?
        }
    };
    let run_id = &run.record.run_id;
    let same = replayed.is_same();
    if common.json {
        text::print_json(&Line { run_id, same, replayed })?
    } else {
        print(replayed, run, arguments.evaluator)?
    }
    Ok(if same { Status::Completed } else { Status::Failed })
}

/// A run from elsewhere must not choose a directory, whose `.venv` would be run outside any jail.
fn recorded_task(run: &StoredRun, key: PublicKey) -> Option<&Path> {
    let directory = Path::new(&run.header.fingerprint.as_ref()?.directory);
    (run.was_made_with(key) && directory.is_dir()).then_some(directory)
}

fn print(replayed: &Replayed, run: &StoredRun, of_evaluator: bool) -> io::Result<()> {
    let show = |part: &str, difference: &Difference| {
        print_line(match difference.call {
            Some(call) => format!("The {part} of call {call} differs at {}:", difference.path),
            None => format!("{} differs:", difference.path.trim_start_matches("$.")),
        })?;
        print_line(format!("    recorded  {}", difference.recorded))?;
        print_line(format!("    replayed  {}", difference.replayed))
    };
    if let Some(difference) = &replayed.other_request {
        show("request", difference)?;
    }
    for difference in &replayed.differences {
        show("reply", difference)?;
    }
    let calls = replayed.calls_compared;
    match (&replayed.incomplete, &run.record.metrics) {
        _ if !replayed.differences.is_empty() => {}
        (Some(why), _) if calls == 0 => print_line(format!("Nothing could be replayed: {why}."))?,
        (Some(why), _) => print_line(format!(
            "The first {calls} replies are the same. No more could be replayed: {why}."
        ))?,
        (None, _) if !of_evaluator => print_line(format!("All {calls} replies are the same."))?,
        (None, Some(metrics)) => {
            print_line(format!(
                "The {calls} recorded replies give the same metrics: {}.",
                report::listed(metrics)
            ))?;
        }
        (None, None) => print_line(format!(
            "The {calls} recorded replies give the same outcome: {}.",
            run.record.outcome
        ))?,
    }
    for note in &replayed.notes {
        print_line(format!("note: {note}"))?;
    }
    Ok(())
}
