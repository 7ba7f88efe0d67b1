//! The flags that say which bundles to take, and what to score them on.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};
use parlatory_benchmarks::custom::MANIFEST_FILE;
use parlatory_benchmarks::{BenchmarkOptions, Protocol};
use parlatory_evaluator_base::{Bundle, Contract, FileError, PythonOptions};
use parlatory_kernels::{Submission, secret};
use parlatory_tables::{ColumnChoice, Dataset};

use crate::exit::{Failure, Result};
use crate::text;

/// The flags that go with `--data`.
const DATA_FLAGS: [&str; 4] = ["target", "inputs", "time", "no_scale"];

/// The fields of a bundle that a Python file does not have.
#[derive(Args)]
pub struct PythonFlags {
    /// The contract of a .py bundle [default: from the function that it defines]
    #[arg(long)]
    contract: Option<Contract>,
    /// A JSON object: the parameters of a .py bundle
    #[arg(long, value_name = "FILE")]
    parameters: Option<PathBuf>,
}

/// The columns of a CSV file that no manifest describes.
#[derive(Args)]
pub struct ColumnFlags {
    /// The CSV column to predict [default: the last]
    #[arg(long, value_name = "COLUMN")]
    target: Option<String>,
    /// The CSV columns to predict from, with commas between [default: all but the target and an index]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    inputs: Option<Vec<String>>,
    /// The CSV column of times, in which a number such as 20240131 is a date
    #[arg(long, value_name = "COLUMN")]
    time: Option<String>,
}

/// Which protocol: a benchmark with its options, or a dataset.
#[derive(Args)]
#[command(group(
    ArgGroup::new("of_data").args(DATA_FLAGS).multiple(true).requires("data").conflicts_with("benchmark")
))]
pub struct ProtocolFlags {
    /// bbo, greenhouse, enzyme, glucose, sine, or the directory of your own
    #[arg(long, visible_alias = "task", value_name = "NAME|DIR")]
    benchmark: Option<PathBuf>,
    /// Your own data, scored in-sample: a CSV file, or JSON with "x" and "y"
    #[arg(
        long,
        value_name = "FILE",
        conflicts_with_all = ["benchmark", "options", "secret", "episodes_per_family"]
    )]
    data: Option<PathBuf>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// Keep the units of a CSV file, and fit no amplitude, as for a JSON file
    #[arg(long)]
    no_scale: bool,
    /// A JSON object of the benchmark's options on train; for glucose, Kernaut's data file
    #[arg(long, value_name = "FILE", requires = "benchmark")]
    options: Option<PathBuf>,
    /// A private key that is mixed into the seeds; it is made if it is missing, except by `archive`
    #[arg(long, value_name = "FILE", requires = "benchmark")]
    secret: Option<PathBuf>,
    /// How many episodes to make of each function, gas, law or group [default: the benchmark's]
    #[arg(long, value_name = "N", requires = "benchmark")]
    episodes_per_family: Option<usize>,
}

/// A bundle that the user named, or its label and why it cannot be loaded.
pub type LoadedBundle = std::result::Result<Submission, (String, FileError)>;

impl PythonFlags {
    pub fn load_one(&self, path: &Path) -> Result<Submission> {
        let named = self.load(&[path.to_owned()])?.remove(0);
        named.map_err(|(_, error)| Failure::usage(error))
    }

    pub fn load(&self, paths: &[PathBuf]) -> Result<Vec<LoadedBundle>> {
        let is_used = self.contract.is_some() || self.parameters.is_some();
        if is_used && !paths.iter().any(|path| PythonOptions::applies_to(path)) {
            let message =
                "--contract and --parameters are for .py files; a JSON bundle has its own";
            return Err(Failure::usage(message));
        }
        let python_options = PythonOptions::new(self.contract, self.parameters.as_deref())?;
        let load = |path: &PathBuf| {
            let label = path.display().to_string();
            match Bundle::load(path, &python_options) {
                Ok(bundle) => Ok(Submission { label, bundle }),
                Err(error) => Err((label, error)),
            }
        };
        Ok(paths.iter().map(load).collect())
    }
}

impl ColumnFlags {
    pub fn choice(&self) -> ColumnChoice<'_> {
        let (target, time) = (self.target.as_deref(), self.time.as_deref());
        ColumnChoice { inputs: self.inputs.as_deref(), target, group: None, time }
    }
}

/// Hides `--data` and its flags, in a command that needs a benchmark.
pub fn hide_data_flag(flag: clap::Arg) -> clap::Arg {
    let is_of_data = flag.get_id() == "data" || DATA_FLAGS.contains(&flag.get_id().as_str());
    if is_of_data { flag.hide(true) } else { flag }
}

impl ProtocolFlags {
    /// `None` if the flags name none.
    pub fn protocol(&self) -> Result<Option<Protocol>> {
        self.before_episode_count()?.map(|protocol| self.with_episode_count(&protocol)).transpose()
    }

    /// The protocol as it is without `--episodes-per-family`.
    pub fn before_episode_count(&self) -> Result<Option<Protocol>> {
        if let Some(path) = &self.data {
            let dataset = Dataset::load(path, self.columns.choice())?;
            dataset.source.iter().for_each(|source| warn_of_notes(path, &source.notes));
            // Kernaut's JSON datasets keep Kernaut's scores.
            return Ok(Some(if self.no_scale || dataset.source.is_none() {
                Protocol::for_dataset(dataset)
            } else {
                Protocol::for_scaled_dataset(dataset)
            }));
        }
        let Some(name) = &self.benchmark else {
            return Ok(None);
        };
        let public = open(name, self.options.as_deref())?;
        let Some(path) = &self.secret else {
            return Ok(Some(public));
        };
        public.check_seeded()?;
        if secret::create_if_missing(path)? {
            text::print_stderr(format_args!(
                "Made a new key in {}. Keep it: scores under another key are not comparable.",
                path.display()
            ));
        }
        if public.has_public_data() {
            text::print_stderr(format_args!(
                "warning: the data of {} are public, so no secret stops a table of answers",
                name.display()
            ));
        }
        Ok(Some(public.with_secret(secret::load(path)?)?))
    }

    pub fn with_episode_count(&self, protocol: &Protocol) -> Result<Protocol> {
        let options = BenchmarkOptions {
            episodes_per_family: self.episodes_per_family,
            ..BenchmarkOptions::default()
        };
        Ok(protocol.with(&options)?)
    }

    /// For a command that only reads: under a new key there would be nothing to find.
    pub fn require_key(&self) -> Result<()> {
        if let Some(path) = &self.secret {
            secret::load(path)?;
        }
        Ok(())
    }

    /// The files that no jail may read.
    pub fn private_files(&self) -> impl Iterator<Item = &Path> {
        self.data.iter().chain(&self.secret).map(PathBuf::as_path)
    }
}

pub fn open(benchmark: &Path, options: Option<&Path>) -> Result<Protocol> {
    let options = options.map(BenchmarkOptions::load).transpose()?;
    let protocol = Protocol::open(benchmark, &options.unwrap_or_default())?;
    if protocol.custom().is_none() && benchmark.join(MANIFEST_FILE).exists() {
        let name = benchmark.display();
        text::print_stderr(format_args!(
            "warning: {name} is the built-in benchmark; for the directory, write ./{name}"
        ));
    }
    Ok(protocol)
}

/// Says what was left out of the CSV file at `path`.
pub fn warn_of_notes(path: &Path, notes: &[String]) {
    for note in notes {
        text::print_stderr(text::escaped(format_args!("warning: {}: {note}", path.display())));
    }
}

/// Warns of the parameters that do nothing.
pub fn warn_unread(submission: &Submission, keys: &[String]) {
    const SHOWN: usize = 10;
    let label = text::escaped(&submission.label);
    for key in keys.iter().take(SHOWN) {
        let reader = Contract::ALL.into_iter().find(|c| c.parameters().contains(&key.as_str()));
        let hint = match (key.as_str(), reader) {
            ("base_lengthscale", _) => {
                r#"; write "base_kernel": {"kind": "matern52", "lengthscale": ...}"#.to_owned()
            }
            (_, Some(reader)) => format!("; it is for contracts such as {reader}"),
            _ => String::new(),
        };
        let key = text::clipped(key, 200);
        text::print_stderr(format_args!(
            "warning: {label}: nothing read the parameter \"{key}\" in verification{hint}"
        ));
    }
    if let more @ 1.. = keys.len().saturating_sub(SHOWN) {
        text::print_stderr(format_args!("warning: {label}: nor {more} more"));
    }
}
