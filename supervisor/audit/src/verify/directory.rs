//! Compares a run's directory with its verdict.

use std::collections::{BTreeMap, HashSet};
use std::io::ErrorKind;
use std::path::Path;

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Error, Problem, Result};
use parlatory_record::Record;
use parlatory_store::chain::{Payload, Verdict};
use parlatory_store::directory::{RECORD, RESULTS, UNFINISHED};
use parlatory_store::manifest::INVOCATION;
use parlatory_store::{ResultFile, logs, manifest, results};

use super::Caveat;
use crate::StoredRun;

const MAX_RECORD_BYTES: u64 = 256 << 20;

/// `reused` says whether a later run in the store was given the same directory.
pub fn check(run: &StoredRun, reused: impl FnOnce() -> Result<bool>) -> Result<Option<Caveat>> {
    let (Some(path), Some(verdict)) = (run.directory(), &run.verdict) else {
        return Ok(None);
    };
    let real = match path.canonicalize() {
        Err(error) if [ErrorKind::NotFound, ErrorKind::NotADirectory].contains(&error.kind()) => {
            return Ok(Some(Caveat::NoDirectory));
        }
        real => real.unwrap_or(path),
    };
    let compared = SafeDir::open(&real, &real).map_err(Error::from).and_then(|tree| {
        let mut names = [RECORD, RESULTS, INVOCATION].into_iter().chain(logs::NAMES);
        if names.all(|name| tree.lacks(name)) {
            Ok(Some(Caveat::NoDirectory))
        } else {
            compare(run, verdict, &tree)
        }
    });
    match compared {
        Err(Error::Invalid(_)) if replaced(run, &real) || reused()? => Ok(Some(Caveat::Replaced)),
        Err(Error::Invalid(mut invalid)) => Err(Error::Damaged(invalid.problems.swap_remove(0))),
        other => other,
    }
}

/// The record in `directory`, if it has one that can be read.
pub fn record_in(directory: &Path) -> Option<Record> {
    read_record(&SafeDir::open(directory, directory).ok()?).ok()
}

fn read_record(tree: &SafeDir) -> Result<Record, Problem> {
    let bytes = tree.file(RECORD)?.read(MAX_RECORD_BYTES)?;
    serde_json::from_slice(&bytes).map_err(|error| {
        let error = parlatory_common::excerpt(&error.to_string());
        tree.problem(RECORD, format!("is not a record: {error}"))
    })
}

/// Whether a later run, of whichever store, has been given the same `--out`.
fn replaced(run: &StoredRun, directory: &Path) -> bool {
    let ours = &run.record;
    // No run is given such a directory, whatever a record there says.
    if run.in_default_directory() || manifest::is_announced(directory, ours) {
        return false;
    }
    record_in(directory).is_some_and(|theirs| {
        theirs.run_id != ours.run_id
            && theirs.transcript_head != ours.transcript_head
            && theirs.started_at > ours.started_at
    })
}

fn compare(run: &StoredRun, verdict: &Verdict, tree: &SafeDir) -> Result<Option<Caveat>> {
    // Looked for first, since a supervisor that is still alive removes it last.
    let unfinished = verdict.recovered || !tree.lacks(UNFINISHED);
    let excused = |name| unfinished && tree.lacks(name);
    let files = run.results()?;
    // A killed supervisor may have left results that never got a verdict.
    if !verdict.recovered {
        compare_results(tree, &files)?;
    }
    for (name, log) in &verdict.logs {
        expect(tree, name, log)?;
    }
    if run.record.spent_attempt() {
        let (ending, text) = manifest::ending(&run.record, &files);
        let invocation = manifest::invocation(&run.record);
        for (name, text) in [(INVOCATION, invocation), (ending, text)] {
            if !excused(name) {
                expect(tree, name, &Payload::of(text.as_bytes()))?;
            }
        }
        let other = manifest::other_ending(ending);
        if !tree.lacks(other) {
            return Err(tree.problem(other, "is not from this run").into());
        }
    }
    if excused(RECORD) {
        return Ok(Some(Caveat::Unfinished));
    }
    let found = read_record(tree)?;
    // The supervisor could not write the store, and said so here.
    let gave_up = verdict.recovered && found.transcript_head.is_none() && found.metrics.is_none();
    if found == run.record || gave_up {
        Ok(None)
    } else {
        Err(tree.problem(RECORD, "is not the record in the chain").into())
    }
}

fn compare_results(tree: &SafeDir, files: &[ResultFile]) -> Result<(), Problem> {
    // Some ways of copying drop an empty directory.
    if files.is_empty() && tree.lacks(RESULTS) {
        return Ok(());
    }
    let path = |file: &ResultFile| format!("{RESULTS}/{}", file.path);
    let expected: BTreeMap<_, _> = files.iter().map(|file| (path(file), &file.bytes)).collect();
    for (path, bytes) in &expected {
        expect(tree, path, &Payload::of(bytes))?;
    }
    let listing = tree.list(RESULTS, &results::LIMITS)?;
    // Even an empty directory changes the upstream harness's digest of the results.
    let known: HashSet<_> = expected.keys().flat_map(|it| Path::new(it).ancestors()).collect();
    let extra = listing
        .items
        .iter()
        .find(|item| !known.contains(Path::new(&item.path)))
        .map(|item| tree.problem(&item.path, "is not among the run's results"));
    extra.or(listing.refused.into_iter().next()).map_or(Ok(()), Err)
}

fn expect(tree: &SafeDir, path: &str, expected: &Payload) -> Result<(), Problem> {
    if tree.lacks(path) {
        return Err(tree.problem(path, "is missing"));
    }
    let file = tree.file(path)?;
    if file.size == expected.bytes && expected.matches(&file.read(logs::MAX_BYTES)?) {
        Ok(())
    } else {
        Err(tree.problem(path, "has changed since the run"))
    }
}
