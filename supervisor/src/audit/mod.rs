//! `parlatory audit`

mod export;
mod lint;
mod page;
mod show;

use std::io::{self, Write};

use clap::Subcommand;
use parlatory_engine::Error;
use parlatory_engine::audit::{Audit, Stored};
use parlatory_engine::store::{Book, Store};

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::table::Table;
use crate::{report, text};

#[derive(Subcommand)]
pub enum Command {
    /// List the runs, oldest first
    List {
        /// List the runs of validation, test and the final plane, and not those of search
        #[arg(long)]
        sealed: bool,
    },
    /// Show a run's verdict, limits, faults and first calls
    Show {
        /// The start of a run's id, or `last`
        run: String,
    },
    /// Print a run's transcript, one JSON line a call
    Export {
        /// The start of a run's id, or `last`
        run: String,
    },
    /// Write a run, or the store's search runs, as one HTML file that works offline
    Report(page::Arguments),
    /// Look in a run's requests for what a candidate must not be sent
    Lint(lint::Arguments),
}

const NO_STORE: &str = "is not a store yet; the first run makes it, and --store names another";

pub fn main(command: &Command, common: &Common) -> Result {
    match command {
        Command::List { sealed } => {
            let path = common.store_path()?;
            if !path.is_dir() {
                text::tell(format_args!("{} {NO_STORE}", path.display()));
                return Ok(Status::Completed);
            }
            let book = if *sealed { Book::Sealed } else { Book::Search };
            list(&Audit::open(&store(common)?, &[book])?, common.json)?;
        }
        Command::Show { run } => show::print(&open_run(run, common)?, common.json)?,
        Command::Report(arguments) => return page::main(arguments, common),
        Command::Lint(arguments) => return lint::main(arguments, common),
        Command::Export { run } => {
            for call in open_run(run, common)?.calls() {
                export::print(call?)?;
            }
        }
    }
    Ok(Status::Completed)
}

/// The store, which must exist.
fn store(common: &Common) -> Result<Store> {
    let path = common.store_path()?;
    if !path.is_dir() {
        return Err(Error::invalid(&path, NO_STORE).into());
    }
    Ok(Store::open(&path)?)
}

/// The run that a RUN argument names.
fn open_run(name: &str, common: &Common) -> Result<Stored> {
    Ok(Audit::open(&store(common)?, &Book::ALL)?.find(name)?)
}

fn list(audit: &Audit, json: bool) -> Result<()> {
    if json {
        // A run has no record until it has ended.
        return audit.runs("", |run| match run.running {
            true => Ok(()),
            false => Ok(text::print_json(&run.record)?),
        });
    }
    let mut rows = Vec::new();
    audit.runs("", |run| {
        let record = &run.record;
        let count = |count: u64| match record.is_withheld() {
            true => "-".into(),
            false => count.to_string(),
        };
        rows.push(vec![
            report::short_id(record).into(),
            record.started_at.strftime("%F %T").to_string(),
            outcome(&run),
            report::score(record),
            count(record.rpc_calls),
            count(report::fault_count(record)),
            match &record.attempt {
                Some(_) if record.rolled_back => "not spent".into(),
                Some(attempt) => format!("attempt {}", attempt.number),
                None => record.mode.to_string(),
            },
            record.task.clone(),
            record.program.clone(),
        ]);
        Ok::<_, Failure>(())
    })?;
    if rows.is_empty() {
        return Ok(writeln!(io::stdout(), "No runs yet.")?);
    }
    let headings = [
        "run",
        "started (UTC)",
        "outcome",
        "score",
        "calls",
        "faults",
        "mode",
        "task",
        "program",
    ];
    Ok(Table::print(&headings, &rows)?)
}

fn outcome(run: &Stored) -> String {
    match run.running {
        true => "running".into(),
        false => run.record.outcome.to_string(),
    }
}
