//! `parlatory audit`

mod attest;
mod export;
mod key;
mod lint;
mod merge;
mod output;
mod pack;
mod page;
mod prune;
mod replay;
mod show;
mod verify;

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Subcommand;
use parlatory_audit::{Pack, RunReader, Secrets, StoredRun};
use parlatory_common::Error;
use parlatory_store::key::PublicKey;
use parlatory_store::{Partition, Store};

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::table::Table;
use crate::{report, text};

#[derive(Subcommand)]
pub enum Command {
    /// List the runs, oldest first
    #[command(after_help = "Example: parlatory audit list")]
    List {
        /// List the runs of validation, test and the final plane, and not those of search
        #[arg(long)]
        sealed: bool,
    },
    /// Show a run's verdict, limits, faults and first calls
    #[command(after_help = "Example: parlatory audit show last")]
    Show {
        /// The start of a run's id, `last`, or a pack
        run: String,
    },
    /// Print a run's transcript, one JSON line a call
    #[command(after_help = "Example: parlatory audit export last > calls.jsonl")]
    Export {
        /// The start of a run's id, `last`, or a pack
        run: String,
    },
    /// Write a run, or the store's search runs, as one HTML file that works offline
    #[command(after_help = "Example: parlatory audit report last --out run.html")]
    Report(page::Arguments),
    /// Check a run's requests for leaks, such as labels, paths and private values
    #[command(
        after_help = "Example: parlatory audit lint last --private my-task/resources/search/answers.csv"
    )]
    Lint(lint::Arguments),
    /// Rerun the stored program on the recorded requests, or the evaluator on the recorded replies
    #[command(after_help = "Examples:
  parlatory audit replay last
  parlatory audit replay run.pack --evaluator --task my-task")]
    Replay(replay::Arguments),
    /// Check that a run, a pack or the whole store has not changed since it was written
    #[command(after_help = "Examples:
  parlatory audit verify
  parlatory audit verify run.pack --key public-key.txt")]
    Verify(verify::Arguments),
    /// Print the public key that signs runs
    #[command(after_help = "Example: parlatory audit key > public-key.txt")]
    Key {
        /// Print it as PEM, for cosign and openssl
        #[arg(long)]
        pem: bool,
    },
    /// Accept the runs that a key has signed, in `verify` and `merge`
    #[command(after_help = "Example: parlatory audit trust public-key.txt")]
    Trust {
        /// What `audit key` printed, or a file that holds it
        #[arg(value_parser = key::public)]
        key: PublicKey,
    },
    /// Write a run's score as a signed in-toto statement, which cosign and openssl can check
    #[command(after_help = "Example: parlatory audit attest last --out score.json")]
    Attest {
        /// The start of a run's id, `last`, or a pack
        run: String,
        /// The file to write
        #[arg(long, short, value_name = "FILE")]
        out: PathBuf,
    },
    /// Write a run and all that an auditor needs into one file
    #[command(after_help = "Example: parlatory audit pack last --out run.pack")]
    Pack {
        /// The start of a run's id, `last`, or a pack
        run: String,
        /// The file to write [default: the start of the run's id, and .pack]
        #[arg(long, short, value_name = "FILE")]
        out: Option<PathBuf>,
        /// Write it even if the run seems to hold an API key or a private key
        #[arg(long)]
        allow_keys: bool,
    },
    /// Copy the runs of other stores, or of packs, into this store
    #[command(
        after_help = "Example: parlatory audit merge other-store run.pack --key public-key.txt"
    )]
    Merge {
        /// A store's directory, or a pack
        #[arg(required = true, value_name = "STORE")]
        sources: Vec<PathBuf>,
        /// Accept this signer too: what `audit key` printed, or a file that holds it. May be repeated
        #[arg(long = "key", value_name = "PUBLIC", value_parser = key::public)]
        keys: Vec<PublicKey>,
    },
    /// Drop the requests and replies of old search runs, and keep their chains
    #[command(after_help = "Example: parlatory audit prune --older-than 7d --dry-run")]
    Prune {
        /// Such as 12h, 30d or 8w. A bare number is days
        #[arg(long, value_name = "AGE", default_value = "30d", value_parser = prune::cutoff)]
        older_than: jiff::Timestamp,
        /// Say what would be dropped, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
}

const NO_STORE: &str = "is not a store yet; the first run makes it, and --store names another";

pub fn main(command: &Command, common: &Common) -> Result {
    match command {
        Command::List { sealed } => {
            let path = common.store_path()?;
            if !path.is_dir() {
                text::print_stderr(format_args!("{} {NO_STORE}", path.display()));
                return Ok(Status::Completed);
            }
            let partition = if *sealed { Partition::Sealed } else { Partition::Search };
            list(&RunReader::open(&store(common)?, &[partition])?, common)?;
        }
        Command::Report(arguments) => return page::main(arguments, common),
        Command::Lint(arguments) => return lint::main(arguments, common),
        Command::Replay(arguments) => return replay::main(arguments, common),
        Command::Show { run } => {
            show::print(&open_run(run, common)?, run, &common.signers()?, common.json)?
        }
        Command::Export { run } => {
            for call in open_run(run, common)?.calls() {
                export::print(call?)?;
            }
        }
        Command::Verify(arguments) => return verify::main(arguments, common),
        Command::Key { pem } => key::print(*pem, common)?,
        Command::Trust { key } => key::trust(*key, common)?,
        Command::Attest { run, out } => return attest::main(run, out, common),
        Command::Pack { run, out, allow_keys } => {
            let secrets = if *allow_keys { Secrets::Allow } else { Secrets::Refuse };
            return pack::main(run, out.as_deref(), secrets, common);
        }
        Command::Merge { sources, keys } => return merge::main(sources, keys, common),
        Command::Prune { older_than, dry_run } => prune::main(*older_than, *dry_run, common)?,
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

/// The pack that a RUN argument names, if it is a path and not an id.
fn pack_path(name: &str) -> Option<&Path> {
    let path = Path::new(name);
    // A run's default directory has its id for a name.
    let is_there = path.is_file() || path.exists() && !name.chars().all(|c| c.is_ascii_hexdigit());
    (name != "last" && (name.contains(['/', '.']) || is_there)).then_some(path)
}

/// The run that a RUN argument names.
fn open_run(name: &str, common: &Common) -> Result<StoredRun> {
    Ok(match pack_path(name) {
        Some(path) => Pack::open(path)?.run()?,
        None => RunReader::open(&store(common)?, &Partition::ALL)?.find(name)?,
    })
}

fn list(reader: &RunReader, common: &Common) -> Result<()> {
    if common.json {
        let signers = common.signers()?;
        // A run has no record until it has ended.
        return reader.runs("", |run| {
            if run.running {
                Ok(())
            } else if run.record.attempt.is_none() {
                Ok(text::print_json(&run.record)?)
            } else {
                let status = run.trust_status(&signers)?;
                Ok(text::print_json(&status.shown(&run.record))?)
            }
        });
    }
    let mut rows = Vec::new();
    reader.runs("", |run| {
        let record = &run.record;
        let count = |count: u64| {
            if record.is_withheld() { "-".into() } else { count.to_string() }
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
                None if !record.separated => "one jail".into(),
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
    let headings =
        ["run", "started (UTC)", "outcome", "score", "calls", "faults", "mode", "task", "program"];
    Ok(Table::print(&headings, &rows)?)
}

fn outcome(run: &StoredRun) -> String {
    if run.running { "running".into() } else { run.record.outcome.to_string() }
}
