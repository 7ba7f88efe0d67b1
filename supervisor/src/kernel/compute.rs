//! `parlatory kernel predict` and `parlatory kernel gram`

use std::fs::File;
use std::io;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use clap::builder::RangedU64ValueParser;
use clap::{ArgGroup, Args};
use parlatory_benchmarks::Protocol;
use parlatory_benchmarks::custom::CustomBenchmark;
use parlatory_common::Error;
use parlatory_evaluator::computation::Computation;
use parlatory_evaluator_base::array;
use parlatory_kernels::selection::ChoiceStore;
use parlatory_kernels::{Archive, KernelStore, Submission, computation};
use parlatory_runner::Host;
use parlatory_tables::{Columns, CsvFile, Dataset, Inputs};
use serde_json::json;

use super::inputs::{self, PythonFlags};
use super::session;
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

const ADDED: [&str; 3] = ["mean", "lower", "upper"];

/// Which kernel, and the benchmark that says how its inputs are scaled.
#[derive(Args)]
struct KernelFlags {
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

/// For a file that no manifest describes.
#[derive(Args)]
struct ColumnFlags {
    /// The column of targets, unless the benchmark names it [default: the last]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// The columns of inputs, with commas between [default: all but the target]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    inputs: Option<Vec<String>>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("rows").args(["benchmark", "fit"]).required(true).multiple(true)))]
pub struct Predict {
    #[command(flatten)]
    kernel: KernelFlags,
    /// A CSV file of the rows to predict. It needs the inputs, and may have any other columns
    #[arg(long, value_name = "FILE")]
    at: PathBuf,
    /// A CSV file of the rows to fit [default: the benchmark's train rows]
    #[arg(long, value_name = "FILE")]
    fit: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// Give the kernel the inputs in their own units, as `score --data` does
    #[arg(long, conflicts_with = "benchmark")]
    no_scale: bool,
    /// Of more rows than this, fit a fixed sample
    #[arg(long, value_name = "N", default_value_t = 2_000)]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=5_000))]
    max_fit_rows: usize,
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
    #[arg(long, conflicts_with_all = ["target", "inputs"])]
    no_target: bool,
    /// A .npy file, or any other name for CSV [default: CSV on standard output]
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
}

struct Kernel {
    protocol: Option<Protocol>,
    submission: Submission,
}

impl KernelFlags {
    fn load(&self, common: &Common) -> Result<Kernel> {
        let open = |name| inputs::open(name, self.options.as_deref());
        let protocol = self.benchmark.as_deref().map(open).transpose()?;
        let submission = match (&self.bundle, &self.candidate_id, &protocol) {
            (Some(path), ..) => self.python_flags.load_one(path)?,
            (_, Some(id), Some(protocol)) => {
                let archive = KernelStore::in_store(&common.store_path()?).archive(protocol.id());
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
    fn custom(&self) -> Option<&CustomBenchmark> {
        self.protocol.as_ref()?.custom()
    }

    /// Those that the benchmark's manifest names.
    fn columns(&self, flags: &ColumnFlags) -> Result<Option<&Columns>> {
        let columns = self.custom().and_then(CustomBenchmark::columns);
        if columns.is_some() && (flags.target.is_some() || flags.inputs.is_some()) {
            let message = "the benchmark names the columns; leave out --target and --inputs";
            return Err(Failure::usage(message));
        }
        Ok(columns)
    }

    /// If the bundle is rejected, prints why and returns `None`.
    fn compute(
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

pub fn predict(arguments: &Predict, common: &Common) -> Result {
    let host = common.host()?;
    let kernel = arguments.kernel.load(common)?;
    let flags = &arguments.columns;
    let (columns, (x, y)) = match (kernel.columns(flags)?.cloned(), &arguments.fit) {
        (named, Some(path)) => {
            let target: Vec<_> = flags.target.as_deref().into_iter().collect();
            let csv_file = CsvFile::load(path, &named.as_ref().map_or(target, Columns::names))?;
            let given =
                || csv_file.columns(flags.inputs.as_deref(), flags.target.as_deref(), None, None);
            let columns = named.map_or_else(given, Ok)?;
            let rows = csv_file.inputs_and_targets(&columns)?;
            (columns, rows)
        }
        (named, None) => {
            named.zip(kernel.custom().and_then(CustomBenchmark::train_rows)).ok_or_else(|| {
                Failure::usage("this benchmark has no CSV file of train rows; name one with --fit")
            })?
        }
    };
    let csv_file = CsvFile::load(&arguments.at, &columns.names())?;
    if !common.json {
        csv_file.check_names_unused(&ADDED)?;
    }
    let (at, _) = csv_file.inputs(&Inputs::Of(&columns))?;

    let (count, most) = (y.len(), arguments.max_fit_rows);
    if count > most {
        text::print_stderr(format_args!(
            "Fitting a sample of {most} of the {count} rows; see --max-fit-rows."
        ));
    }
    let scales = !arguments.no_scale;
    if scales && kernel.protocol.is_none() {
        text::print_stderr("Scaling each input to 0..1 by the fit rows; see --no-scale.");
    }
    let computation = computation::predict(kernel.protocol.as_ref(), scales, (x, y), most, at);
    let files: Vec<_> = arguments.fit.as_deref().into_iter().chain([&*arguments.at]).collect();
    let Some(numbers) = kernel.compute(computation, &files, host, common)? else {
        return Ok(Status::Failed);
    };
    let predictions: &[[f64; 3]] = numbers.as_chunks().0;
    if common.json {
        for [mean, lower, upper] in predictions {
            text::print_json(&json!({"mean": mean, "lower": lower, "upper": upper}))?;
        }
    } else {
        csv_file.write_with(io::stdout().lock(), ADDED, predictions)?;
    }
    Ok(Status::Completed)
}

pub fn gram(arguments: &Gram, common: &Common) -> Result {
    let host = common.host()?;
    let kernel = arguments.kernel.load(common)?;
    let flags = &arguments.columns;
    let data = &arguments.data;
    let which = match (kernel.columns(flags)?, &flags.inputs) {
        (Some(columns), _) => Inputs::Of(columns),
        (_, Some(names)) => Inputs::Named(names),
        _ if arguments.no_target => Inputs::All,
        _ => Inputs::ExceptTarget(flags.target.as_deref()),
    };
    let (x, names) = Dataset::load_inputs(data, &which)?;
    if let Some(out) = &arguments.out
        && out.canonicalize().is_ok_and(|out| data.canonicalize().is_ok_and(|data| data == out))
    {
        return Err(Error::invalid(out, "is the data; name another --out").into());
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
            let written = File::create(path).and_then(|file| match path.extension() {
                Some(kind) if kind.eq_ignore_ascii_case("npy") => write_npy(file, order, rows),
                _ => write_csv(file, rows),
            });
            written.map_err(|error| Error::invalid(path, format!("cannot be written: {error}")))?;
        }
        None if common.json => text::print_json(&json!({"gram": rows.collect::<Vec<_>>()}))?,
        None => write_csv(io::stdout().lock(), rows)?,
    }
    let names = text::clipped(&names.join(", "), 200);
    text::print_stderr(format_args!("The matrix is {order} by {order}, on the inputs {names}."));
    Ok(Status::Completed)
}

fn write_csv(out: impl Write, rows: impl Iterator<Item = Vec<f64>>) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    for row in rows {
        let cells: Vec<_> = row.iter().map(|value| format!("{value:?}")).collect();
        writeln!(out, "{}", cells.join(","))?;
    }
    out.flush()
}

/// Version 1.0 of numpy's format, with the data starting at byte 128.
fn write_npy(
    out: impl Write,
    order: usize,
    rows: impl Iterator<Item = Vec<f64>>,
) -> io::Result<()> {
    let header =
        format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({order}, {order}), }}");
    let mut out = BufWriter::new(out);
    out.write_all(b"\x93NUMPY\x01\x00")?;
    out.write_all(&118_u16.to_le_bytes())?;
    writeln!(out, "{header:117}")?;
    for row in rows {
        out.write_all(&array::to_bytes(&row))?;
    }
    out.flush()
}
