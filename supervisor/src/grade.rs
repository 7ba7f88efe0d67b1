//! `parlatory grade`

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use parlatory_common::files::{AtomicFile, DEFAULT_MODE};
use parlatory_common::{Error, Step};
use parlatory_grade::{
    COMPUTE, Compare, Grade, GradeBatch, Graded, Options, Sources, StoreGrowth, Verdict, pass_at,
};
use parlatory_runner::batch::{self, Batch, Done, Order};
use serde::Serialize;
use serde_json::{Value, json};

use crate::batch::BatchProgress;
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::slurm::SlurmFlags;
use crate::table::Table;
use crate::text;

pub const EXAMPLES: &str = "Examples:
  parlatory grade HumanEval.jsonl.gz samples.jsonl --out results.jsonl
  parlatory grade problems/hello hello.cpp hello.py";

#[derive(Args)]
pub struct Arguments {
    /// A JSON-lines file of problems, plain or gzipped, or a Kattis problem package
    problems: PathBuf,
    /// JSON-lines files with `task_id` and `completion` or `solution`, or source files
    #[arg(required = true)]
    samples: Vec<PathBuf>,
    /// The problem of the samples that name none, such as source files
    #[arg(long, value_name = "ID")]
    task_id: Option<String>,
    /// The language of the lines that name none [default: the problem's, or python]
    #[arg(long, value_name = "NAME")]
    language: Option<String>,
    /// How to compare output: exact, lines, livecodebench, apps, codecontests or kattis [default: as the format's own grader does]
    #[arg(long, value_name = "NAME")]
    compare: Option<Compare>,
    /// A testlib checker's source, which judges the output of every problem
    #[arg(long, value_name = "PATH", conflicts_with = "compare")]
    checker: Option<PathBuf>,
    /// A testlib interactor's source, which talks to every sample
    #[arg(long, value_name = "PATH", conflicts_with = "compare")]
    interactor: Option<PathBuf>,
    /// The limit on each case [default: the format's own]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    time_limit: Option<f64>,
    /// The limit on a sample's memory [default: the problem's, or 2048]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(16..))]
    memory_mib: Option<u32>,
    /// End a sample at its first failing case, so that its score is 0 or 1
    #[arg(long)]
    stop_early: bool,
    /// Which pass@k to give, where every problem has that many samples
    #[arg(short, long, value_name = "K,...", value_delimiter = ',', default_value = "1,10,100", value_parser = value_parser!(u64).range(1..))]
    k: Vec<u64>,
    /// Write each sample with `passed` and `result` there, as human-eval does
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Show the stored verdict of a sample that has one, and grade only the others
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    slurm_flags: SlurmFlags,
}

fn seconds(text: &str) -> Result<f64, &'static str> {
    let seconds = text.parse().ok().filter(|it| (0.001..=86_400.0).contains(it));
    seconds.ok_or("it must be a number from 0.001 to 86400")
}

impl Arguments {
    fn sources(&self) -> Sources {
        let Self { compare, time_limit, memory_mib, stop_early, .. } = *self;
        Sources {
            problems: self.problems.clone(),
            samples: self.samples.clone(),
            task_id: self.task_id.clone(),
            language: self.language.clone(),
            checker: self.checker.clone(),
            interactor: self.interactor.clone(),
            options: Options { compare, time_limit, memory_mib, stop_early },
        }
    }

    fn inputs(&self) -> impl Iterator<Item = &PathBuf> {
        self.samples.iter().chain([&self.problems]).chain(&self.checker).chain(&self.interactor)
    }

    fn open_out(&self, path: &Path) -> Result<AtomicFile> {
        if let Ok(real) = path.canonicalize()
            && (!real.is_file()
                || self.inputs().flat_map(|it| it.canonicalize()).any(|it| it == real))
        {
            return Err(Error::invalid(path, "is an input, or no file; name another --out").into());
        }
        let file = AtomicFile::new(path, DEFAULT_MODE);
        Ok(file.map_err(|error| {
            Error::invalid(path, format!("cannot be written: {}", error.kind()))
        })?)
    }
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let slurm = arguments.slurm_flags.load(common)?;
    for path in arguments.inputs().filter(|_| slurm.is_some()) {
        Error::unless_utf8(path)?;
        if path.exists() && !path.is_file() && !path.is_dir() {
            return Err(Error::invalid(path, "is a pipe, which no Slurm job could read").into());
        }
    }
    let out = arguments.out.as_deref().map(|it| arguments.open_out(it)).transpose()?;
    let jobs = common.jobs(&host, COMPUTE, slurm.as_ref().map(|_| 1))?;
    let runner = common.runner(host)?;
    let growth = StoreGrowth::watch(runner.store())?;
    let interpreter = common.interpreter(None)?;
    let mut samples = GradeBatch::new(&runner, interpreter, arguments.sources(), arguments.resume)?;
    let unreadable = samples.unreadable.drain(..).map(|it| Failure::from(it).report()).max();

    let mut reporter = Reporter {
        batch: BatchProgress::start("samples", samples.count(), common),
        json: common.json,
        table: None,
        label_width: arguments.samples.iter().map(|it| it.as_os_str().len()).max().unwrap_or(0),
        out: out.as_ref().map(|it| it.as_file().try_clone().map(BufWriter::new)).transpose()?,
        growth,
        verdicts: BTreeMap::new(),
        problems: HashMap::new(),
        lacks_samples: false,
        failed: None,
    };
    let executor = reporter.batch.executor(slurm.as_ref(), runner.host().executor(jobs));
    let report = |done: Done<Graded>| {
        reporter.lacks_samples |= done.result.is_err() && !samples.is_stray(done.index);
        reporter.report(done, runner.interrupted())
    };
    let ended = batch::run(&samples, &*executor, Order::ByIndex, arguments.resume, report);
    let is_whole = reporter.summarise(samples.count(), samples.problem_count(), &arguments.k)?;
    let Reporter { batch, out: written, .. } = reporter;
    let flushed = written.map(|mut it| it.flush()).transpose();
    match out {
        Some(out) if is_whole => {
            flushed.and_then(|_| out.commit()).step("write the results file")?
        }
        Some(_) => text::print_stderr("--out was not written, since samples lack a verdict."),
        None => {}
    }
    Ok(batch.end_quietly_after(ended)?.max(unreadable.unwrap_or(Status::Completed)))
}

#[derive(Serialize)]
struct Line<'a> {
    task_id: &'a Value,
    sample: Value,
    #[serde(flatten)]
    grade: &'a Grade,
}

/// Counts and shows the samples of a batch, in order.
struct Reporter {
    batch: BatchProgress,
    json: bool,
    table: Option<Table>,
    label_width: usize,
    out: Option<BufWriter<File>>,
    growth: StoreGrowth,
    /// How many samples have each. `None` is for the malformed ones.
    verdicts: BTreeMap<Option<Verdict>, usize>,
    /// For each: how many samples it has, and how many of them passed.
    problems: HashMap<String, (u64, u64)>,
    /// Whether a line that was meant as a sample has been left out.
    lacks_samples: bool,
    failed: Option<io::Error>,
}

impl Reporter {
    fn report(&mut self, done: Done<Graded>, is_interrupted: bool) -> ControlFlow<()> {
        let bar = self.batch.bar.clone();
        self.batch.resumed += usize::from(done.resumed);
        let mut status = Status::Completed;
        let error = match done.result {
            Ok(Graded { grade: Err(Error::Interrupted), .. }) | Err(Error::Interrupted) => {
                return ControlFlow::Break(());
            }
            Err(error) => {
                *self.verdicts.entry(None).or_default() +=
                    usize::from(matches!(error, Error::Invalid(_)));
                Some(error)
            }
            Ok(graded) => {
                let shown = bar.suspend(|| self.show(done.index, &graded, done.resumed));
                self.failed = self.failed.take().or(shown.err());
                graded.grade.err()
            }
        };
        if let Some(error) = error {
            status = bar.suspend(|| Failure::from(error).report());
        }
        self.batch.advance(status, is_interrupted || self.failed.is_some())
    }

    fn show(&mut self, index: usize, graded: &Graded, is_resumed: bool) -> io::Result<()> {
        let task_id = &graded.task_id;
        let sample = graded.line.as_ref().map_or_else(|| json!(graded.label), |_| json!(index));
        let grade = match &graded.grade {
            Ok(grade) => grade,
            Err(_) if !self.json => return Ok(()),
            Err(error) => {
                return text::print_json(&json!({
                    "task_id": task_id, "sample": sample, "passed": null, "score": null,
                    "verdict": null, "run_id": null, "error": error.to_string(),
                }));
            }
        };
        *self.verdicts.entry(Some(grade.verdict)).or_default() += 1;
        let (samples, passed) = self.problems.entry(task_id.to_string()).or_default();
        (*samples, *passed) = (*samples + 1, *passed + u64::from(grade.passed));
        if let Some(notice) =
            (!is_resumed).then(|| self.growth.count(grade.dropped_payloads)).flatten()
        {
            text::print_stderr(notice);
        }
        if let Some(out) = &mut self.out {
            out.write_all(graded.result_line(grade).as_bytes())?;
        }
        if self.json {
            return text::print_json(&Line { task_id, sample, grade });
        }
        let width = if graded.line.is_some() { 6 } else { self.label_width };
        let columns =
            [("sample", width), ("problem", 14), ("verdict", 13), ("score", 5), ("run", 0)];
        let table = match &mut self.table {
            Some(table) => table,
            none => none.insert(Table::start(&columns)?),
        };
        let plain = |it: &Value| it.as_str().map_or_else(|| it.to_string(), Into::into);
        let (verdict, score) = (grade.verdict.to_string(), format!("{:.3}", grade.score));
        table.row([&*plain(&sample), &plain(task_id), &verdict, &score, &grade.run_id[..10]])?;
        grade.failure.iter().try_for_each(print_failure)
    }

    /// Returns whether every sample that could be read has a verdict.
    fn summarise(&mut self, samples: usize, problems: usize, ks: &[u64]) -> Result<bool> {
        self.batch.bar.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        self.failed.take().map_or(Ok(()), Err).step("write a sample's result")?;
        let is_whole = self.verdicts.values().sum::<usize>() == samples;
        let name =
            |verdict: &Option<Verdict>| verdict.map_or("malformed".into(), |it| it.to_string());
        let rows = self.verdicts.iter().filter(|it| *it.1 > 0);
        let mut lines = vec![format!("{:13}  samples", "verdict")];
        lines.extend(rows.map(|(verdict, count)| format!("{:13}  {count}", name(verdict))));
        let (fewest, tried) = (self.problems.values().map(|it| it.0).min(), self.problems.len());
        let over = match tried == problems {
            true => text::count(tried as u64, "problem"),
            false => format!("{tried} of the {problems} problems"),
        };
        let has_all = is_whole && !self.lacks_samples;
        for &k in ks.iter().filter(|&&k| has_all && Some(k) <= fewest) {
            let sum: f64 = self.problems.values().map(|&(n, c)| pass_at(k, n, c)).sum();
            lines.push(format!("pass@{k} = {:.4}, over {over}", sum / tried as f64));
        }
        lines
            .extend((!has_all).then(|| "There is no pass@k, since samples lack a verdict.".into()));
        if self.batch.resumed > 0 {
            lines.push(format!("{} had been graded earlier.", self.batch.resumed));
        }
        match self.json {
            true => text::print_stderr(lines.join("\n")),
            false => writeln!(io::stdout(), "\n{}", lines.join("\n"))?,
        }
        // For a few samples, the figure would be the store's fixed costs.
        self.growth.summary().into_iter().filter(|_| samples >= 100).for_each(text::print_stderr);
        Ok(is_whole)
    }
}

fn print_failure(failure: &parlatory_grade::Failure) -> io::Result<()> {
    let mut detail = failure.detail.lines();
    let first = format!("    case {}: {}", failure.case, detail.next().unwrap_or_default());
    text::print_line(first.trim_end_matches([':', ' ']))?;
    detail.take(6).try_for_each(|line| text::print_line(format_args!("      {line}")))?;
    let parlatory_grade::Failure { test, input, expected, got, .. } = failure;
    for (name, value) in [("test", test), ("input", input), ("expected", expected), ("got", got)] {
        if let Some(value) = value {
            text::print_line(format_args!("      {name:9}{}", text::clipped(value, 100)))?;
        }
    }
    Ok(())
}
