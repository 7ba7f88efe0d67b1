//! `parlatory kernel predict`

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use clap::builder::{PossibleValuesParser, RangedU64ValueParser, TypedValueParser};
use clap::{ArgGroup, Args};
use parlatory_benchmarks::Split;
use parlatory_common::Error;
use parlatory_evaluator::computation::UNVERIFIED_FIT_ROWS;
use parlatory_evaluator_base::{Contract, quote};
use parlatory_gp::regression::EXACT_ROWS;
use parlatory_kernels::chart::Chart;
use parlatory_kernels::computation::{FitRows, Queries};
use parlatory_kernels::selection::{ChoiceStore, has_test_row};
use parlatory_tables::{ColumnChoice, CsvFile, time};
use serde_json::json;

use super::compute::{self, Kernel, KernelFlags};
use super::inputs::{self, ColumnFlags};
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

const ADDED: [&str; 3] = ["mean", "lower", "upper"];

#[derive(Args)]
#[command(group(ArgGroup::new("rows").args(["benchmark", "fit"]).required(true).multiple(true)))]
pub struct Arguments {
    #[command(flatten)]
    kernel: KernelFlags,
    /// A CSV file of the rows to predict. It needs the inputs, and may have any other columns
    #[arg(long, value_name = "FILE")]
    at: PathBuf,
    /// A CSV file of the rows to fit [default: the benchmark's]
    #[arg(long, value_name = "FILE")]
    fit: Option<PathBuf>,
    /// Fit only these splits of the benchmark, with commas between [default: all three]
    #[arg(long, value_name = "SPLITS", value_delimiter = ',', conflicts_with = "fit")]
    #[arg(value_parser = PossibleValuesParser::new(["train", "validation", "test"])
        .try_map(|name| name.parse::<Split>()))]
    splits: Option<Vec<Split>>,
    #[command(flatten)]
    columns: ColumnFlags,
    /// A column such as the patient. Each group is predicted from its own rows and the others'
    #[arg(long, value_name = "COLUMN")]
    group: Option<String>,
    /// Give the kernel the inputs in their own units
    #[arg(long, conflicts_with = "benchmark")]
    no_scale: bool,
    /// Of more rows than this, fit a fixed sample [default: fit every row]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(1..))]
    max_fit_rows: Option<usize>,
    /// Also draw the data, the mean and the interval in this SVG file
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let host = common.host()?;
    let kernel = arguments.kernel.load(common)?;
    let files: Vec<_> = arguments.fit.as_deref().into_iter().chain([&*arguments.at]).collect();
    arguments.plot.as_deref().map_or(Ok(()), |plot| check_plot(plot, &files))?;
    let mut fit = arguments.fit_rows(&kernel)?;
    let mut csv_file = CsvFile::load(&arguments.at, &fit.columns.names())?;
    if !common.json {
        csv_file.check_names_unused(&ADDED)?;
    }
    let queries = fit.queries(&mut csv_file)?;
    inputs::warn_of_notes(&arguments.at, csv_file.notes());

    let ranges = fit.ranges(kernel.protocol.as_ref(), !arguments.no_scale);
    let mut unseen = None;
    if let Some(rows) = kernel.custom().and_then(|custom| custom.rows()) {
        fit.check_queries(&csv_file, &queries, &rows.ranges, true)?;
        unseen = fit.drop_unseen(rows);
    } else if let Some(ranges) = &ranges {
        fit.check_queries(&csv_file, &queries, ranges, false)?;
    }
    if let Some((count, name)) = &unseen {
        let (name, why) =
            (quote(name), "a category that train lacks, or vary where it is constant");
        let said = format!("{count} row(s) cannot be fitted: they have {why}, as in {name}");
        if fit.rows.y.is_empty() {
            return Err(Failure::usage(format!("{said}; fit other rows")));
        }
        text::print_stderr(format_args!("{said}."));
    }
    arguments.sample_and_describe(&mut fit, &kernel, unseen.is_none());
    warn_of_new_groups(&fit, &queries);
    if ranges.is_some() && kernel.protocol.is_none() {
        text::print_stderr("Scaling each input to 0..1 by the fit rows; see --no-scale.");
    }
    let computation = fit.predict(&queries, ranges.as_ref());
    let Some(numbers) = kernel.compute(computation, &files, host, common)? else {
        return Ok(Status::Failed);
    };
    let predictions: &[[f64; 3]] = numbers.as_chunks().0;
    let mut table = Vec::new();
    if !common.json {
        csv_file.write_with(&mut table, ADDED, predictions)?;
    }
    // Recorded before anything is shown.
    arguments.record_use(&kernel, &fit, &mut csv_file, common)?;

    if let Some(path) = &arguments.plot {
        let written = fs::write(path, Chart::new(&fit, &queries, predictions).to_string());
        written.map_err(|error| Error::invalid(path, format!("cannot be written: {error}")))?;
    }
    if common.json {
        for [mean, lower, upper] in predictions {
            text::print_json(&json!({"mean": mean, "lower": lower, "upper": upper}))?;
        }
    }
    io::copy(&mut &table[..], &mut io::stdout())?;
    Ok(Status::Completed)
}

impl Arguments {
    fn splits(&self) -> &[Split] {
        self.splits.as_deref().unwrap_or(&Split::ALL)
    }

    fn fit_rows(&self, kernel: &Kernel) -> Result<FitRows> {
        let choice = ColumnChoice { group: self.group.as_deref(), ..self.columns.choice() };
        let rows = kernel.rows(choice)?;
        let Some(path) = &self.fit else {
            let message = "this benchmark has no CSV file of rows to fit; name one with --fit";
            let rows = rows.ok_or(Failure::usage(message))?;
            if rows.of(self.splits()).is_empty() {
                return Err(Failure::usage("those splits have no rows of their own; name others"));
            }
            return Ok(FitRows::of_splits(rows, self.splits()));
        };
        let names = rows.map_or(choice.names(), |rows| rows.columns.names());
        let mut file = CsvFile::load(path, &names)?;
        let fit = match rows {
            Some(rows) => FitRows::like(rows, &mut file)?,
            None => FitRows::of_file(&mut file, choice)?,
        };
        inputs::warn_of_notes(path, file.notes());
        Ok(fit)
    }

    /// Takes a sample if it must, and says which rows are fitted.
    fn sample_and_describe(&self, fit: &mut FitRows, kernel: &Kernel, is_whole: bool) {
        let count = fit.rows.y.len();
        let is_matrix = kernel.submission.bundle.contract == Contract::Unverified;
        let limits = [
            self.max_fit_rows.map(|most| (most, "see --max-fit-rows")),
            is_matrix.then_some((UNVERIFIED_FIT_ROWS, "only the other contracts can fit more")),
        ];
        let limit = limits.into_iter().flatten().min().filter(|&(most, _)| most < count);
        let mut said = match limit {
            Some((most, _)) => format!("Fitting a sample of {most} of the {count} rows"),
            None if is_whole => format!("Fitting all {count} rows"),
            None => format!("Fitting the other {count} rows"),
        };
        fit.sample(limit.map_or(count, |(most, _)| most));
        match (&self.fit, kernel.custom().and_then(|custom| custom.rows())) {
            (None, Some(rows)) if is_whole => {
                let splits = Split::ALL.into_iter().filter(|split| self.splits().contains(split));
                let counts: Vec<_> = splits.map(|it| format!("{} {it}", rows.count(it))).collect();
                said += &format!(" ({})", counts.join(", "));
            }
            (path, _) => said.extend(path.iter().map(|path| format!(" of {}", path.display()))),
        }
        if let (Some(name), Some(last)) =
            (&fit.columns.time, fit.rows.times.iter().copied().reduce(f64::max))
        {
            let last = fit.encoding.time_format().map_or(last.to_string(), |_| time::written(last));
            said += &format!(", up to {name} {last}");
        }
        if fit.rows.y.len() > EXACT_ROWS {
            said += ", by a sparse approximation";
        }
        said.extend(limit.map(|(_, why)| format!("; {why}")));
        text::print_stderr(format_args!("{}.", text::escaped(said)));
    }

    /// Records a use of test rows, whether they were fitted or are shown beside their predictions.
    fn record_use(
        &self,
        kernel: &Kernel,
        fit: &FitRows,
        at: &mut CsvFile,
        common: &Common,
    ) -> Result<()> {
        let choices = ChoiceStore::in_store(&common.store_path()?);
        let (Some(protocol), Some(custom), Some(rows)) =
            (&kernel.protocol, kernel.custom(), kernel.custom().and_then(|custom| custom.rows()))
        else {
            return Ok(self
                .fit
                .iter()
                .try_for_each(|path| choices.record_prediction_from(path))?);
        };
        let fits_test = match self.fit {
            Some(_) => has_test_row(rows, &fit.rows),
            None => self.splits().contains(&Split::Test),
        };
        if fits_test || FitRows::like(rows, at).is_ok_and(|at| has_test_row(rows, &at.rows)) {
            choices.record_prediction(custom)?;
            if choices.of(protocol)?.is_none_or(|choice| choice.tested_at.is_none()) {
                let advice =
                    if fits_test { " `--splits train,validation` leaves them out." } else { "" };
                text::print_stderr(format_args!(
                    "This uses test rows before their test, which will say so.{advice}"
                ));
            }
        }
        Ok(())
    }
}

fn check_plot(plot: &Path, inputs: &[&Path]) -> Result<()> {
    if inputs.iter().any(|input| compute::is_same_file(plot, input))
        || !plot.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("svg"))
    {
        return Err(
            Error::invalid(plot, "the plot is SVG; name a new file that ends in .svg").into()
        );
    }
    let is_chart = |file: fs::File| {
        let start = io::read_to_string(io::Read::take(file, 160))?;
        let root = start.lines().next().unwrap_or_default();
        Ok(root.starts_with("<svg ")
            && root.ends_with(r#"font-family="sans-serif" font-size="13">"#))
    };
    if compute::would_lose(plot, is_chart) {
        let message =
            "is in the way, and is not an earlier plot; remove it, or name another --plot";
        return Err(Error::invalid(plot, message).into());
    }
    Ok(())
}

/// A misspelt group would otherwise pass for a new one.
fn warn_of_new_groups(fit: &FitRows, queries: &Queries) {
    let Some(column) = &fit.columns.group else {
        return;
    };
    let known: HashSet<_> = fit.rows.groups.iter().collect();
    let new: Vec<_> = queries.groups.iter().filter(|group| !known.contains(group)).collect();
    let which = match new.first() {
        _ if queries.groups.is_empty() => {
            format!("No row has a {}, so each counts as", quote(column))
        }
        Some(first) => format!("{} row(s), the first with {}, are", new.len(), quote(first)),
        None => return,
    };
    text::print_stderr(format_args!("{which} of a new group, which is predicted from the others."));
}
