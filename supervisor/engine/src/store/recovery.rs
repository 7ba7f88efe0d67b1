//! Gives a verdict to the runs whose supervisor died before it could.

use std::collections::BTreeMap;
use std::time::Duration;

use parlatory_broker::{Fault, FaultKind};
use rusqlite::Connection;

use super::chain::{CallEntry, Entry, Status, Tip, Verdict};
use super::{Book, Store, desk, writer};
use crate::error::{Result, Step};
use crate::record::Record;
use crate::run::write_record;

const REASON: &str = "the supervisor ended before it could record a verdict; its last calls, and \
                      what the jails used, were lost";

pub fn recover(store: &Store) -> Result<()> {
    let step = format_args!("close the interrupted runs in {}", store.dir.display());
    let mut books = Vec::new();
    for book in Book::ALL {
        if let Some(database) = store.existing(book)? {
            books.push((book, open_runs(&database).step(step)?, database));
        }
    }
    // Listed second, so that it has the writer of every run above that is still alive.
    let live = desk::sweep(store)?;
    for (book, runs, mut database) in books {
        for (run, _) in runs.iter().filter(|(_, writer)| !live.contains(writer)) {
            // On a full disk the other runs can still be read, and a later command tries again.
            match close(&mut database, *run) {
                Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DiskFull) => {}
                closed => {
                    // A directory that the user named is theirs by now.
                    if let Some(record) = closed.step(step)? {
                        _ = write_record(&store.run_directory(book, &record.run_id), &record);
                    }
                }
            }
        }
    }
    Ok(())
}

fn open_runs(database: &Connection) -> rusqlite::Result<Vec<(i64, String)>> {
    database
        .prepare("SELECT number, writer FROM runs WHERE writer IS NOT NULL")?
        .query_map([], |row| row.try_into())?
        .collect()
}

/// `None` if the run has got its verdict in the meantime.
fn close(database: &mut Connection, run: i64) -> rusqlite::Result<Option<Record>> {
    let transaction = writer::write(database)?;
    let (mut tip, mut record) = (Tip::start(run), None);
    {
        let query = "SELECT entry, link FROM entries WHERE run = ? ORDER BY position";
        let mut entries = transaction.prepare(query)?;
        let mut rows = entries.query([run])?;
        while let Some(row) = rows.next()? {
            match (row.get(0)?, &mut record) {
                (Entry::Header(header), _) => record = Some(header.into_record()),
                (Entry::Call(call), Some(record)) => count(record, call),
                _ => return Ok(None),
            }
            (tip.position, tip.link) = (tip.position + 1, row.get(1)?);
        }
    }
    let Some(mut record) = record else {
        return Ok(None);
    };
    record.reason = Some(REASON.into());
    let results = BTreeMap::new();
    let record = tip.close(&transaction, Verdict { record, results })?;
    transaction.commit()?;
    Ok(Some(record))
}

fn count(record: &mut Record, call: CallEntry) {
    record.rpc_calls += 1;
    let payloads = call.reply.iter().chain([&call.request]);
    record.dropped_payloads += payloads.filter(|payload| !payload.kept).count() as u64;
    let ended = Duration::try_from_secs_f64(call.started_seconds + call.duration_seconds);
    record.finished_at =
        (record.started_at.checked_add(ended.unwrap_or_default())).unwrap_or(record.finished_at);
    (record.resets).extend(call.reset.filter(|_| call.status != Status::Refused));

    let (Some(kind), Some(seed)) = (call.fault, record.resets.last()) else {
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
