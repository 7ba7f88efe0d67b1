//! One of a store's two databases, as its readers see it.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use parlatory_common::{Error, Result};
use parlatory_store::chain::Payload;
use parlatory_store::{Partition, Store, ledger, payload};
use rusqlite::{Connection, Params};

use crate::StoredRun;
use crate::origin::{Origin, Row};

/// Rows are read a page at a time, so that no reader holds a lock for long.
const RUNS: &str = "
    SELECT started, number FROM runs WHERE (started, number) > (?2, ?3)
    AND substr(id, 1, length(?1)) = ?1 ORDER BY started, number LIMIT 500";

pub(super) struct Database {
    pub store: Store,
    pub partition: Partition,
    connection: Mutex<Connection>,
}

impl Database {
    pub fn new(store: &Store, partition: Partition, connection: Connection) -> Arc<Self> {
        Arc::new(Self {
            store: store.clone(),
            partition,
            connection: connection.into(),
        })
    }

    pub fn open(store: &Store, partition: Partition) -> Result<Option<Arc<Self>>> {
        Ok((store.existing(partition)?).map(|connection| Self::new(store, partition, connection)))
    }

    pub fn path(&self) -> PathBuf {
        self.store.dir().join(self.partition.file())
    }

    pub fn damaged(&self, what: impl std::fmt::Display) -> Error {
        Error::damaged(&self.path(), what)
    }

    pub fn with<T>(&self, action: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let connection = self.connection.lock();
        action(&connection.unwrap_or_else(PoisonError::into_inner))
            .map_err(|error| self.store.failure(self.partition, error))
    }

    pub fn execute(&self, statements: &str) -> Result<()> {
        self.with(|connection| connection.execute_batch(statements))
    }

    /// Lets `action` read one state of the database, whatever others write meanwhile.
    pub fn reading<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction("BEGIN", action)
    }

    /// Keeps all that `action` writes, or nothing. Other writers wait.
    pub fn writing<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction("BEGIN IMMEDIATE", action)
    }

    fn transaction<T>(&self, begin: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute(begin)?;
        (action().and_then(|value| self.execute("COMMIT").map(|()| value)))
            .inspect_err(|_| _ = self.execute("ROLLBACK"))
    }

    /// Every row of a query, as tuples.
    pub fn all<T>(&self, query: &str, parameters: impl Params) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        self.with(|connection| {
            let mut query = connection.prepare_cached(query)?;
            query.query_map(parameters, |row| row.try_into())?.collect()
        })
    }

    /// The only row of a query, as a tuple.
    pub fn one<T>(&self, query: &str, parameters: impl Params) -> Result<T>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        self.with(|connection| {
            (connection.prepare_cached(query)?).query_one(parameters, |row| row.try_into())
        })
    }

    /// The detail of a run's event in the ledger.
    pub fn event(&self, event: &str, run: &str) -> Result<Option<String>> {
        self.with(|connection| ledger::find(connection, event, run))
    }

    pub fn payload(&self, payload: &Payload) -> Result<Option<Vec<u8>>> {
        self.with(|connection| payload::get(connection, payload))
    }

    pub fn id(&self, number: i64) -> Result<String> {
        let (id,) = self.one("SELECT id FROM runs WHERE number = ?", [number])?;
        Ok(id)
    }

    pub fn number(&self, id: &str) -> Result<Option<i64>> {
        let (number,) = self.one("SELECT (SELECT number FROM runs WHERE id = ?)", [id])?;
        Ok(number)
    }

    /// Visits the number of each run whose id starts with `prefix`, oldest first.
    pub fn numbers<E: From<Error>>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(i64) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let mut after = Some((i64::MIN, i64::MIN));
        while let Some((started, number)) = after {
            let page = self.all(RUNS, (prefix, started, number))?;
            after = page.last().copied();
            page.into_iter().try_for_each(|(_, number)| visit(number))?;
        }
        Ok(())
    }

    pub fn run(self: &Arc<Self>, number: i64) -> Result<StoredRun> {
        let first = self.page(number, i64::MIN, "LIMIT 1")?.pop_front();
        let last = self.page(number, i64::MIN, "DESC LIMIT 1")?.pop_front();
        StoredRun::new(Origin::Store(self.clone(), number), first.zip(last))
    }

    /// The rows of a run's chain that come after a position, in order.
    pub fn rows(&self, run: i64, mut after: i64) -> impl Iterator<Item = Result<Row>> + '_ {
        let mut page = VecDeque::new();
        let mut next = move || {
            if page.is_empty() {
                page = self.page(run, after, "LIMIT 500")?;
            }
            Ok(page.pop_front().inspect(|row: &Row| after = row.position))
        };
        std::iter::from_fn(move || next().transpose())
    }

    fn page(&self, run: i64, after: i64, order: &str) -> Result<VecDeque<Row>> {
        let query = format!(
            "SELECT position, entry, link FROM entries WHERE run = ? AND position > ?
             ORDER BY position {order}"
        );
        let row = |(position, text, link)| Row {
            position,
            text,
            link,
        };
        let rows = self.all(&query, [run, after])?;
        Ok(rows.into_iter().map(row).collect())
    }
}
