//! Appends entries to a run's chain, and records its start and end in the ledger.

use parlatory_record::Record;
use rusqlite::{Connection, params};

use super::delta;
use super::open::mark_version;
use crate::chain::{Entry, Header, Link, Verdict, link};
use crate::key::{Key, Keys, Purpose, Signature};
use crate::{StoreSession, ledger};

/// The end of a chain, where the next entry goes.
#[derive(Clone, Copy)]
pub struct ChainTip {
    pub run: i64,
    pub position: i64,
    pub link: Link,
    /// Whether entries are stored as their differences from an earlier run's.
    is_compact: bool,
}

impl ChainTip {
    pub fn start(run: i64) -> Self {
        Self { run, position: 0, link: [0; 32], is_compact: false }
    }

    /// Enters a run in the ledger, and starts its chain with `text`, the entry of `header`.
    pub fn begin(
        database: &Connection,
        session: &StoreSession,
        header: &Header,
        text: &str,
    ) -> rusqlite::Result<Self> {
        let id = &header.run_id;
        let keys = &session.keys;
        let first = link(&[0; 32], text);
        mark_version(database)?;
        let run = ledger::append(database, &keys.ledger, ledger::BEGUN, id, &hex::encode(first))?;
        let Signature { signer, signature } = keys.runs.sign(Purpose::Header, &first);
        let started = header.started_at.as_microsecond();
        database.prepare_cached("INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?)")?.execute(params![
            run,
            id,
            started,
            session.token,
            signer,
            signature
        ])?;
        let mut tip = Self { is_compact: header.is_compact(), ..Self::start(run) };
        tip.append_text(database, text)?;
        Ok(tip)
    }

    pub fn append(&mut self, database: &Connection, entry: &Entry) -> rusqlite::Result<()> {
        self.append_text(database, &entry.text())
    }

    pub fn append_text(&mut self, database: &Connection, text: &str) -> rusqlite::Result<()> {
        let link = link(&self.link, text);
        let delta = self.is_compact.then(|| delta::shrink(database, self.position, text));
        let delta = delta.transpose()?.flatten();
        database.prepare_cached("INSERT INTO entries VALUES (?, ?, ?, ?)")?.execute(params![
            self.run,
            self.position,
            delta.as_deref().unwrap_or(text),
            link
        ])?;
        self.position += 1;
        self.link = link;
        Ok(())
    }

    /// Appends the verdict and signs it, and returns the record with its head.
    pub fn close(
        mut self,
        database: &Connection,
        keys: &Keys,
        verdict: Verdict,
    ) -> rusqlite::Result<Record> {
        let mut record = verdict.record.clone();
        self.append(database, &Entry::Verdict(verdict.into()))?;
        let signature = keys.runs.sign(Purpose::Run, &self.link);
        self.end(database, &keys.ledger, &record.run_id, &signature)?;
        record.transcript_head = Some(parlatory_record::label(self.link.into()));
        Ok(record)
    }

    /// Marks the run as ended, with the signature of this link.
    pub fn end(
        self,
        database: &Connection,
        key: &Key,
        id: &str,
        signature: &Signature,
    ) -> rusqlite::Result<()> {
        let update = "UPDATE runs SET writer = NULL, signer = ?, signature = ? WHERE number = ?";
        database.prepare_cached(update)?.execute(params![
            signature.signer,
            signature.signature,
            self.run
        ])?;
        let detail = ledger::ending(&self.link, signature);
        ledger::append(database, key, ledger::ENDED, id, &detail).map(drop)
    }
}
