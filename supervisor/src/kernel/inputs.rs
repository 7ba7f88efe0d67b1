//! The flags that say which bundles to take, and what to score them on.

use std::path::{Path, PathBuf};

use clap::Args;
use parlatory_benchmarks::custom::MANIFEST_FILE;
use parlatory_benchmarks::{BenchmarkOptions, Protocol};
use parlatory_evaluator_base::{Bundle, Contract, FileError, PythonOptions};
use parlatory_kernels::{Submission, secret};
use parlatory_tables::Dataset;

use crate::exit::{Failure, Result};
use crate::text;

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

/// Which protocol: a benchmark with its options, or a dataset.
#[derive(Args)]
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
    /// The CSV column to predict [default: the last]
    #[arg(long, value_name = "NAME", requires = "data", conflicts_with = "benchmark")]
    target: Option<String>,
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

impl ProtocolFlags {
    /// `None` if the flags name none.
    pub fn protocol(&self) -> Result<Option<Protocol>> {
        self.before_episode_count()?.map(|protocol| self.with_episode_count(&protocol)).transpose()
    }

    /// The protocol as it is without `--episodes-per-family`.
    pub fn before_episode_count(&self) -> Result<Option<Protocol>> {
        if let Some(path) = &self.data {
            return Ok(Some(Protocol::for_dataset(Dataset::load(path, self.target.as_deref())?)));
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
