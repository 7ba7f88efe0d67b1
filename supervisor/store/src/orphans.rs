//! Removes the directories of runs whose supervisor was killed before the store had their header.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use parlatory_common::Result;

use crate::directory::{EVALUATOR_LOG, RECORD};
use crate::manifest::INVOCATION;
use crate::{ARRAYS, Partition, Store, ledger};

/// It only tidies, so what cannot be done now is left for the next time.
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
        let (id, path) = (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        );
        // Either file shows that there was a run, which `audit verify` reports if it has been lost.
        let had_run = || [RECORD, INVOCATION].iter().any(|it| path.join(it).exists());
        if parlatory_record::unhex::<16>(&id).is_none() || had_run() || is_in_use(store, &path)? {
            continue;
        }
        // Asked last, since a supervisor stores the header before it lets go of the log.
        let begun = (store.existing(partition)?)
            .map(|database| ledger::find(&database, ledger::BEGUN, &id))
            .transpose()
            .map_err(|error| store.failure(partition, error))?;
        if begun.flatten().is_none() && !had_run() {
            _ = fs::remove_dir_all(&path);
        }
    }
    Ok(())
}

/// A supervisor makes the directory and locks its log while it holds the store's lock.
fn is_in_use(store: &Store, directory: &Path) -> Result<bool> {
    let _making = store.lock()?;
    let log = File::options()
        .append(true)
        .open(directory.join(EVALUATOR_LOG));
    Ok(log.is_ok_and(|log| matches!(log.try_lock(), Err(TryLockError::WouldBlock))))
}
