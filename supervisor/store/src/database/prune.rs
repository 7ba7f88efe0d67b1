//! Deletes the payloads that no run needs, by mark and sweep.

use jiff::Timestamp;
use parlatory_common::Result;

use super::Database;
use crate::ledger;

/// How much one transaction does, since other writers wait for it.
const BATCH_ROWS: usize = 2000;
const BATCH_BYTES: u64 = 64 << 20;

impl Database {
    /// The numbers of the runs that started before `cutoff`, have ended, and are not yet pruned.
    pub fn prunable_runs(&self, cutoff: Timestamp) -> Result<Vec<i64>> {
        let query = "SELECT number FROM runs WHERE started < ? AND writer IS NULL
                     AND NOT EXISTS (SELECT 1 FROM ledger WHERE run = id AND event = ?)";
        let rows = self.all(query, (cutoff.as_microsecond(), ledger::PRUNED))?;
        Ok(rows.into_iter().map(|(number,)| number).collect())
    }

    /// Records in the ledger that these runs no longer have their payloads.
    pub fn record_pruned(&self, runs: &[i64]) -> Result<()> {
        let key = self.store.keys(None)?.ledger;
        for batch in runs.chunks(BATCH_ROWS) {
            self.writing(|| {
                for &run in batch {
                    let id = self.id(run)?;
                    self.with(|it| ledger::append(it, &key, ledger::PRUNED, &id, ""))?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}

/// The set of payloads to keep, in a temporary table.
pub struct PayloadSweeper<'a>(&'a Database);

impl<'a> PayloadSweeper<'a> {
    pub fn new(database: &'a Database) -> Result<Self> {
        database.execute("CREATE TEMP TABLE needed (digest TEXT PRIMARY KEY) WITHOUT ROWID")?;
        Ok(Self(database))
    }

    pub fn mark(&self, digest: &str) -> Result<()> {
        self.0.all::<()>("INSERT OR IGNORE INTO needed VALUES (?)", [digest]).map(drop)
    }

    pub fn unmarked_bytes(&self) -> Result<u64> {
        let query =
            "SELECT coalesce(sum(length(bytes)), 0) FROM payloads WHERE digest NOT IN needed";
        self.0.value(query, [])
    }

    /// Deletes the unmarked payloads, and returns their size. A live run may start to use a payload
    /// at any moment, so `mark_new` is called under the write lock before each batch.
    pub fn sweep(&self, mut mark_new: impl FnMut() -> Result<()>) -> Result<u64> {
        let mut total = 0;
        let mut after = Some(String::new());
        while let Some(digest) = after {
            let freed;
            (freed, after) = self.0.writing(|| {
                mark_new()?;
                self.sweep_batch(&digest)
            })?;
            total += freed;
        }
        // The file shrinks only at a checkpoint.
        self.0.all::<()>("PRAGMA wal_checkpoint(PASSIVE)", [])?;
        Ok(total)
    }

    /// Deletes some payloads whose digests follow `after`. Returns their size and the last digest.
    fn sweep_batch(&self, after: &str) -> Result<(u64, Option<String>)> {
        let database = self.0;
        let query = "SELECT digest, sum(length(bytes)) FROM payloads
                     WHERE digest > ? AND digest NOT IN needed
                     GROUP BY digest ORDER BY digest LIMIT ?";
        let mut freed = 0;
        let mut last = None;
        for (digest, bytes) in database.all::<(String, u64)>(query, (after, BATCH_ROWS))? {
            database.all::<()>("DELETE FROM payloads WHERE digest = ?", [&digest])?;
            freed += bytes;
            last = Some(digest);
            if freed >= BATCH_BYTES {
                break;
            }
        }
        database.all::<()>("UPDATE totals SET payload_bytes = payload_bytes - ?", [freed])?;
        database.all::<()>("PRAGMA incremental_vacuum", [])?;
        Ok((freed, last))
    }
}
