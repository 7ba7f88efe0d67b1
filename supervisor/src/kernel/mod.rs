//! `parlatory kernel`

mod archive;
mod batch;
mod check;
mod compute;
mod gram_file;
mod init;
mod inputs;
mod leaderboard;
mod predict;
mod score;
#[cfg_attr(not(feature = "search"), path = "search_disabled.rs")]
mod search;
mod select;
mod session;
mod splits;
mod tune;
mod verify;

use std::path::Path;
use std::process::ExitCode;

use clap::Subcommand;
use parlatory_benchmarks::{ProtocolError, Split};
use parlatory_evaluator::{Check, job};
use parlatory_evaluator_base::FileError;

use crate::exit::{Failure, Result};
use crate::options::Common;
use crate::text;

#[derive(Subcommand)]
pub enum Command {
    /// Check that a bundle is a valid kernel
    #[command(after_help = "Example: parlatory kernel verify my_kernel.py")]
    Verify(verify::Arguments),
    /// Verify bundles and score them on train, beside the baselines
    #[command(after_help = "Example: parlatory kernel score my_kernel.py --benchmark bbo")]
    Score(score::Train),
    /// Let a model propose kernels, each verified and scored on train
    #[command(after_help = "Example: parlatory kernel search --benchmark bbo --config model.toml")]
    Search(search::Arguments),
    /// Score finished kernels on validation or test, outside search
    #[command(
        // The line that clap makes would offer the hidden --data.
        override_usage = "parlatory kernel benchmark [OPTIONS] --benchmark <NAME|DIR> --split <SPLIT> [BUNDLE]...",
        after_help = "Example: parlatory kernel benchmark --benchmark bbo --split validation"
    )]
    Benchmark(score::HeldOut),
    /// List the train results
    #[command(after_help = "Example: parlatory kernel archive --benchmark bbo --frontier")]
    Archive(archive::Arguments),
    /// Choose one kernel on validation, by the benchmark's rule
    #[command(after_help = "Example: parlatory kernel select --benchmark ./visits")]
    Select(select::Arguments),
    /// Write a benchmark of your own, from a CSV file or in Python
    #[command(
        after_help = "Example: parlatory kernel init ./visits --data visits.csv --group patient"
    )]
    Init(init::Arguments),
    /// Test a benchmark for leaks and other mistakes
    #[command(after_help = "Example: parlatory kernel check ./visits")]
    Check(check::Arguments),
    /// List which rows of a benchmark's CSV file are in which split
    #[command(after_help = "Example: parlatory kernel splits ./visits")]
    Splits(splits::Arguments),
    /// Print rows as CSV, with a kernel's predictions and their 95% intervals
    #[command(
        after_help = "Example: parlatory kernel predict k.py --benchmark ./visits --at new.csv"
    )]
    Predict(predict::Arguments),
    /// Write a kernel's matrix on the rows of a file
    #[command(after_help = "Example: parlatory kernel gram k.py --data points.csv --out k.npy")]
    Gram(compute::Gram),
}

impl From<FileError> for Failure {
    fn from(error: FileError) -> Self {
        Self::usage(error)
    }
}

impl From<ProtocolError> for Failure {
    fn from(error: ProtocolError) -> Self {
        Self::usage(error)
    }
}

pub fn main(command: &Command, common: &Common) -> Result {
    match command {
        Command::Verify(arguments) => verify::main(arguments, common),
        Command::Score(arguments) => arguments.run(Split::Train, None, common),
        Command::Search(arguments) => search::main(arguments, common),
        Command::Benchmark(arguments) => score::held_out(arguments, common),
        Command::Archive(arguments) => archive::main(arguments, common),
        Command::Select(arguments) => select::main(arguments, common),
        Command::Init(arguments) => init::main(arguments, common),
        Command::Check(arguments) => check::main(arguments, common),
        Command::Splits(arguments) => splits::main(arguments, common),
        Command::Predict(arguments) => predict::main(arguments, common),
        Command::Gram(arguments) => compute::gram(arguments, common),
    }
}

/// A hidden subcommand, which runs inside the evaluator's jail.
pub fn in_jail(run: fn(&Path, &Path) -> Result<(), job::Error>) -> ExitCode {
    match run(Path::new("/task"), Path::new("/results")) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            text::print_stderr(format_args!("error: {error}"));
            ExitCode::FAILURE
        }
    }
}

/// `heading: detail`. The detail may be the candidate's, so its further lines are indented behind a
/// bar, where they cannot be mistaken for our output.
fn quoted(heading: impl std::fmt::Display, detail: &str) -> String {
    let lines: Vec<_> = detail.lines().map(text::escaped).collect();
    format!("{}: {}", text::escaped(heading), lines.join("\n    | "))
}

fn rejection(label: &str, check: &Check) -> String {
    quoted(format_args!("{label}: failed {}", check.name), &check.detail)
}

/// Six decimals, or an exponent where those would be too few or too many.
fn number(value: f64) -> String {
    if value == 0.0 || (1e-4..1e7).contains(&value.abs()) {
        format!("{value:.6}")
    } else {
        format!("{value:.3e}")
    }
}
