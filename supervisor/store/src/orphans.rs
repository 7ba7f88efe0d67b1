//! Removes the directories of runs whose supervisor was killed before the store had their header.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use parlatory_common::Result;

use crate::directory::{EVALUATOR_LOG, RECORD};
use crate::manifest::INVOCATION;
use crate::{ARRAYS, Database, Partition, Store, ledger};

/// Ignores errors, since a later command tries again.
pub fn remove(store: &Store) {
    // A Slurm job writes in its run's directory long before the run is merged.
    let has_jobs = fs::read_dir(store.dir.join(ARRAYS)).is_ok_and(|mut all| all.next().is_some());
    for partition in Partition::ALL {
        if partition == Partition::Sealed || !has_jobs {
            _ = remove_in(store, partition);
        }
    }
}

fn remove_in(store: &Store, partition: Partition) -> Result<()> {
    let entries = fs::read_dir(store.run_directory(partition, ""));
    for entry in entries.into_iter().flatten().flatten() {
        let id = entry.file_name().to_string_lossy().into_owned();
        let path = entry.path();
        // Either file shows that there was a run, which `audit verify` reports if it has been lost.
        let had_run = || [RECORD, INVOCATION].iter().any(|it| path.join(it).exists());
        if parlatory_record::unhex::<16>(&id).is_none() || had_run() || is_in_use(store, &path)? {
            continue;
        }
        // Checked last, since a supervisor stores the header before it unlocks the log.
        let begun = match Database::open(store, partition)? {
            Some(database) => database.event(ledger::BEGUN, &id)?,
            None => None,
        };
        if begun.is_none() && !had_run() {
            tracing::debug!(?path, "removing the directory of a run that never began");
            _ = fs::remove_dir_all(&path);
        }
    }
    Ok(())
}

/// A supervisor makes the directory and locks its log while it holds the store's lock.
fn is_in_use(store: &Store, directory: &Path) -> Result<bool> {
    let _store_lock = store.lock()?;
    let log = File::options().append(true).open(directory.join(EVALUATOR_LOG));
    Ok(log.is_ok_and(|log| matches!(log.try_lock(), Err(TryLockError::WouldBlock))))
}
