//! The commands that carry and keep the record: `key`, `pack`, `merge` and `prune`.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use jiff::{Span, SpanRelativeTo, Timestamp};
use parlatory_engine::audit::{self, Audit, Merged, Merger, Stored};
use parlatory_engine::store::key::Keys;
use parlatory_engine::store::{Book, Store};
use parlatory_engine::{Error, attempt};
use serde_json::json;

use super::verify::count;
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::{progress, report, text};

fn keys(common: &Common) -> Result<Keys> {
    let named = common.policy()?.signing_key;
    Ok(Store::create(&common.store_path()?)?.keys(named.as_deref())?)
}

pub fn key(common: &Common) -> Result<()> {
    let key = keys(common)?.runs.public().to_string();
    Ok(match common.json {
        true => text::print_json(&json!({"public_key": key})),
        false => writeln!(io::stdout(), "{key}"),
    }?)
}

pub fn pack(name: &str, out: Option<&Path>, common: &Common) -> Result {
    let run = super::open_run(name, common)?;
    let file = PathBuf::from(format!("{}.pack", report::short_id(&run.record)));
    let path = match out {
        Some(directory) if directory.is_dir() => directory.join(file),
        Some(path) => path.to_owned(),
        None => file,
    };
    super::directory_for(&path)?;
    let runs = match run.pack(&keys(common)?, &path) {
        Err(damage @ Error::Damaged(_)) => {
            text::tell(format_args!(
                "error: what does not verify is not packed: {damage}"
            ));
            return Ok(Status::Failed);
        }
        runs => runs?,
    };
    let path = path.display().to_string();
    let whose = match run.book {
        Book::Sealed => "the final plane's evaluator code, requests and results",
        Book::Search => "the evaluator's code, and its requests and log",
    };
    text::tell(format_args!(
        "warning: {path} holds sealed inputs: {whose}. Give it to an auditor, and never to \
         whoever or whatever writes candidates"
    ));
    let id = &run.record.run_id;
    match common.json {
        true => text::print_json(&json!({"pack": path, "run_id": id, "runs": runs}))?,
        false => {
            let others = match runs as u64 - 1 {
                0 => String::new(),
                others => format!(" and {}", count(others, "other attempt")),
            };
            writeln!(
                io::stdout(),
                "Wrote {}, with run {id}{others}.",
                text::plain(path)
            )?;
        }
    }
    Ok(Status::Completed)
}

pub fn merge(sources: &[PathBuf], common: &Common) -> Result {
    let store = Store::create(&common.store_path()?)?;
    let (mut merger, mut status) = (Merger::new(store.clone())?, Status::Completed);
    // Printed last, so that a reader that has gone cannot end the merge early.
    let mut done = Vec::new();
    for source in progress::bar("merging", sources.len(), common).wrap_iter(sources.iter()) {
        match merger.merge(source) {
            Ok(merged) => done.push((source, merged)),
            Err(error) => status = status.max(Failure::from(error).report()),
        }
    }
    for (source, merged) in done {
        if !merged.problems.is_empty() {
            status = status.max(Status::Failed);
        }
        _ = print_merged(source, &merged, common.json);
    }
    for attempts in rivals(attempt::list(&Audit::open(&store, &[Book::Sealed])?)?) {
        _ = print_rivals(&attempts, common.json);
    }
    Ok(status)
}

fn print_merged(source: &Path, merged: &Merged, json: bool) -> io::Result<()> {
    let problems = merged.problems.iter().map(|(run, problem)| match run {
        Some(id) => format!("run {id} was left out: {problem}"),
        None => problem.to_string(),
    });
    let (source, problems) = (source.display().to_string(), Vec::from_iter(problems));
    for problem in &problems {
        text::tell(format_args!("error: {problem}"));
    }
    if json {
        return text::print_json(&json!({
            "source": source,
            "added": merged.added,
            "present": merged.present,
            "running": merged.running,
            "problems": problems,
        }));
    }
    let (source, added) = (text::plain(source), count(merged.added, "run"));
    let mut line = format!("{source}: {added} added, {} already here", merged.present);
    if merged.running > 0 {
        line += &format!(", {} still running; merge again later", merged.running);
    }
    writeln!(io::stdout(), "{line}")
}

/// The groups of two or more attempts on the same data.
fn rivals(attempts: Vec<Stored>) -> Vec<Vec<Stored>> {
    let mut groups = Vec::<Vec<Stored>>::new();
    for run in attempts {
        let shares = |other: &Stored| other.record.shares_data_with(&run.record);
        match groups.iter_mut().find(|group| group.iter().any(shares)) {
            Some(group) => group.push(run),
            None => groups.push(vec![run]),
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

fn print_rivals(attempts: &[Stored], json: bool) -> io::Result<()> {
    if json {
        let ids = Vec::from_iter(attempts.iter().map(|run| &run.record.run_id));
        return text::print_json(&json!({"attempts_on_the_same_data": ids}));
    }
    let mut out = io::stdout();
    let count = attempts.len();
    writeln!(
        out,
        "warning: {count} final attempts on the same data; the earliest is the first attempt"
    )?;
    for Stored { record, .. } in attempts {
        let (id, started) = (&record.run_id, record.started_at.strftime("%F %T UTC"));
        let number = record.attempt.as_ref().map_or(0, |attempt| attempt.number);
        let task = text::plain(&record.task);
        writeln!(
            out,
            "  {id}  {started}  attempt {number} in its own store  {task}"
        )?;
    }
    Ok(())
}

pub fn prune(cutoff: Timestamp, dry_run: bool, common: &Common) -> Result<()> {
    let pruned = audit::prune(&super::store(common)?, cutoff, dry_run)?;
    if common.json {
        return Ok(text::print_json(&pruned)?);
    }
    let (verb, noun) = match dry_run {
        true => ("Would prune", "would free"),
        false => ("Pruned", "freed"),
    };
    let (runs, size) = (
        count(pruned.runs, "search run"),
        report::mib(pruned.payload_bytes),
    );
    let cutoff = cutoff.strftime("%F %T UTC");
    Ok(writeln!(
        io::stdout(),
        "{verb} {runs} from before {cutoff}, which {noun} {size}."
    )?)
}

/// The moment that lies `age` in the past.
pub fn cutoff(age: &str) -> std::result::Result<Timestamp, &'static str> {
    let span = match age.trim().parse::<u32>() {
        Ok(days) => Span::new().try_days(days),
        Err(_) => age.trim().parse(),
    };
    (span
        .and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()))
        .ok())
    .filter(|age| !age.is_negative())
    .and_then(|age| Timestamp::now().checked_sub(age).ok())
    .ok_or("give an age in hours, days or weeks, such as 12h, 30d or 8w")
}
