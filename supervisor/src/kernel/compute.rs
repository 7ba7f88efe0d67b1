//! `parlatory kernel gram`, and the flags and the run that `kernel predict` shares with it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use clap::Args;
use parlatory_benchmarks::Protocol;
use parlatory_benchmarks::custom::{CustomBenchmark, Rows};
use parlatory_common::Error;
use parlatory_evaluator::computation::Computation;
use parlatory_kernels::selection::ChoiceStore;
use parlatory_kernels::{Archive, KernelStore, Submission, computation};
use parlatory_runner::Host;
use parlatory_tables::{ColumnChoice, Dataset, Inputs};
use serde_json::json;

use super::inputs::{self, ColumnFlags, PythonFlags};
use super::{gram_file, session};
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

/// Which kernel, and the benchmark that says how its inputs are scaled.
#[derive(Args)]
pub struct KernelFlags {
    /// A JSON bundle or a .py file [default: the benchmark's selected kernel]
    #[arg(required_unless_present = "benchmark")]
    bundle: Option<PathBuf>,
    /// The benchmark that names and scales the inputs
    #[arg(long, visible_alias = "task", value_name = "NAME|DIR")]
    benchmark: Option<PathBuf>,
    /// A JSON object of the options that the kernel was scored with
    #[arg(long, value_name = "FILE", requires = "benchmark")]
    options: Option<PathBuf>,
    /// Take the kernel from the benchmark's archive, by the start of its id
    #[arg(long, value_name = "ID", requires = "benchmark", conflicts_with = "bundle")]
    candidate_id: Option<String>,
    #[command(flatten)]
    python_flags: PythonFlags,
}

#[derive(Args)]
pub struct Gram {
    #[command(flatten)]
    kernel: KernelFlags,
    /// A CSV file, or JSON with "x"
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    #[command(flatten)]
    columns: ColumnFlags,
    /// Every column is an input
    #[arg(long, conflicts_with_all = ["target", "inputs", "time"])]
    no_target: bool,
    /// A .npy file, or any other name for CSV [default: CSV on standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub struct Kernel {
    pub protocol: Option<Protocol>,
    pub submission: Submission,
}

impl KernelFlags {
    pub fn load(&self, common: &Common) -> Result<Kernel> {
        let open = |name| inputs::open(name, self.options.as_deref());
        let protocol = self.benchmark.as_deref().map(open).transpose()?;
        let submission = match (&self.bundle, &self.candidate_id, &protocol) {
            (Some(path), ..) => self.python_flags.load_one(path)?,
            (_, Some(id), Some(protocol)) => {
                let archive = KernelStore::in_store(&common.store_path()?).archive(protocol);
                Archive::open(&archive)?.find(id)?
            }
            (_, None, Some(protocol)) => {
                let choice = ChoiceStore::in_store(&common.store_path()?).of(protocol)?;
                let message = "no kernel has been selected; name a bundle, or run `kernel select`";
                choice.ok_or(Failure::usage(message))?.submission()
            }
            (.., None) => unreachable!("clap requires a bundle or a benchmark"),
        };
        Ok(Kernel { protocol, submission })
    }
}

impl Kernel {
    pub fn custom(&self) -> Option<&CustomBenchmark> {
        self.protocol.as_ref()?.custom()
    }

    /// Those of the benchmark's CSV file, whose manifest leaves no `choice` of columns.
    pub fn rows(&self, choice: ColumnChoice<'_>) -> Result<Option<&Rows>> {
        let rows = self.custom().and_then(CustomBenchmark::rows);
        if rows.is_some() && choice != ColumnChoice::default() {
            let message = "the benchmark names the columns; leave out the flags that name them";
            return Err(Failure::usage(message));
        }
        Ok(rows)
    }

    /// If the bundle is rejected, prints why and returns `None`.
    pub fn compute(
        &self,
        computation: Computation,
        files: &[&Path],
        host: Host,
        common: &Common,
    ) -> Result<Option<Vec<f64>>> {
        let private = files.iter().copied();
        let kernel_runner = session::kernel_runner(common, host, self.protocol.as_ref(), private)?;
        let used = kernel_runner.compute(&self.submission, computation)?;
        let tell = |check: &_| text::print_stderr(super::rejection(&self.submission.label, check));
        Ok(used.inspect_err(tell).ok())
    }
}

pub fn is_same_file(a: &Path, b: &Path) -> bool {
    a.canonicalize().is_ok_and(|a| b.canonicalize().is_ok_and(|b| a == b))
}

/// Whether writing to `path` would destroy something other than the command's own earlier output.
pub fn would_lose(path: &Path, is_own: impl FnOnce(File) -> io::Result<bool>) -> bool {
    path.metadata().is_ok_and(|it| it.is_file() && it.len() > 0)
        && !File::open(path).and_then(is_own).unwrap_or(false)
}

pub fn gram(arguments: &Gram, common: &Common) -> Result {
    let host = common.host()?;
    let kernel = arguments.kernel.load(common)?;
    let (choice, data) = (arguments.columns.choice(), &arguments.data);
    let which = match kernel.rows(choice)? {
        Some(rows) => Inputs::Of(&rows.encoding, &rows.columns.inputs),
        None if arguments.no_target => Inputs::All,
        None => Inputs::Chosen(choice),
    };
    let (x, names) = Dataset::load_inputs(data, &which)?;
    if let Some(out) = arguments.out.as_ref().filter(|out| is_same_file(out, data)) {
        return Err(Error::invalid(out, "is the data; name another --out").into());
    }
    if let Some(out) = arguments.out.as_ref().filter(|out| would_lose(out, gram_file::is_gram)) {
        let message =
            "is in the way, and is not a kernel's matrix; remove it, or name another --out";
        return Err(Error::invalid(out, message).into());
    }
    let order = x.count();
    let computation = computation::gram(kernel.protocol.as_ref(), x, data)?;
    let Some(lower) = kernel.compute(computation, &[data], host, common)? else {
        return Ok(Status::Failed);
    };

    let entry = |i: usize, j: usize| lower[i.max(j) * (i.max(j) + 1) / 2 + i.min(j)];
    let rows = (0..order).map(|i| (0..order).map(|j| entry(i, j)).collect::<Vec<_>>());
    match &arguments.out {
        Some(path) => {
            let written = gram_file::write(path, order, rows);
            written.map_err(|error| Error::invalid(path, format!("cannot be written: {error}")))?;
        }
        None if common.json => text::print_json(&json!({"gram": rows.collect::<Vec<_>>()}))?,
        None => gram_file::write_csv(io::stdout().lock(), rows)?,
    }
    let names = text::clipped(&names.join(", "), 200);
    text::print_stderr(format_args!("The matrix is {order} by {order}, on the inputs {names}."));
    Ok(Status::Completed)
}
