//! The store's record of which program is frozen for a task's final data, and the lock on it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::PathBuf;

use jiff::Timestamp;
use parlatory_audit::StoredRun;
use parlatory_common::files::{AtomicFile, DEFAULT_MODE, private_directory, private_file};
use parlatory_common::{Error, Result, Step};
use parlatory_held_out::{HeldOutKind, earlier_runs};
use parlatory_record::{Fingerprint, Record};
use parlatory_store::Store;
use serde::{Deserialize, Serialize};

use crate::ranking::Ranking;

const SCHEMA_VERSION: u32 = 1;

/// A choice of program. These names are a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FrozenProgram {
    pub schema_version: u32,
    /// Its path, as it was given.
    pub program: String,
    pub program_digest: String,
    /// The id of its best correct production run in search.
    pub search_run: Option<String>,
    pub frozen_at: Timestamp,
    /// The final plane's, at that time.
    pub fingerprint: Fingerprint,
}

/// Held while a program is frozen for these data, or an attempt is spent on them.
pub(super) struct FinalDataLock<'a> {
    store: Store,
    fingerprint: &'a Fingerprint,
    _lock: File,
}

impl<'a> FinalDataLock<'a> {
    /// If another command holds it, `busy` is called. It returns `Ok` to wait, or an error to give up.
    pub fn acquire(
        store: &Store,
        fingerprint: &'a Fingerprint,
        busy: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let path = choices_path(store, fingerprint).with_extension("lock");
        let step = format_args!("lock {}", path.display());
        let made = path.parent().map_or(Ok(()), private_directory);
        let lock = made.and_then(|()| private_file(&path)).step(step)?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => busy().and_then(|()| lock.lock().step(step))?,
            taken => taken.step(step)?,
        }
        Ok(Self {
            // Opened again, since the last holder may have been killed with its run open.
            store: Store::open(store.dir())?,
            fingerprint,
            _lock: lock,
        })
    }

    /// The spent attempts with exactly this evaluator and these data, oldest first.
    pub fn own_attempts(&self) -> Result<Vec<StoredRun>> {
        let mut attempts = earlier_runs(&self.store, HeldOutKind::FinalPlane)?;
        attempts.retain(|run| {
            let theirs = run.record.fingerprint.as_ref();
            run.record.spent_attempt() && theirs.is_some_and(|it| it.matches(self.fingerprint))
        });
        attempts.sort_by_key(|run| run.record.started_at);
        Ok(attempts)
    }

    pub fn freeze(&self, frozen: &FrozenProgram) -> Result<()> {
        let mut choices = choices(&self.store, self.fingerprint)?;
        choices.retain(|earlier| earlier.fingerprint != frozen.fingerprint);
        choices.push(frozen.clone());
        let path = choices_path(&self.store, self.fingerprint);
        let json = serde_json::to_string_pretty(&choices).expect("its keys are strings") + "\n";
        // The lock makes this the only writer of that name.
        let partial = path.with_extension("partial");
        let partial = partial.file_name().unwrap_or_default().to_string_lossy();
        AtomicFile::with_temporary_name(&path, DEFAULT_MODE, &partial)
            .and_then(|file| file.with(json)?.commit())
            .step_on("write", &path)
    }
}

impl FrozenProgram {
    pub(super) fn new(
        program: String,
        digest: String,
        ranking: &Ranking,
        fingerprint: &Fingerprint,
    ) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            search_run: ranking.correct_run(&digest).map(str::to_owned),
            program,
            program_digest: digest,
            frozen_at: Timestamp::now(),
            fingerprint: fingerprint.clone(),
        }
    }

    /// The choice that an attempt was spent on.
    pub(super) fn spent_on(record: &Record) -> Option<Self> {
        let attempt = record.attempt.as_ref()?;
        Some(Self {
            schema_version: SCHEMA_VERSION,
            program: record.program.clone(),
            program_digest: record.digests.program.clone(),
            search_run: attempt.search_run.clone(),
            frozen_at: attempt.frozen_at,
            fingerprint: record.fingerprint.clone()?,
        })
    }

    /// The warning for a program that cannot give a publishable result.
    pub fn warning(&self) -> Option<String> {
        self.search_run.is_none().then(|| {
            format!(
                "warning: {} has no correct production run in search, so a final result would \
                 not be eligible for publication; run it first, or merge the store that did",
                self.program
            )
        })
    }

    /// The newest choice for this task. It outlives a change of the evaluator, but not of the data.
    pub(super) fn find(store: &Store, ours: &Fingerprint) -> Result<Option<Self>> {
        let mut choices = choices(store, ours)?;
        choices.retain(|choice| choice.fingerprint.shares_task_with(ours));
        // Two variants of a task may share a statement, and each still have its own choice.
        Ok(choices.into_iter().max_by_key(|choice| {
            let theirs = &choice.fingerprint;
            theirs.directory == ours.directory || theirs.evaluator == ours.evaluator
        }))
    }
}

fn choices_path(store: &Store, fingerprint: &Fingerprint) -> PathBuf {
    let name = format!("{}.json", fingerprint.data.replace(':', "-"));
    store.dir().join("frozen").join(name)
}

/// Every task's choice for these data, oldest first.
fn choices(store: &Store, fingerprint: &Fingerprint) -> Result<Vec<FrozenProgram>> {
    let path = choices_path(store, fingerprint);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.step_on("read", &path)?,
    };
    let known = |all: &Vec<FrozenProgram>| all.iter().all(|it| it.schema_version == SCHEMA_VERSION);
    serde_json::from_slice(&bytes).ok().filter(known).ok_or_else(|| {
        let message = "is damaged, or is from a newer parlatory; remove it, and freeze again";
        Error::invalid(&path, message)
    })
}
