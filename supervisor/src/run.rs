//! `parlatory run`

use std::collections::HashSet;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Component, Path, PathBuf};

use clap::Args;
use parlatory_common::Error;
use parlatory_contract::BASELINE;
use parlatory_record::{Mode, Plane, Record};
use parlatory_runner::batch::{Done, Order};
use parlatory_runner::{Cancel, RunOptions, RunResult, Runner, batch};
use parlatory_runtime::Interpreter;
use parlatory_task::{TaskBatch, TaskRunner};

use crate::batch::BatchProgress;
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::slurm::SlurmFlags;
use crate::table::{self, Table};
use crate::{report, text};

type Ran = Result<RunResult, Error>;

#[derive(Args)]
pub struct Arguments {
    /// A directory with an evaluate.py, and perhaps a task_contract.json
    task: PathBuf,
    /// A program directory, or one source file [default: the task's program_0]
    #[arg(value_name = "PROGRAM")]
    programs: Vec<PathBuf>,
    /// Make a short run, to see that the parts fit together
    #[arg(long)]
    smoke: bool,
    /// Make a full run in which the evaluator also says whether the task is feasible
    #[arg(long, conflicts_with = "smoke")]
    qualify: bool,
    /// Where results/, run.json and the logs go; several programs get a subdirectory each
    /// [default: in the store]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Show the stored result of a program that has finished, and run only the others
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    slurm_flags: SlurmFlags,
}

impl Arguments {
    fn mode(&self) -> Mode {
        match self {
            Self { smoke: true, .. } => Mode::Smoke,
            Self { qualify: true, .. } => Mode::Qualification,
            _ => Mode::Production,
        }
    }

    fn programs(&self) -> Vec<PathBuf> {
        match &self.programs[..] {
            [] => vec![self.task.join(BASELINE)],
            named => named.to_vec(),
        }
    }
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let slurm = arguments.slurm_flags.load(common)?;
    let task = common.search_task(&arguments.task)?;
    let interpreter = common.pinned_interpreter(&task)?;
    let (programs, compute) = (arguments.programs(), task.contract.plane(Plane::Search).compute);
    let here = if slurm.is_some() { 1 } else { programs.len() };
    let jobs = common.jobs(&host, compute, Some(here))?;
    let runner = common.runner(host)?;
    let (mode, out) = (arguments.mode(), arguments.out.as_deref());
    let task = TaskRunner::new(&runner, task, &arguments.task, &programs, mode, interpreter, out)?;

    let runs = TaskBatch::new(task, place(&programs, out).collect(), out, arguments.resume)?;
    let mut reporter = RunReporter::new(&programs, common);
    let executor = reporter.batch.executor(slurm.as_ref(), runner.host().executor(jobs));
    let report = |done| reporter.report(done, runner.interrupted());
    let ended = batch::run(&runs, &*executor, Order::AsFinished, arguments.resume, report);
    reporter.batch.end_after(ended)
}

/// Makes one run for a resident pool, whose `interpreter` serves unless the task has its own.
pub fn in_pool(
    arguments: &Arguments,
    common: &Common,
    runner: &Runner,
    interpreter: &Interpreter,
    cancel: &Cancel,
) -> Result<serde_json::Value> {
    let (task, programs) = (common.search_task(&arguments.task)?, arguments.programs());
    let own = common.own_interpreter(&task.dir)?;
    let interpreter = common.check_pins(&task, own.unwrap_or_else(|| interpreter.clone()))?;
    let (mode, out) = (arguments.mode(), arguments.out.as_deref());
    let task = TaskRunner::new(runner, task, &arguments.task, &programs, mode, interpreter, out)?;
    let options = RunOptions { out, cancel: cancel.clone(), ..RunOptions::default() };
    let RunResult { record, host_error, .. } = task.run(&programs[0], options)?;
    host_error.map_or(Ok(serde_json::json!(record)), |error| Err(error.into()))
}

/// Each program, with its directory if `out` is given.
fn place(
    programs: &[PathBuf],
    out: Option<&Path>,
) -> impl ExactSizeIterator<Item = (PathBuf, Option<PathBuf>)> {
    let directory = move |name| match programs.len() {
        1 => out.map(Into::into),
        _ => out.map(|out| out.join(name)),
    };
    programs.iter().cloned().zip(directory_names(programs).map(directory))
}

/// A name for each program's directory, which no other has: its own if it can, or its path's end.
fn directory_names(programs: &[PathBuf]) -> impl ExactSizeIterator<Item = String> {
    let name = |program: &PathBuf, parts: usize| {
        let path = if program.is_dir() { program.clone() } else { program.with_extension("") };
        let names = path.components().rev().filter(|part| matches!(part, Component::Normal(_)));
        let mut names: Vec<_> =
            names.take(parts).map(|part| part.as_os_str().to_string_lossy()).collect();
        names.reverse();
        Some(names.join("-")).filter(|name| !name.is_empty()).unwrap_or("program".into())
    };
    let distinct =
        |parts| programs.iter().map(|path| name(path, parts)).collect::<HashSet<_>>().len();
    let parts = (1..3).find(|&parts| distinct(parts) == distinct(3)).unwrap_or(3);
    let mut taken = HashSet::new();
    programs.iter().map(move |program| {
        let name = name(program, parts);
        let numbered = (2..).map(|number| format!("{name}-{number}"));
        let mut choices = [name.clone()].into_iter().chain(numbered);
        choices.find(|choice| taken.insert(choice.clone())).expect("there is no last number")
    })
}

/// Counts and shows the runs of a batch as they end.
struct RunReporter<'a> {
    programs: &'a [PathBuf],
    batch: BatchProgress,
    json: bool,
    table: Option<Table>,
    /// Whether printing has failed. Runs that were under way are then only counted.
    is_silent: bool,
}

impl<'a> RunReporter<'a> {
    fn new(programs: &'a [PathBuf], common: &Common) -> Self {
        Self {
            programs,
            batch: BatchProgress::start("programs", programs.len(), common),
            json: common.json,
            table: None,
            is_silent: false,
        }
    }

    fn report(&mut self, done: Done<RunResult>, is_interrupted: bool) -> ControlFlow<()> {
        let Done { index, result: ran, resumed } = done;
        self.batch.resumed += usize::from(resumed);
        self.count(&ran);
        let shown = self.batch.bar.clone().suspend(|| match ran {
            Ok(finished) => self.show(&self.programs[index], finished).map_err(Failure::report),
            // One bad program does not hold up the rest.
            Err(error) => Ok(Failure::from(error).report()),
        });
        let (Ok(status) | Err(status)) = shown;
        self.batch.advance(status, shown.is_err() || is_interrupted)
    }

    fn count(&mut self, ran: &Ran) {
        let batch = &mut self.batch;
        let RunResult { record, .. } = match ran {
            Ok(finished) => finished,
            Err(Error::Invalid(_)) => return batch.outcomes.add("invalid", 1),
            Err(_) if batch.on_slurm => return batch.outcomes.add("failed by the host", 1),
            Err(_) => return batch.outcomes.add("not started", 1),
        };
        batch.outcomes.add(record.outcome, 1);
        for fault in &record.faults {
            batch.faults.add(fault.kind, 1);
        }
        batch.faults.add("exception", record.unlisted_exceptions);
    }

    fn show(&mut self, program: &Path, finished: RunResult) -> Result {
        let record = &finished.record;
        let shown = if self.is_silent {
            Ok(())
        } else if self.json {
            text::print_json(record)
        } else {
            self.print(&program.to_string_lossy(), record)
        };
        self.is_silent |= shown.is_err();
        Status::after(finished, shown)
    }

    /// A resumed `record` may be of a copy of `program`, under another name.
    fn print(&mut self, program: &str, record: &Record) -> io::Result<()> {
        let names = self.programs.iter().map(|path| path.to_string_lossy());
        let table = match &self.table {
            Some(table) => table,
            None => self.table.insert(Table::start(&[
                ("program", table::widest(names)),
                ("score", 10),
                ("correct", 0),
                ("outcome", 11),
                ("calls", 0),
                ("faults", 0),
                ("run", 0),
            ])?),
        };
        table.row([
            program,
            &report::score(record),
            report::correct(record),
            &record.outcome.to_string(),
            &record.rpc_calls.to_string(),
            &report::fault_count(record).to_string(),
            report::short_id(record),
        ])?;
        let mut out = io::stdout();
        let copy = (record.program != program).then(|| format!("it ran as {}", record.program));
        for line in copy.into_iter().chain(report::problems(record)) {
            writeln!(out, "    {}", text::escaped(line))?;
        }
        if self.programs.len() == 1 {
            let directory = text::escaped(Path::new(&record.directory).display());
            writeln!(out, "\nThe results, the logs and run.json are in {directory}")?;
        }
        Ok(())
    }
}
