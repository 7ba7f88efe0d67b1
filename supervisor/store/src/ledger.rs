//! A database's own hash chain, of the events of its runs. It shows that none has been deleted.

use rusqlite::{Connection, Result, params};

use crate::chain;
use crate::chain::Link;
use crate::key::{Key, Purpose, Signature};

/// The detail is the link of the run's header.
pub const BEGUN: &str = "begun";
/// The detail is the run's head, a space, and its signer.
pub(crate) const ENDED: &str = "ended";
/// A merge took the run because its signer, which is the detail, was given with `--key`.
pub const ACCEPTED: &str = "accepted";
pub const PRUNED: &str = "pruned";
/// The tip that this event was to follow had no valid signature.
pub(crate) const BROKEN: &str = "broken";
/// The tip that this event follows was signed by another key, which is the detail.
pub(crate) const REKEYED: &str = "rekeyed";

/// The end of the ledger. Its signature is replaced by each event, so a shortened ledger has none.
pub(crate) struct LedgerTip {
    pub events: i64,
    pub link: Link,
    pub signature: Signature,
}

impl LedgerTip {
    pub(crate) fn read(database: &Connection) -> Result<Self> {
        let query = "SELECT events, link, signer, signature FROM ledger_tip";
        let (events, link, signer, signature) =
            database.prepare_cached(query)?.query_one([], |row| row.try_into())?;
        Ok(Self { events, link, signature: Signature { signer, signature } })
    }

    fn push(&mut self, database: &Connection, event: &str, run: &str, detail: &str) -> Result<()> {
        self.link = link(&self.link, event, run, detail);
        database.prepare_cached("INSERT INTO ledger VALUES (?, ?, ?, ?, ?)")?.execute(params![
            self.events,
            event,
            run,
            detail,
            self.link
        ])?;
        self.events = self.events.saturating_add(1);
        Ok(())
    }
}

pub(crate) fn origin(database_id: &str) -> Link {
    blake3::hash(database_id.as_bytes()).into()
}

pub(crate) fn link(before: &Link, event: &str, run: &str, detail: &str) -> Link {
    chain::link(before, &format!("{event}\n{run}\n{detail}"))
}

pub(crate) fn ending(head: &Link, signature: &Signature) -> String {
    format!("{} {}", hex::encode(head), signature.signer)
}

/// Gives a new database its empty ledger.
pub(crate) fn start(database: &Connection, database_id: &str, key: &Key) -> Result<()> {
    let link = origin(database_id);
    let Signature { signer, signature } = key.sign(Purpose::Ledger, &link);
    let values = params![database_id, link, signer, signature];
    database.execute("INSERT INTO ledger_tip VALUES (?, 0, ?, ?, ?)", values)?;
    Ok(())
}

/// Records an event within the caller's transaction, and returns its position.
pub(crate) fn append(
    database: &Connection,
    key: &Key,
    event: &str,
    run: &str,
    detail: &str,
) -> Result<i64> {
    let mut tip = LedgerTip::read(database)?;
    // A new signature must not legitimise a forged tip.
    match tip.signature.check(Purpose::Ledger, &tip.link) {
        Some(signer) if signer == key.public() => {}
        Some(signer) => tip.push(database, REKEYED, "", &signer.to_string())?,
        None => tip.push(database, BROKEN, "", "")?,
    }
    tip.push(database, event, run, detail)?;
    let Signature { signer, signature } = key.sign(Purpose::Ledger, &tip.link);
    database
        .prepare_cached("UPDATE ledger_tip SET events = ?, link = ?, signer = ?, signature = ?")?
        .execute(params![tip.events, tip.link, signer, signature])?;
    Ok(tip.events - 1)
}

/// The detail of a run's first event of this kind.
pub(crate) fn find(database: &Connection, event: &str, run: &str) -> Result<Option<String>> {
    let query = "SELECT (SELECT detail FROM ledger WHERE run = ? AND event = ? ORDER BY position)";
    database.prepare_cached(query)?.query_one([run, event], |row| row.get(0))
}
