//! `parlatory wrap`

mod arguments;
mod check;
mod shim;

use std::env;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use arguments::SplitArguments;
use clap::{Args, value_parser};
use parlatory_record::{Compute, Record};
use parlatory_runner::{Cancel, RunResult, Runner};
use parlatory_runtime::Interpreter;
use parlatory_wrap::{EvaluatorFolder, Wrap, WrapOptions, WrapResults};
use serde_json::{Map, Value, json};

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::{report, text};

pub const HELP: &str = "\
Flags that are not listed here, and all words after --, go to the evaluator. So do -v and
--verbose: for parlatory's own steps, write `parlatory -v wrap`.

Examples:
  parlatory wrap evaluate.py --program_path initial.py --results_dir results
  parlatory wrap evaluate.py --program_path initial.py --check
  parlatory wrap evaluate.py --shim jailed.py --wall-clock-seconds 60";

#[derive(Args)]
pub struct Arguments {
    /// A script that takes --program_path and --results_dir, or a module with evaluate(program_path)
    evaluator: PathBuf,
    /// The program: a .py file, or with --one-jail any file
    #[arg(long = "program_path", value_name = "FILE", required_unless_present = "shim")]
    program: Option<PathBuf>,
    /// Where metrics.json and correct.json go
    #[arg(long = "results_dir", value_name = "DIR", required_unless_present_any = ["shim", "check"])]
    results: Option<PathBuf>,
    /// Run nothing, and write a file that ShinkaEvolve or OpenEvolve runs in the evaluator's place
    #[arg(long, value_name = "FILE", conflicts_with_all = ["program", "results"])]
    shim: Option<PathBuf>,
    /// Compare the score of a program that you trust with what it gets in the evaluator's own jail
    #[arg(long, conflicts_with_all = ["shim", "one_jail"])]
    check: bool,
    /// Run the program in the evaluator's jail. The host is protected, and the score is not
    #[arg(long)]
    one_jail: bool,
    /// A variable for the evaluator, by default with its value here. It can be repeated
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// A file or directory that the evaluator may read too. It can be repeated
    #[arg(long, value_name = "PATH")]
    mount: Vec<PathBuf>,
    /// A JSON object of keyword arguments for the evaluator's function
    #[arg(long, value_name = "JSON", value_parser = keywords)]
    evaluator_keywords: Option<Map<String, Value>>,
    /// Call this function of the evaluator, such as evaluate_stage1
    #[arg(long, value_name = "NAME")]
    evaluator_function: Option<String>,
    /// A module, file or directory that the program may read too. It can be repeated
    #[arg(long, value_name = "PATH")]
    share: Vec<PathBuf>,
    /// Let the program return NaN and infinity
    #[arg(long)]
    allow_non_finite: bool,
    /// Let the program change its arguments even in a call that returns a value
    #[arg(long)]
    allow_in_place: bool,
    /// Declare that the score depends on no time or memory that the evaluator measures
    #[arg(long)]
    ignore_meters: bool,
    /// The score of a failure
    #[arg(
        long,
        value_name = "X",
        default_value = "-1e30",
        allow_hyphen_values = true,
        value_parser = score
    )]
    worst_score: f64,
    /// The limit on the whole evaluation
    #[arg(long, value_name = "N", default_value_t = 240, value_parser = value_parser!(u64).range(1..))]
    wall_clock_seconds: u64,
    /// The limit on each call of the program [default: none]
    #[arg(long, value_name = "X", value_parser = seconds)]
    call_timeout_seconds: Option<Duration>,
    /// For each jail
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u64).range(1..))]
    memory_gb: u64,
    /// For each jail
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    cpu_cores: u64,
    /// How often the evaluator may call the program, or read one of its attributes
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u64).range(1..))]
    max_rpc_calls: u64,
    /// Whole NVIDIA devices for the evaluator
    #[arg(long, value_name = "N", default_value_t = 0)]
    evaluator_gpus: u64,
    /// Whole NVIDIA devices for the program
    #[arg(long, value_name = "N", default_value_t = 0)]
    candidate_gpus: u64,
    /// For the evaluator
    #[arg(last = true, value_name = "ARGUMENT")]
    passed: Vec<String>,
}

fn score(text: &str) -> Result<f64, &'static str> {
    // A valid score must fit above it.
    let is_finite = |score: &f64| score.is_finite() && score.next_up().is_finite();
    text.parse().ok().filter(is_finite).ok_or("it must be a finite number")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.001..=1e9).contains(it));
    seconds.map(Duration::from_secs_f64).ok_or("it must be a number from 0.001 to 1e9")
}

fn keywords(text: &str) -> Result<Map<String, Value>, &'static str> {
    serde_json::from_str(text).map_err(|_| "it must be a JSON object")
}

impl Arguments {
    fn options(&self) -> Result<WrapOptions> {
        let variable = |given: &String| match given.split_once('=') {
            Some(("", _)) => Err(Failure::usage(format!("--env {given} has no name"))),
            Some((name, value)) => Ok((name.to_owned(), value.to_owned())),
            None => env::var(given).map(|value| (given.clone(), value)).map_err(|_| {
                Failure::usage(format!("{given} is not set; set it, or write --env {given}=VALUE"))
            }),
        };
        Ok(WrapOptions {
            allow_in_place: self.allow_in_place,
            ignore_meters: self.ignore_meters,
            one_jail: self.one_jail,
            environment: self.env.iter().map(variable).collect::<Result<_>>()?,
            mounts: self.mount.clone(),
            keywords: self.evaluator_keywords.clone().unwrap_or_default(),
        })
    }
}

pub fn main(arguments: &Arguments, words: &SplitArguments, common: &Common) -> Result {
    if let Some(path) = &arguments.shim {
        return shim::write(path, arguments, words, common);
    }
    let Some(results) = arguments.results.as_ref().filter(|_| !arguments.check) else {
        return with_wrap(arguments, common, |wrap, runner, python| {
            check::main(wrap, runner, python, common.json)
        });
    };
    let (finished, outputs) = with_results(arguments, results, || {
        with_wrap(arguments, common, |wrap, runner, python| Ok(wrap.run(runner, python)?))
    })?;
    let shown = if common.json {
        text::print_json(&finished.record)
    } else {
        writeln!(io::stdout(), "{}", summary(&finished.record, &outputs))
    };
    Status::after(finished, shown)
}

/// Makes one run for a resident pool, whose `interpreter` serves unless the folder has its own.
pub fn in_pool(
    arguments: &Arguments,
    common: &Common,
    runner: &Runner,
    interpreter: &Interpreter,
    cancel: &Cancel,
) -> Result<Value> {
    let is_run = arguments.shim.is_none() && !arguments.check;
    let results = arguments.results.as_ref().filter(|_| is_run);
    let results = results.ok_or_else(|| Failure::usage("a pool takes no --shim or --check"))?;
    let (finished, outputs) = with_results(arguments, results, || {
        let folder = &EvaluatorFolder::of(&arguments.evaluator)?;
        let own = common.own_interpreter(&folder.path)?;
        let options = &arguments.options()?;
        let wrap = Wrap { is_resident: true, ..wrap(arguments, folder, options, cancel) };
        Ok(wrap.run(runner, own.as_ref().unwrap_or(interpreter))?)
    })?;
    let answer = json!({"summary": summary(&finished.record, &outputs), "record": finished.record});
    finished.host_error.map_or(Ok(answer), |error| Err(error.into()))
}

/// Leaves a score in `results` however the run ends.
fn with_results(
    arguments: &Arguments,
    results: &Path,
    run: impl FnOnce() -> Result<(RunResult, WrapResults)>,
) -> Result<(RunResult, WrapResults)> {
    let failed = |reason| WrapResults::failed(reason, arguments.worst_score).write(results);
    // Shinka ends a slow job with SIGKILL, and would score an empty directory as 0.
    failed("the evaluation was stopped before it finished")?;
    let (finished, outputs) =
        run().inspect_err(|_| _ = failed("the evaluation could not be started"))?;
    outputs.write(results)?;
    for warning in outputs.warnings.iter().chain(&report::left_out(&finished.record)) {
        text::print_stderr(format_args!("warning: {warning}"));
    }
    Ok((finished, outputs))
}

fn with_wrap<T>(
    arguments: &Arguments,
    common: &Common,
    action: impl FnOnce(&Wrap<'_>, &Runner, &Interpreter) -> Result<T>,
) -> Result<T> {
    let host = common.host()?;
    let folder = &EvaluatorFolder::of(&arguments.evaluator)?;
    let interpreter = common.interpreter(Some(&folder.path))?;
    let (options, cancel) = (&arguments.options()?, &Cancel::default());
    action(&wrap(arguments, folder, options, cancel), &common.runner(host)?, &interpreter)
}

fn wrap<'a>(
    arguments: &'a Arguments,
    folder: &'a EvaluatorFolder,
    options: &'a WrapOptions,
    cancel: &'a Cancel,
) -> Wrap<'a> {
    Wrap {
        options,
        cancel,
        is_resident: false,
        folder,
        program: arguments.program.as_ref().expect("clap requires it without --shim"),
        results: arguments.results.as_deref().unwrap_or(Path::new("")),
        shared: &arguments.share,
        function: arguments.evaluator_function.as_deref(),
        arguments: &arguments.passed,
        allow_non_finite: arguments.allow_non_finite,
        worst_score: arguments.worst_score,
        compute: Compute {
            evaluator_gpus: arguments.evaluator_gpus,
            candidate_gpus: arguments.candidate_gpus,
            cpu_cores: arguments.cpu_cores,
            memory_gb: arguments.memory_gb,
            wall_clock_seconds: arguments.wall_clock_seconds,
            max_calls: arguments.max_rpc_calls,
        },
        call_timeout: arguments.call_timeout_seconds,
    }
}

/// Shinka shows this to its model, so it holds no more than the feedback does.
fn summary(record: &Record, outputs: &WrapResults) -> String {
    let (score, id) = (report::figure(outputs.score), report::short_id(record));
    let verdict = match &outputs.failure {
        None => "correct".into(),
        Some(reason) => format!("failed: {}", text::escaped(reason)),
    };
    let caveat = if record.separated { "" } else { "; one jail, so the score is not protected" };
    format!("score {score}, {verdict} (run {id}{caveat})")
}
