//! A run's directory: `results/`, `run.json` and the two logs.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use parlatory_common::files::{AtomicFile, DEFAULT_MODE};
use parlatory_common::{Error, Result, Step, files};
use parlatory_record::{Record, Roles};

use crate::manifest::INVOCATION;
use crate::results::ResultFile;

pub const RESULTS: &str = "results";
pub const RECORD: &str = "run.json";
pub const EVALUATOR_LOG: &str = "evaluator.log";
/// Exists from before the verdict until `run.json` is written, so that `audit verify` can tell a
/// kill between the two from tampering.
pub const UNFINISHED: &str = ".unfinished";
pub const CANDIDATE_LOG: &str = "candidate.log";

pub struct RunDirectory(PathBuf);

impl RunDirectory {
    /// A new directory in the store, and its logs.
    pub fn private(path: &Path) -> Result<(Self, Roles<File>)> {
        files::make_directory(path).step_on("make", path)?;
        Self::open(path)
    }

    /// The directory that a user named. An earlier run's files are replaced, and nobody else's.
    pub fn named(path: &Path) -> Result<(Self, Roles<File>)> {
        let (directory, logs) = Self::open(path)?;
        // Its parent may be one that we can write in, and not read.
        _ = directory.0.parent().map(files::sync);
        Ok((directory, logs))
    }

    fn open(path: &Path) -> Result<(Self, Roles<File>)> {
        let holds = |name: &&str| path.join(name).symlink_metadata().is_ok();
        if holds(&INVOCATION) {
            let message = "holds a final attempt, which is never replaced; name another --out";
            return Err(Error::invalid(path, message));
        }
        let earlier_run = [EVALUATOR_LOG, CANDIDATE_LOG].iter().all(holds);
        let names = [RESULTS, RECORD, EVALUATOR_LOG, CANDIDATE_LOG];
        if let Some(name) = names.into_iter().find(holds).filter(|_| !earlier_run) {
            let message = "is in the way, and is not from an earlier run; name another --out";
            return Err(Error::invalid(&path.join(name), message));
        }
        let step = format_args!("write in {}", path.display());
        fs::create_dir_all(path).step(step)?;
        let directory = Self(path.canonicalize().step(step)?);
        let open = |name| File::options().create(true).append(true).open(path.join(name));
        let logs = Roles {
            evaluator: open(EVALUATOR_LOG).step(step)?,
            candidate: open(CANDIDATE_LOG).step(step)?,
        };
        if let Err(TryLockError::WouldBlock) = logs.evaluator.try_lock() {
            return Err(Error::invalid(path, "is in use by another run; name another --out"));
        }
        // First the record, so that it never describes another run's files.
        _ = fs::remove_file(path.join(RECORD));
        directory.discard_results();
        logs.evaluator.set_len(0).and(logs.candidate.set_len(0)).step(step)?;
        Ok((directory, logs))
    }

    /// Its canonical path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The files appear all at once, by a rename over the empty directory. The logs are synced too.
    pub fn write_results(&self, files: &[ResultFile]) -> Result<()> {
        let (partial, whole) = (self.0.join(".results.partial"), self.0.join(RESULTS));
        let write = || {
            for log in [EVALUATOR_LOG, CANDIDATE_LOG].map(|name| self.0.join(name)) {
                // A log that is gone or empty has nothing to lose.
                if log.metadata().is_ok_and(|it| it.len() > 0) {
                    files::sync(&log)?;
                }
            }
            fs::create_dir(&partial)?;
            for file in files {
                let path = partial.join(&file.path);
                path.parent().map_or(Ok(()), fs::create_dir_all)?;
                fs::write(path, &file.bytes)?;
            }
            files::rename(&partial, &whole)
        };
        _ = fs::remove_dir_all(&partial);
        write().inspect_err(|_| _ = fs::remove_dir_all(&partial)).step_on("write", &whole)
    }

    /// Leaves nothing of a run that never began.
    pub fn abandon(self) {
        _ = fs::remove_file(self.0.join(EVALUATOR_LOG));
        _ = fs::remove_file(self.0.join(CANDIDATE_LOG));
        _ = fs::remove_dir(self.0.join(RESULTS));
        _ = fs::remove_dir(&self.0);
    }

    pub fn mark_unfinished(&self) {
        _ = File::create_new(self.0.join(UNFINISHED));
    }

    pub fn discard_results(&self) {
        _ = fs::remove_dir_all(self.0.join(RESULTS));
        _ = fs::create_dir(self.0.join(RESULTS));
    }
}

pub fn write_record(directory: &Path, record: &Record) -> Result<()> {
    let path = directory.join(RECORD);
    let step = format_args!("write {}", path.display());
    let text = serde_json::to_string_pretty(record).step(step)? + "\n";
    AtomicFile::with_temporary_name(&path, DEFAULT_MODE, ".run.json.partial")
        .and_then(|file| file.with(text)?.commit())
        .step(step)?;
    _ = fs::remove_file(directory.join(UNFINISHED));
    Ok(())
}
