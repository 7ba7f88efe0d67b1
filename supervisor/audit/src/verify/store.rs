//! The checks of a database as a whole, which show that no run has gone from it.

use std::fs;

use parlatory_common::{Error, Result};
use parlatory_store::chain::Link;
use parlatory_store::key::{PublicKey, Purpose};
use parlatory_store::{Partition, Signers, Store, ledger};

use super::directory;
use crate::database::Database;

pub const DELETED: &str = "the ledger has this run, but it has been deleted";

/// Recomputes the ledger. If the store has its key, `own`, the signer must be that or one of `signers`.
pub fn ledger(database: &Database, own: Option<PublicKey>, signers: &Signers) -> Result<()> {
    let is_known = |key| signers.trust(key).is_some();
    let broken = |what: String| Err(database.damaged(what));
    let (id,): (String,) = database.one("SELECT database_id FROM ledger_tip", [])?;
    let (mut link, mut count, mut after) = (ledger::origin(&id), 0, Some(i64::MIN));
    while let Some(position) = after {
        let query = "SELECT position, event, run, detail, link FROM ledger WHERE position > ?
                     ORDER BY position LIMIT 500";
        let page: Vec<(i64, String, String, String, Link)> = database.all(query, [position])?;
        after = page.last().map(|row| row.0);
        for (position, event, run, detail, stored) in page {
            link = ledger::link(&link, &event, &run, &detail);
            if (position, stored) != (count, link) {
                return broken(format!(
                    "event {count} of the ledger was changed or removed"
                ));
            }
            if event == ledger::BROKEN {
                return broken(format!("the ledger was not signed when event {count} came"));
            }
            if event == ledger::REKEYED && !detail.parse().is_ok_and(is_known) {
                return broken(format!(
                    "up to event {count} the ledger was signed by {detail}; if that was the \
                     store's key, give it with --key, or add it with `parlatory audit trust`"
                ));
            }
            count += 1;
        }
    }
    let tip = database.with(ledger::Tip::read)?;
    if (tip.events, tip.link) != (count, link) {
        return broken(format!("the ledger does not end after its {count} events"));
    }
    match tip.signature.check(Purpose::Ledger, &link) {
        None => broken("the ledger does not match its signature".into()),
        Some(key) if own.is_none_or(|own| own == key) || is_known(key) => Ok(()),
        Some(key) => broken(format!(
            "the ledger is signed by {key}, not by the store's key; if the store has lost that \
             key, restore it"
        )),
    }
}

/// Fails if the store began with another database for `partition` than it has now.
pub fn identity(store: &Store, partition: Partition, database: Option<&Database>) -> Result<()> {
    let path = store.id_path(partition);
    let noted = fs::read_to_string(&path).unwrap_or_default();
    let id = |database: &Database| database.one("SELECT database_id FROM ledger_tip", []);
    let found: Option<(String,)> = database.map(id).transpose()?;
    if noted.is_empty() || found.is_some_and(|(id,)| id == noted.trim()) {
        return Ok(());
    }
    let (file, path) = (store.dir().join(partition.file()), path.display());
    let what = format!("has been deleted or replaced; if that was meant, delete {path}");
    Err(Error::damaged(&file, what))
}

/// Checks what no chain covers: SQLite's own structures, and the count of bytes.
pub fn tables(database: &Database) -> Result<()> {
    let (finding,): (String,) = database.one("PRAGMA integrity_check(1)", [])?;
    if finding != "ok" {
        return Err(database.damaged(format!("is damaged: {finding}")));
    }
    let checks = [
        (
            "SELECT (SELECT coalesce(sum(length(bytes)), 0) FROM payloads)
             IS NOT (SELECT sum(payload_bytes) FROM totals)",
            "the payloads do not add up to their total",
        ),
        (
            "SELECT EXISTS (SELECT 1 FROM entries WHERE run NOT IN (SELECT number FROM runs))",
            "an entry belongs to no run",
        ),
    ];
    for (query, what) in checks {
        if database.one::<(bool,)>(query, [])?.0 {
            return Err(database.damaged(what));
        }
    }
    Ok(())
}

/// The runs that the database once had, each with how we know.
pub fn deleted(database: &Database) -> Result<Vec<(String, Error)>> {
    let query = "SELECT run FROM ledger WHERE event = ? AND run NOT IN (SELECT id FROM runs)";
    let noted: Vec<(String,)> = database.all(query, [ledger::BEGUN])?;
    let mut gone = (noted.into_iter())
        .map(|(id,)| (id, database.damaged(DELETED)))
        .collect::<Vec<_>>();
    // An older copy of the database has a sound ledger, but the newer runs' directories remain.
    let parent = database.store.run_directory(database.partition, "");
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let id = entry.file_name().to_string_lossy().into_owned();
        let unknown = || database.event(ledger::BEGUN, &id).map(|it| it.is_none());
        // Asked again, since the run may have begun and ended meanwhile.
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
