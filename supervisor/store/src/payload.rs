//! Requests, replies and result files, stored once for each content.

use rusqlite::{Connection, Result, params};

use crate::chain::Payload;

/// SQLite copies a row as it writes it, so a large payload is many rows.
const CHUNK: usize = 1 << 20;

/// Stores `bytes` unless they are new and longer than `room`. Subtracts what they used from
/// `room`, which the caller adds to the total.
pub fn put(database: &Connection, bytes: &[u8], room: &mut u64) -> Result<Payload> {
    let digest = parlatory_record::digest(bytes);
    let length = bytes.len() as u64;
    let known = exists(database, &digest)?;
    let fits = !known && length <= *room;
    if fits {
        let mut insert = database.prepare_cached("INSERT INTO payloads VALUES (?, ?, ?)")?;
        for (number, chunk) in bytes.chunks(CHUNK).enumerate() {
            insert.execute(params![digest, number, chunk])?;
        }
        *room -= length;
    }
    Ok(Payload { digest, bytes: length, kept: known || fits })
}

pub fn exists(database: &Connection, digest: &str) -> Result<bool> {
    database.prepare_cached("SELECT 1 FROM payloads WHERE digest = ?")?.exists([digest])
}

/// Stores `bytes` outside any budget, and adds them to the total if they are new.
pub fn put_unlimited(database: &Connection, bytes: &[u8]) -> Result<Payload> {
    let mut room = u64::MAX;
    let payload = put(database, bytes, &mut room)?;
    add_to_total(database, u64::MAX - room)?;
    Ok(payload)
}

/// The payload's bytes, if the store has them. An empty one has no chunk.
pub fn get(database: &Connection, payload: &Payload) -> Result<Option<Vec<u8>>> {
    let mut chunks = database
        .prepare_cached("SELECT bytes, chunk FROM payloads WHERE digest = ? ORDER BY chunk")?;
    let mut rows = chunks.query([&payload.digest])?;
    let mut bytes = Vec::new();
    while let Some(row) = rows.next()?
        && row.get(1) == Ok(bytes.len() / CHUNK)
        && bytes.len() as u64 <= payload.bytes
    {
        bytes.extend_from_slice(row.get_ref(0)?.as_blob()?);
    }
    Ok((!bytes.is_empty() || payload.bytes == 0).then_some(bytes))
}

/// Adds to the count of stored bytes.
pub fn add_to_total(database: &Connection, bytes: u64) -> Result<()> {
    if bytes > 0 {
        let update = "UPDATE totals SET payload_bytes = payload_bytes + ?";
        database.prepare_cached(update)?.execute([bytes])?;
    }
    Ok(())
}
