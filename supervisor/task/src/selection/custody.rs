//! What a store knows of one task's final data: the frozen program, and its attempts.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::PathBuf;

use jiff::Timestamp;
use parlatory_audit::{RunReader, StoredRun};
use parlatory_common::files::{private_directory, private_file};
use parlatory_common::{Error, Result, Step, files};
use parlatory_record::Fingerprint;
use parlatory_store::{Partition, Store};
use serde::{Deserialize, Serialize};

pub(super) const SCHEMA_VERSION: u32 = 1;

/// A choice of program. These names are a stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Frozen {
    pub schema_version: u32,
    /// Its path, as it was given.
    pub program: String,
    pub program_digest: String,
    /// The id of its best correct production run in search.
    pub search_run: Option<String>,
    pub frozen_at: Timestamp,
    /// Of the final plane, as it then was.
    pub fingerprint: Fingerprint,
}

/// The right to freeze a program for these data, and to spend an attempt on them.
pub struct Custody<'a> {
    store: Store,
    fingerprint: &'a Fingerprint,
    _lock: File,
}

impl<'a> Custody<'a> {
    /// If another command has it, `busy` is called, and waits for it by returning `Ok`.
    pub fn take(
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

    /// The spent attempts by this very evaluator on these very data, oldest first.
    pub fn own_attempts(&self) -> Result<Vec<StoredRun>> {
        let mut attempts = RunReader::open(&self.store, &[Partition::Sealed])?.attempts()?;
        attempts
            .retain(|run| (run.record.fingerprint.iter()).any(|it| it.matches(self.fingerprint)));
        Ok(attempts)
    }

    pub fn freeze(&self, frozen: &Frozen) -> Result<()> {
        let mut choices = choices(&self.store, self.fingerprint)?;
        choices.retain(|earlier| earlier.fingerprint != frozen.fingerprint);
        choices.push(frozen.clone());
        let path = choices_path(&self.store, self.fingerprint);
        let write = || -> io::Result<()> {
            let partial = path.with_extension("partial");
            let mut file = File::create(&partial)?;
            writeln!(file, "{}", serde_json::to_string_pretty(&choices)?)?;
            files::rename(&partial, &path)
        };
        write().step(format_args!("write {}", path.display()))
    }
}

impl Frozen {
    /// The newest choice for this task. It outlives a change of the evaluator, but not of the data.
    pub(crate) fn find(store: &Store, ours: &Fingerprint) -> Result<Option<Self>> {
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
fn choices(store: &Store, fingerprint: &Fingerprint) -> Result<Vec<Frozen>> {
    let path = choices_path(store, fingerprint);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        read => read.step(format_args!("read {}", path.display()))?,
    };
    let known = |all: &Vec<Frozen>| all.iter().all(|it| it.schema_version == SCHEMA_VERSION);
    (serde_json::from_slice(&bytes).ok().filter(known)).ok_or_else(|| {
        let message = "is damaged, or is from a newer parlatory; remove it, and freeze again";
        Error::invalid(&path, message)
    })
}
