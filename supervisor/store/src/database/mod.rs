//! A store's two SQLite databases. Other crates reach them only through [`Database`].

mod chain_tip;
mod check;
pub(crate) mod delta;
mod import;
mod open;
mod prune;
mod query;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

pub(crate) use chain_tip::ChainTip;
pub use import::RunImport;
pub(crate) use open::write_transaction;
use parlatory_common::{Error, Result};
pub use prune::PayloadSweeper;
use rusqlite::types::FromSql;
use rusqlite::{Connection, Params};

use crate::{Partition, Store};

/// One connection to one partition, which its readers share.
pub struct Database {
    pub store: Store,
    pub partition: Partition,
    connection: Mutex<Connection>,
}

impl Database {
    /// Opens the database, and creates it if there is none.
    pub fn create(store: &Store, partition: Partition) -> Result<Arc<Self>> {
        Ok(Self::new(store, partition, store.connect(partition)?))
    }

    /// `None` if there is no such database.
    pub fn open(store: &Store, partition: Partition) -> Result<Option<Arc<Self>>> {
        let connection = store.connect_existing(partition)?;
        Ok(connection.map(|connection| Self::new(store, partition, connection)))
    }

    fn new(store: &Store, partition: Partition, connection: Connection) -> Arc<Self> {
        Arc::new(Self { store: store.clone(), partition, connection: connection.into() })
    }

    pub fn path(&self) -> PathBuf {
        self.store.dir().join(self.partition.file())
    }

    pub fn damaged(&self, what: impl std::fmt::Display) -> Error {
        Error::damaged(&self.path(), what)
    }

    fn with<T>(&self, action: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let connection = self.connection.lock();
        action(&connection.unwrap_or_else(PoisonError::into_inner))
            .map_err(|error| self.store.failure(self.partition, error))
    }

    fn execute(&self, statements: &str) -> Result<()> {
        self.with(|connection| connection.execute_batch(statements))
    }

    /// Lets `action` read one state of the database, whatever others write meanwhile.
    pub fn reading<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction("BEGIN", action)
    }

    /// Commits all that `action` writes, or nothing. Other writers wait.
    pub fn writing<T>(&self, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.transaction("BEGIN IMMEDIATE", action)
    }

    fn transaction<T>(&self, begin: &str, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.execute(begin)?;
        action()
            .and_then(|value| self.execute("COMMIT").map(|()| value))
            .inspect_err(|_| _ = self.execute("ROLLBACK"))
    }

    /// Every row of a query, as tuples.
    fn all<T>(&self, query: &str, parameters: impl Params) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        self.with(|connection| {
            let mut query = connection.prepare_cached(query)?;
            query.query_map(parameters, |row| row.try_into())?.collect()
        })
    }

    /// The only row of a query, as a tuple.
    fn one<T>(&self, query: &str, parameters: impl Params) -> Result<T>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        self.with(|connection| {
            connection.prepare_cached(query)?.query_one(parameters, |row| row.try_into())
        })
    }

    /// The only column of the only row.
    fn value<T: FromSql>(&self, query: &str, parameters: impl Params) -> Result<T> {
        self.one(query, parameters).map(|(value,)| value)
    }
}
