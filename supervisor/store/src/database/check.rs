//! Checks a database as a whole: its ledger, its identity and its tables.

use std::fs;

use parlatory_common::{Error, Result};

use super::Database;
use crate::chain::{Header, Link};
use crate::key::{PublicKey, Purpose, Signature};
use crate::{Partition, Signers, Store, ledger};

impl Database {
    /// Recomputes the ledger. If the store has its key, `own`, the signer must be that key or one
    /// of `signers`.
    pub fn check_ledger(&self, own: Option<PublicKey>, signers: &Signers) -> Result<()> {
        let is_known = |key| signers.trust(key).is_some();
        let broken = |what: String| Err(self.damaged(what));
        let mut link = ledger::origin(&self.database_id()?);
        let mut count = 0;
        let mut after = Some(i64::MIN);
        while let Some(position) = after {
            let query = "SELECT position, event, run, detail, link FROM ledger WHERE position > ?
                     ORDER BY position LIMIT 500";
            let page: Vec<(i64, String, String, String, Link)> = self.all(query, [position])?;
            after = page.last().map(|row| row.0);
            for (position, event, run, detail, stored) in page {
                link = ledger::link(&link, &event, &run, &detail);
                if (position, stored) != (count, link) {
                    return broken(format!("event {count} of the ledger was changed or removed"));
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
        let tip = self.with(ledger::LedgerTip::read)?;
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

    /// Checks what no chain covers: SQLite's own structures, and the count of bytes.
    pub fn check_tables(&self) -> Result<()> {
        let report: String = self.value("PRAGMA integrity_check(1)", [])?;
        if report != "ok" {
            return Err(self.damaged(format!("is damaged: {report}")));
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
            if self.value(query, [])? {
                return Err(self.damaged(what));
            }
        }
        Ok(())
    }

    /// Checks a run's row against its header and the ledger. `None` if the run has not ended, and
    /// otherwise whether the ledger recorded this `head` and this signer.
    pub fn check_run_row(
        &self,
        run: i64,
        header: &Header,
        head: &Link,
        signature: &Signature,
    ) -> Result<Option<bool>> {
        let query = "SELECT started, writer IS NULL,
            (SELECT run FROM ledger WHERE position = number) IS id FROM runs WHERE number = ?";
        let (started, closed, numbered): (i64, bool, bool) = self.one(query, [run])?;
        let ending = self.event(ledger::ENDED, &header.run_id)?;
        if started != header.started_at.as_microsecond()
            || closed != ending.is_some()
            || !numbered
            || self.partition != Partition::of(header.plane)
        {
            let what = "its row in the table of runs contradicts its header or the ledger";
            return Err(self.damaged(what));
        }
        Ok(ending.map(|ending| ending == ledger::ending(head, signature)))
    }

    /// Fails if the store began with another database for `partition` than it has now.
    pub fn check_identity(
        store: &Store,
        partition: Partition,
        database: Option<&Self>,
    ) -> Result<()> {
        let path = store.id_path(partition);
        let expected = fs::read_to_string(&path).unwrap_or_default();
        let found = database.map(Self::database_id).transpose()?;
        if expected.is_empty() || found.is_some_and(|id| id == expected.trim()) {
            return Ok(());
        }
        let path = path.display();
        let what = format!("has been deleted or replaced; if that was meant, delete {path}");
        Err(Error::damaged(&store.dir.join(partition.file()), what))
    }

    fn database_id(&self) -> Result<String> {
        self.value("SELECT database_id FROM ledger_tip", [])
    }
}
