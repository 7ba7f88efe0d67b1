//! Drops the requests and replies of old search runs. Their chains keep the digests.
//!
//! Runs share payloads, so every payload that another run needs is marked, and the rest are swept.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use parlatory_common::Result;
use parlatory_store::chain::Entry;
use parlatory_store::{Database, Partition, PayloadSweeper, Store, orphans};

use crate::read::{StoredFile, StoredRun};

#[derive(Default, serde::Serialize)]
pub struct PruneSummary {
    pub runs: u64,
    pub payload_bytes: u64,
}

/// Prunes the search runs that have ended, and started before `cutoff`.
pub fn prune(store: &Store, cutoff: Timestamp, dry_run: bool) -> Result<PruneSummary> {
    let Some(database) = Database::open(store, Partition::Search)? else {
        return Ok(PruneSummary::default());
    };
    let old = database.prunable_runs(cutoff)?;
    let sweeper = PayloadSweeper::new(&database)?;
    let mut marker = PayloadMarker {
        database: &database,
        sweeper: &sweeper,
        old: old.iter().copied().collect(),
        newest: i64::MIN,
        open: BTreeMap::new(),
    };
    for (number, after) in marker.take_pending()? {
        database.reading(|| marker.mark_run(number, after))?;
    }
    let payload_bytes = if dry_run {
        sweeper.unmarked_bytes()?
    } else {
        orphans::remove(store);
        database.record_pruned(&old)?;
        sweeper.sweep(|| {
            for (number, after) in marker.take_pending()? {
                marker.mark_run(number, after)?;
            }
            Ok(())
        })?
    };
    let runs = old.len() as u64;
    tracing::info!(runs, payload_bytes, dry_run, "pruned");
    Ok(PruneSummary { runs, payload_bytes })
}

struct PayloadMarker<'a> {
    database: &'a Arc<Database>,
    sweeper: &'a PayloadSweeper<'a>,
    /// The runs whose calls need no payloads.
    old: HashSet<i64>,
    /// The greatest number of a run that has been seen.
    newest: i64,
    /// The last position that has been marked in each run that has not ended.
    open: BTreeMap<i64, i64>,
}

impl PayloadMarker<'_> {
    /// The runs that may have unmarked entries, each with its last marked position.
    fn take_pending(&mut self) -> Result<BTreeMap<i64, i64>> {
        for number in self.database.numbers_after(self.newest)? {
            self.open.insert(number, i64::MIN);
            self.newest = number;
        }
        Ok(std::mem::take(&mut self.open))
    }

    fn mark_run(&mut self, number: i64, mut after: i64) -> Result<()> {
        let run = StoredRun::load(self.database, number)?;
        let files = run.hashed_files()?;
        for payload in files.iter().filter_map(StoredFile::payload).chain(&run.header.source) {
            self.sweeper.mark(&payload.digest)?;
        }
        if self.old.contains(&number) || run.pruned()? {
            return Ok(());
        }
        for row in self.database.rows(number, after) {
            let row = row?;
            if let Entry::Call(call) = run.origin.parse(&row)? {
                for (_, payload) in call.payloads() {
                    self.sweeper.mark(&payload.digest)?;
                }
            }
            after = row.position;
        }
        if run.running {
            self.open.insert(number, after);
        }
        Ok(())
    }
}
