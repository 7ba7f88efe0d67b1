//! Looks up runs, entries and payloads. Rows are read a page at a time, so that no reader holds a
//! lock for long. A run's number is its key in the table of runs.

use std::collections::{HashMap, VecDeque};

use parlatory_common::{Error, Result};

use super::{Database, delta};
use crate::chain::{ChainRow, Payload};
use crate::key::Signature;
use crate::{ledger, payload};

impl Database {
    /// The detail of a run's event in the ledger.
    pub fn event(&self, event: &str, run: &str) -> Result<Option<String>> {
        self.with(|connection| ledger::find(connection, event, run))
    }

    pub fn payload(&self, payload: &Payload) -> Result<Option<Vec<u8>>> {
        self.with(|connection| payload::get(connection, payload))
    }

    pub fn id(&self, number: i64) -> Result<String> {
        self.value("SELECT id FROM runs WHERE number = ?", [number])
    }

    pub fn number(&self, id: &str) -> Result<Option<i64>> {
        self.value("SELECT (SELECT number FROM runs WHERE id = ?)", [id])
    }

    /// Visits the number of each run whose id starts with `prefix`, oldest first.
    pub fn numbers<E: From<Error>>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(i64) -> Result<(), E>,
    ) -> Result<(), E> {
        let query = "SELECT started, number FROM runs WHERE (started, number) > (?2, ?3)
                     AND substr(id, 1, length(?1)) = ?1 ORDER BY started, number LIMIT 500";
        let mut after = Some((i64::MIN, i64::MIN));
        while let Some((started, number)) = after {
            let page = self.all(query, (prefix, started, number))?;
            after = page.last().copied();
            for (_, number) in page {
                visit(number)?;
            }
        }
        Ok(())
    }

    /// With what is still in its write-ahead log.
    pub fn bytes(&self) -> Result<u64> {
        self.value("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [])
    }

    pub fn count(&self) -> Result<usize> {
        self.value("SELECT count(*) FROM runs", [])
    }

    /// The number of the run that started last.
    pub fn newest(&self) -> Result<Option<i64>> {
        let query = "SELECT (SELECT number FROM runs ORDER BY started DESC, number DESC)";
        self.value(query, [])
    }

    /// The number of a run whose id starts with `prefix`, and how many such runs there are.
    pub fn match_prefix(&self, prefix: &str) -> Result<(Option<i64>, u64)> {
        let query = "SELECT max(number), count(*) FROM runs WHERE id >= ?1 AND id < ?1 || 'g'";
        self.one(query, [prefix])
    }

    /// The numbers greater than `number`, in the order in which their runs were added.
    pub fn numbers_after(&self, number: i64) -> Result<Vec<i64>> {
        let query = "SELECT number FROM runs WHERE number > ? ORDER BY number";
        let rows = self.all(query, [number])?;
        Ok(rows.into_iter().map(|(number,)| number).collect())
    }

    /// The ids that start with `prefix`, of the runs that are in the ledger and have been deleted.
    pub fn deleted_runs(&self, prefix: &str) -> Result<Vec<String>> {
        let query = "SELECT run FROM ledger WHERE substr(run, 1, length(?1)) = ?1 AND event = ?2
                     AND run NOT IN (SELECT id FROM runs)";
        let rows = self.all(query, [prefix, ledger::BEGUN])?;
        Ok(rows.into_iter().map(|(id,)| id).collect())
    }

    /// For each directory that several runs were given, when the last one started, in microseconds.
    pub fn reused_directories(&self) -> Result<HashMap<String, i64>> {
        let query = "
            SELECT coalesce(first.entry ->> '$.header.directory', ''), max(started) FROM runs
            JOIN entries AS first ON first.run = number AND first.position = 0
            WHERE json_valid(first.entry) GROUP BY 1 HAVING count(*) > 1";
        Ok(self.all(query, [])?.into_iter().collect())
    }

    pub fn signature(&self, run: i64) -> Result<Signature> {
        self.with(|connection| Signature::of_run(connection, run))
    }

    /// The text of a run's verdict if it has one, and otherwise of its header.
    pub fn verdict_or_header(&self, run: i64) -> Result<String> {
        let query = "SELECT entry FROM entries WHERE run = ?1
                     AND (position = 0 OR (SELECT writer IS NULL FROM runs WHERE number = ?1))
                     ORDER BY position DESC LIMIT 1";
        let stored = self.value(query, [run])?;
        self.with(|connection| delta::expand(connection, stored))
    }

    pub fn first_and_last_rows(&self, run: i64) -> Result<Option<(ChainRow, ChainRow)>> {
        let first = self.page(run, i64::MIN, "LIMIT 1")?.pop_front();
        let last = self.page(run, i64::MIN, "DESC LIMIT 1")?.pop_front();
        Ok(first.zip(last))
    }

    /// The rows of a run's chain that come after a position, in order.
    pub fn rows(&self, run: i64, mut after: i64) -> impl Iterator<Item = Result<ChainRow>> + '_ {
        let mut page = VecDeque::new();
        let mut next = move || {
            if page.is_empty() {
                page = self.page(run, after, "LIMIT 500")?;
            }
            Ok(page.pop_front().inspect(|row: &ChainRow| after = row.position))
        };
        std::iter::from_fn(move || next().transpose())
    }

    fn page(&self, run: i64, after: i64, order: &str) -> Result<VecDeque<ChainRow>> {
        let query = format!(
            "SELECT position, entry, link FROM entries WHERE run = ? AND position > ?
             ORDER BY position {order}"
        );
        let rows = self.all(&query, [run, after])?;
        self.with(|connection| {
            let row = |(position, stored, link)| {
                Ok(ChainRow { position, text: delta::expand(connection, stored)?, link })
            };
            rows.into_iter().map(row).collect()
        })
    }
}
