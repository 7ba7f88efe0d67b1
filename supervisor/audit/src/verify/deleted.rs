//! Finds the runs that a database has lost.

use std::fs;

use parlatory_common::{Error, Result};
use parlatory_store::{Database, ledger};

use super::directory;
use crate::read::DELETED;

/// The ids of the runs that the database once had, each with the evidence for that.
pub fn runs(database: &Database) -> Result<Vec<(String, Error)>> {
    let ids = database.deleted_runs("")?.into_iter();
    let mut gone: Vec<_> = ids.map(|id| (id, database.damaged(DELETED))).collect();
    // An older copy of the database has a valid ledger, but the newer runs' directories remain.
    let parent = database.store.run_directory(database.partition, "");
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let id = entry.file_name().to_string_lossy().into_owned();
        let unknown = || database.event(ledger::BEGUN, &id).map(|it| it.is_none());
        // Checked again, since the run may have begun and ended meanwhile.
        if unknown()?
            && directory::record_in(&entry.path())
                .is_some_and(|it| it.run_id == id && it.transcript_head.is_some())
            && unknown()?
        {
            let what = format!("holds a run that {} has lost", database.partition.file());
            gone.push((id, Error::damaged(&entry.path(), what)));
        }
    }
    Ok(gone)
}
