//! `parlatory audit merge`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use parlatory_audit::{MergeSummary, Merger, RunReader, StoredRun};
use parlatory_store::Partition;
use parlatory_store::key::PublicKey;
use serde_json::json;

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::progress;
use crate::text::{self, count};

pub fn main(sources: &[PathBuf], keys: &[PublicKey], common: &Common) -> Result {
    let store = common.store()?;
    let signers = common.signers()?.with(keys);
    let mut merger = Merger::new(store.clone(), signers)?;
    let mut status = Status::Completed;
    // Printed last, so that a closed pipe cannot end the merge early.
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
    for attempts in group_by_shared_data(RunReader::open(&store, &[Partition::Sealed])?.attempts()?)
    {
        _ = print_duplicate_attempts(&attempts, common.json);
    }
    Ok(status)
}

fn print_merged(source: &Path, merged: &MergeSummary, json: bool) -> io::Result<()> {
    let problems = merged.problems.iter().map(|(run, problem)| match run {
        Some(id) => format!("run {id} was left out: {problem}"),
        None => problem.to_string(),
    });
    let source = source.display().to_string();
    let problems: Vec<_> = problems.collect();
    for problem in &problems {
        text::print_stderr(format_args!("error: {problem}"));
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

    let added = count(merged.added, "run");
    let mut line = format!("{source}: {added} added, {} already here", merged.present);
    if merged.running > 0 {
        line += &format!(", {} still running; merge again later", merged.running);
    }
    text::print_line(line)
}

/// The groups of two or more attempts on the same data.
fn group_by_shared_data(attempts: Vec<StoredRun>) -> Vec<Vec<StoredRun>> {
    let mut groups = Vec::<Vec<StoredRun>>::new();
    for run in attempts {
        let shares = |other: &StoredRun| other.shares_data_with(&run);
        match groups.iter_mut().find(|group| group.iter().any(shares)) {
            Some(group) => group.push(run),
            None => groups.push(vec![run]),
        }
    }
    groups.retain(|group| group.len() > 1);
    groups
}

fn print_duplicate_attempts(attempts: &[StoredRun], json: bool) -> io::Result<()> {
    if json {
        let ids: Vec<_> = attempts.iter().map(|run| &run.record.run_id).collect();
        return text::print_json(&json!({"attempts_on_the_same_data": ids}));
    }
    let mut out = io::stdout();
    let count = attempts.len();
    writeln!(
        out,
        "warning: {count} final attempts on the same data; the earliest is the first attempt"
    )?;
    for StoredRun { record, .. } in attempts {
        let id = &record.run_id;
        let started = record.started_at.strftime("%F %T UTC");
        let number = record.attempt.as_ref().map_or(0, |attempt| attempt.number);
        let task = text::escaped(&record.task);
        writeln!(out, "  {id}  {started}  attempt {number} in its own store  {task}")?;
    }
    Ok(())
}
