//! What a run leaves in its directory and its chain, and what a final smoke run must not leave.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use parlatory_common::files::AtomicFile;
use parlatory_common::{Error, Result, Step};
use parlatory_record::{Blame, Record, Roles, Usage};
use parlatory_store::directory::{
    CANDIDATE_LOG, EVALUATOR_LOG, RESULTS, RunDirectory, write_record,
};
use parlatory_store::manifest::INVOCATION;
use parlatory_store::{ChainWriter, ResultFile, manifest, results};

use crate::log::Log;

const WITHHELD: &str = "a smoke run on the final plane keeps no details";
const TRACEBACK: &str = "Traceback (most recent call last):";

/// Writes the results, the verdict and `run.json`, in that order, so that each implies those before
/// it. Returns the results that were kept, and what the host failed to do.
pub fn write(
    record: &mut Record,
    results: Result<Vec<ResultFile>>,
    writer: Option<ChainWriter>,
    directory: &RunDirectory,
    with_record: bool,
) -> (Vec<ResultFile>, Option<Error>) {
    let written = results.and_then(|files| directory.write_results(&files).map(|()| files));
    let (mut results, host_error) = note_results(record, written);
    record.assess();
    if let Some(writer) = writer {
        directory.mark_unfinished();
        *record = writer.finish(record.clone(), &results, &[]);
    }
    if record.digests.results.is_none() {
        results.clear();
        directory.discard_results();
    }
    let mut kept = seal(directory.path(), record, &results);
    if kept.is_ok() && with_record {
        kept = write_record(directory.path(), record);
    }
    (results, host_error.or(kept.err()))
}

/// The same for a run without a directory, whose chain keeps its logs too.
pub fn write_compact(
    record: &mut Record,
    results: Result<Vec<ResultFile>>,
    writer: Option<ChainWriter>,
    logs: &Roles<Log>,
) -> (Vec<ResultFile>, Option<Error>) {
    let (mut results, host_error) = note_results(record, results);
    if let Some(writer) = writer {
        let logs = [(EVALUATOR_LOG, &logs.evaluator), (CANDIDATE_LOG, &logs.candidate)];
        let logs = logs.map(|(name, log)| ResultFile { path: name.into(), bytes: log.written() });
        *record = writer.finish(record.clone(), &results, &logs);
    }
    if record.digests.results.is_none() {
        results.clear();
    }
    (results, host_error)
}

/// Puts the results' digest into the record, or the host's failure if there are none to keep.
fn note_results(
    record: &mut Record,
    results: Result<Vec<ResultFile>>,
) -> (Vec<ResultFile>, Option<Error>) {
    let (results, host_error) = match results {
        Ok(files) => (files, None),
        Err(error) => {
            record.fail_for_host(&error);
            (Vec::new(), Some(error))
        }
    };
    record.digests.results = (!results.is_empty()).then(|| results::digest(&results));
    (results, host_error)
}

/// Says in the run's directory that its attempt, if it is one, is spent.
pub fn announce(directory: &Path, record: &Record) -> Result<()> {
    match record.attempt {
        Some(_) => write_read_only(directory, INVOCATION, &manifest::invocation(record)),
        None => Ok(()),
    }
}

/// Makes an attempt's results read-only, and says how it ended.
pub fn seal(directory: &Path, record: &Record, results: &[ResultFile]) -> Result<()> {
    if record.rolled_back {
        _ = fs::remove_file(directory.join(INVOCATION));
    }
    if !record.spent_attempt() {
        return Ok(());
    }
    if !results.is_empty() {
        let top = directory.join(RESULTS);
        let close = |path: &Path, mode| {
            let file = File::open(path)?;
            file.set_permissions(Permissions::from_mode(mode)).and_then(|()| file.sync_all())
        };
        results
            .iter()
            .try_for_each(|file| close(&top.join(&file.path), 0o444))
            .and_then(|()| close(&top, 0o555))
            .step(format_args!("seal {}", top.display()))?;
    }
    let (name, text) = manifest::ending(record, results);
    _ = fs::remove_file(directory.join(manifest::other_ending(name)));
    write_read_only(directory, name, &text)
}

/// Takes out of a final smoke run all that a candidate could use to tell of the data. Even a count,
/// a size or the digest of a score would do. Returns the evaluator's error, if it had one.
pub fn withhold(
    record: &mut Record,
    results: &mut Result<Vec<ResultFile>>,
    last_output: &str,
) -> Option<String> {
    if !record.is_withheld() {
        return None;
    }
    results.iter_mut().for_each(Vec::clear);
    (record.metrics, record.correct) = (None, None);
    (record.rpc_calls, record.unlisted_exceptions) = (0, 0);
    record.resets.clear();
    record.faults.clear();
    record.usage = Usage::default();

    let blame = record.blame.filter(|&blame| blame != Blame::Host)?;
    let reason = record.reason.replace(WITHHELD.into()).filter(|_| blame == Blame::Evaluator);
    // The rest of what it printed may be scores.
    let traceback = last_output.rfind(TRACEBACK).map(|start| last_output[start..].to_owned());
    reason.into_iter().chain(traceback).reduce(|reason, traceback| reason + "\n" + &traceback)
}

/// Writes a read-only file whole, and so that it survives a power cut.
fn write_read_only(directory: &Path, name: &str, text: &str) -> Result<()> {
    let path = directory.join(name);
    let write = || -> io::Result<()> {
        let file = AtomicFile::with_temporary_name(&path, 0o444, ".partial")?.with(text)?;
        // Whatever the umask is.
        file.as_file().set_permissions(Permissions::from_mode(0o444))?;
        file.commit()
    };
    write().step(format_args!("write {}", path.display()))
}
