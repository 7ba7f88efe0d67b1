//! What the final plane adds to a run: an attempt's files, and a smoke run's silence.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::audit::Stored;
use crate::error::{Result, Step};
use crate::record::{Blame, Record, Usage};
use crate::store::directory::{RECORD, RESULTS, write_record};
use crate::store::durable;
use crate::store::manifest::{self, INVOCATION, is_announced};
use crate::task::results::ResultFile;

const WITHHELD: &str = "a smoke run on the final plane keeps no details";
const TRACEBACK: &str = "Traceback (most recent call last):";

/// Says in the run's directory that its attempt, if it is one, is spent.
pub fn announce(directory: &Path, record: &Record) -> Result<()> {
    match record.attempt {
        Some(_) => write(directory, INVOCATION, &manifest::invocation(record)),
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
            (file.set_permissions(Permissions::from_mode(mode))).and_then(|()| file.sync_all())
        };
        (results.iter())
            .try_for_each(|file| close(&top.join(&file.path), 0o444))
            .and_then(|()| close(&top, 0o555))
            .step(format_args!("seal {}", top.display()))?;
    }
    let (name, text) = manifest::ending(record, results);
    _ = fs::remove_file(directory.join(manifest::other_ending(name)));
    write(directory, name, &text)
}

/// Writes what a supervisor that was killed did not get to, if the directory is this attempt's.
pub fn complete(run: &Stored) -> Result<()> {
    let record = &run.record;
    let is_unfinished =
        |directory: &PathBuf| !directory.join(RECORD).exists() && is_announced(directory, record);
    let Some(directory) = run.directory().filter(is_unfinished) else {
        return Ok(());
    };
    seal(&directory, record, &run.results()?)?;
    write_record(&directory, record)
}

/// Takes out of a final smoke run all that a candidate could use to tell of the data. Even a count,
/// a size or the digest of a score would do. Returns the evaluator's error, if it had one.
pub fn withhold(
    record: &mut Record,
    results: &mut Result<Vec<ResultFile>>,
    last_words: &str,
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
    let reason = (record.reason.replace(WITHHELD.into())).filter(|_| blame == Blame::Evaluator);
    // The rest of what it printed may be scores.
    let traceback = (last_words.rfind(TRACEBACK)).map(|start| last_words[start..].to_owned());
    (reason.into_iter().chain(traceback)).reduce(|reason, traceback| reason + "\n" + &traceback)
}

/// Writes a read-only file whole, and so that it survives a power cut.
fn write(directory: &Path, name: &str, text: &str) -> Result<()> {
    let (partial, whole) = (directory.join(".partial"), directory.join(name));
    let steps = || -> io::Result<()> {
        _ = fs::remove_file(&partial);
        let mut file = File::create_new(&partial)?;
        file.write_all(text.as_bytes())?;
        file.set_permissions(Permissions::from_mode(0o444))?;
        durable::rename(&partial, &whole)
    };
    steps()
        .inspect_err(|_| _ = fs::remove_file(&partial))
        .step(format_args!("write {}", whole.display()))
}
