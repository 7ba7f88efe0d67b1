//! Gives a verdict to the runs whose supervisor died before it could.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use parlatory_broker::{Fault, FaultKind};
use parlatory_common::Result;
use parlatory_record::Record;
use rusqlite::Connection;

use crate::chain::{CallEntry, Entry, Status, Verdict};
use crate::database::{ChainTip, delta, write_transaction};
use crate::directory::write_record;
use crate::key::{Keys, Purpose, Signature};
use crate::{Partition, Store, chain, ledger, logs, orphans, session};

const REASON: &str = "the supervisor ended before it could record a verdict; its last calls, and \
                      what the jails used, were lost";

pub fn recover(store: &Store) -> Result<()> {
    let mut partitions = Vec::new();
    for partition in Partition::ALL {
        if let Some(database) = store.connect_existing(partition)? {
            let runs = open_runs(&database).map_err(|error| store.failure(partition, error))?;
            partitions.push((partition, runs, database));
        }
    }
    // Listed second, so that it has the writer of every run above that is still alive.
    let (live, any_dead) = session::sweep(store)?;
    for (partition, runs, mut database) in partitions {
        for (run, _) in runs.iter().filter(|(_, writer)| !live.contains(writer)) {
            let directory = |id: &str| store.run_directory(partition, id);
            match close(&mut database, *run, store.keys(None)?, directory) {
                Ok(Some(record)) => {
                    tracing::info!(run = record.run_id, "recorded a killed run as interrupted");
                    // Only in the store: an --out directory may have been reused by now.
                    _ = write_record(&directory(&record.run_id), &record);
                }
                Ok(None) => {}
                // On a full disk the other runs can still be read, and a later command tries again.
                Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull) => {}
                Err(error) => return Err(store.failure(partition, error)),
            }
        }
    }
    if any_dead {
        orphans::remove(store);
    }
    Ok(())
}

fn open_runs(database: &Connection) -> rusqlite::Result<Vec<(i64, String)>> {
    database
        .prepare("SELECT number, writer FROM runs WHERE writer IS NOT NULL")?
        .query_map([], |row| row.try_into())?
        .collect()
}

/// `None` if the run has ended in the meantime, or its chain is not intact and must not be signed.
fn close(
    database: &mut Connection,
    run: i64,
    mut keys: Keys,
    directory: impl Fn(&str) -> PathBuf,
) -> rusqlite::Result<Option<Record>> {
    let transaction = write_transaction(database)?;
    let mut tip = ChainTip::start(run);
    let mut record = None;
    {
        let query = "SELECT entry, link FROM entries WHERE run = ? ORDER BY position";
        let mut entries = transaction.prepare(query)?;
        let mut rows = entries.query([run])?;
        while let Some(row) = rows.next()? {
            tip.position += 1;
            let text = delta::expand(&transaction, row.get(0)?)?;
            tip.link = chain::link(&tip.link, &text);
            match (serde_json::from_str(&text), &mut record) {
                _ if row.get(1) != Ok(tip.link) => return Ok(None),
                (Ok(Entry::Header(header)), None) => {
                    let event = |event| ledger::find(&transaction, event, &header.run_id);
                    if event(ledger::BEGUN)? != Some(hex::encode(tip.link))
                        || event(ledger::ENDED)?.is_some()
                    {
                        return Ok(None);
                    }
                    let signature = Signature::of_run(&transaction, run)?;
                    keys = keys.resume(&header.policy, signature.check(Purpose::Header, &tip.link));
                    record = Some(header.into_record());
                }
                (Ok(Entry::Call(call)), Some(record)) => add_call(record, call),
                _ => return Ok(None),
            }
        }
    }
    // The id names a directory, and a store that is being merged is untrusted.
    let Some(mut record) = record.filter(|it| parlatory_record::unhex::<16>(&it.run_id).is_some())
    else {
        return Ok(None);
    };
    record.reason = Some(REASON.into());
    let logs = logs::digest(&transaction, &directory(&record.run_id), record.plane)?;
    let verdict = Verdict { record, results: BTreeMap::new(), logs, recovered: true };
    let record = tip.close(&transaction, &keys, verdict)?;
    transaction.commit()?;
    Ok(Some(record))
}

/// Adds what one call shows to the record.
fn add_call(record: &mut Record, call: CallEntry) {
    record.rpc_calls += 1;
    record.dropped_payloads += call.payloads().filter(|(_, it)| !it.kept).count() as u64;
    let ended = Duration::try_from_secs_f64(call.started_seconds + call.duration_seconds);
    record.finished_at =
        record.started_at.checked_add(ended.unwrap_or_default()).unwrap_or(record.finished_at);
    record.resets.extend(call.reset.filter(|_| call.status != Status::Refused));

    let fault = call.fault.filter(|_| call.method.is_handle());
    let (Some(kind), Some(seed)) = (fault, record.resets.last()) else {
        return;
    };
    let episode = call.episode;
    // Each call of a lost episode repeats its fault.
    match record.faults.last() {
        Some(last) if (last.episode, last.kind) == (episode, kind) => {
            record.unlisted_exceptions += u64::from(kind == FaultKind::Exception);
        }
        _ => record.faults.push(Fault {
            episode,
            seed: seed.clone(),
            kind,
            detail: format!("see call {} of the transcript", call.index),
        }),
    }
}
