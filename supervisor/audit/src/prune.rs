//! Drops the requests and replies of old search runs. Their chains keep the digests.
//!
//! Runs share payloads, so every payload that another run needs is marked, and the rest are swept.
//! A live run may take up a payload at any moment, so each batch marks again under the write lock.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use parlatory_common::Result;
use parlatory_store::chain::Entry;
use parlatory_store::{Partition, Store, ledger, orphans};

use crate::database::Database;

/// How much one transaction does, since other writers wait for it.
const BATCH_ROWS: usize = 2000;
const BATCH_BYTES: u64 = 64 << 20;

#[derive(Default, serde::Serialize)]
pub struct Pruned {
    pub runs: u64,
    pub payload_bytes: u64,
}

struct Marker {
    database: Arc<Database>,
    /// The runs whose calls need no payloads.
    old: HashSet<i64>,
    /// The greatest number of a run that has been seen.
    newest: i64,
    /// The last position that has been marked in each run that has not ended.
    open: BTreeMap<i64, i64>,
}

/// Prunes the search runs that have ended, and started before `cutoff`.
pub fn prune(store: &Store, cutoff: Timestamp, dry_run: bool) -> Result<Pruned> {
    let Some(database) = Database::open(store, Partition::Search)? else {
        return Ok(Pruned::default());
    };
    let query = "SELECT number FROM runs WHERE started < ? AND writer IS NULL
                 AND NOT EXISTS (SELECT 1 FROM ledger WHERE run = id AND event = ?)";
    let old: Vec<(i64,)> = database.all(query, (cutoff.as_microsecond(), ledger::PRUNED))?;
    database.execute("CREATE TEMP TABLE needed (digest TEXT PRIMARY KEY) WITHOUT ROWID")?;
    let mut marker = Marker {
        database: database.clone(),
        old: old.iter().map(|(number,)| *number).collect(),
        newest: i64::MIN,
        open: BTreeMap::new(),
    };
    marker.catch_up(true)?;
    let runs = old.len() as u64;
    if dry_run {
        let query =
            "SELECT coalesce(sum(length(bytes)), 0) FROM payloads WHERE digest NOT IN needed";
        let (payload_bytes,) = database.one(query, [])?;
        return Ok(Pruned {
            runs,
            payload_bytes,
        });
    }

    orphans::remove(store);
    let key = store.keys(None)?.ledger;
    for batch in old.chunks(BATCH_ROWS) {
        database.writing(|| {
            for (number,) in batch {
                let id = database.id(*number)?;
                database.with(|it| ledger::append(it, &key, ledger::PRUNED, &id, ""))?;
            }
            Ok(())
        })?;
    }
    let (mut payload_bytes, mut after) = (0, Some(String::new()));
    while let Some(digest) = after {
        let freed;
        (freed, after) = database.writing(|| {
            marker.catch_up(false)?;
            sweep(&database, &digest)
        })?;
        payload_bytes += freed;
    }
    // The file shrinks only then.
    database.all::<()>("PRAGMA wal_checkpoint(PASSIVE)", [])?;
    Ok(Pruned {
        runs,
        payload_bytes,
    })
}

/// Sweeps a batch of payloads whose digests follow `after`. Gives their size and the last digest.
fn sweep(database: &Database, after: &str) -> Result<(u64, Option<String>)> {
    let query = "SELECT digest, sum(length(bytes)) FROM payloads
                 WHERE digest > ? AND digest NOT IN needed GROUP BY digest ORDER BY digest LIMIT ?";
    let (mut freed, mut last) = (0, None);
    for (digest, bytes) in database.all::<(String, u64)>(query, (after, BATCH_ROWS))? {
        database.all::<()>("DELETE FROM payloads WHERE digest = ?", [&digest])?;
        freed += bytes;
        last = Some(digest);
        if freed >= BATCH_BYTES {
            break;
        }
    }
    database.all::<()>(
        "UPDATE totals SET payload_bytes = payload_bytes - ?",
        [freed],
    )?;
    database.all::<()>("PRAGMA incremental_vacuum", [])?;
    Ok((freed, last))
}

impl Marker {
    /// Marks what has been written since the last time. `alone` if no transaction is open.
    fn catch_up(&mut self, alone: bool) -> Result<()> {
        let query = "SELECT number FROM runs WHERE number > ? ORDER BY number";
        for (number,) in self.database.all(query, [self.newest])? {
            self.open.insert(number, i64::MIN);
            self.newest = number;
        }
        let database = self.database.clone();
        for (number, after) in std::mem::take(&mut self.open) {
            if alone {
                database.reading(|| self.mark_run(number, after))?
            } else {
                self.mark_run(number, after)?
            }
        }
        Ok(())
    }

    fn mark_run(&mut self, number: i64, mut after: i64) -> Result<()> {
        let run = self.database.run(number)?;
        let mark = |digest: &str| {
            (self.database).all::<()>("INSERT OR IGNORE INTO needed VALUES (?)", [digest])
        };
        for file in run.hashed_files()? {
            file.payload().map(|it| mark(&it.digest)).transpose()?;
        }
        if self.old.contains(&number) || run.pruned()? {
            return Ok(());
        }
        for row in self.database.rows(number, after) {
            let row = row?;
            if let Entry::Call(call) = run.origin.parse(&row)? {
                for (_, payload) in call.payloads() {
                    mark(&payload.digest)?;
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
