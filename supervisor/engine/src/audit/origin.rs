//! Where a run's bytes are.

use std::collections::VecDeque;
use std::fmt::Display;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::{Connection, Params};

use super::Stored;
use crate::error::{Error, Result};
use crate::store::chain::{Entry, Link, Payload};
use crate::store::{Book, Store, ledger, payload};

/// One of a store's two databases.
pub(super) struct Database {
    pub store: Store,
    pub book: Book,
    connection: Mutex<Connection>,
}

/// An entry of a chain, as it is stored.
pub(super) struct Row {
    pub position: i64,
    pub text: String,
    pub link: Link,
}

pub(super) enum Origin {
    Store(Arc<Database>, i64),
}

impl Database {
    pub fn open(store: &Store, book: Book) -> Result<Option<Arc<Self>>> {
        Ok(store.existing(book)?.map(|connection| {
            let store = store.clone();
            Arc::new(Self {
                store,
                book,
                connection: connection.into(),
            })
        }))
    }

    pub fn path(&self) -> PathBuf {
        self.store.dir().join(self.book.file())
    }

    pub fn with<T>(&self, action: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let connection = self
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        action(&connection).map_err(|error| self.store.failure(self.book, error))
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

    /// The detail of a run's event in the ledger.
    pub fn event(&self, event: &str, run: &str) -> Result<Option<String>> {
        self.with(|connection| ledger::find(connection, event, run))
    }

    pub fn payload(&self, payload: &Payload) -> Result<Option<Vec<u8>>> {
        self.with(|connection| payload::get(connection, payload))
    }

    pub fn run(self: &Arc<Self>, number: i64) -> Result<Stored> {
        let first = self.rows(number, i64::MIN, "LIMIT 1")?.pop_front();
        let last = self.rows(number, i64::MIN, "DESC LIMIT 1")?.pop_front();
        Stored::new(
            Origin::Store(self.clone(), number),
            self.book,
            first.zip(last),
        )
    }

    fn rows(&self, run: i64, after: i64, order: &str) -> Result<VecDeque<Row>> {
        let query = format!(
            "SELECT position, entry, link FROM entries WHERE run = ? AND position > ?
             ORDER BY position {order}"
        );
        let row = |(position, text, link)| Row {
            position,
            text,
            link,
        };
        Ok(self
            .all(&query, [run, after])?
            .into_iter()
            .map(row)
            .collect())
    }
}

impl Origin {
    /// An error for what no honest writer would have left.
    pub fn damaged(&self, what: impl Display) -> Error {
        let Self::Store(database, _) = self;
        Error::damaged(&database.path(), what)
    }

    pub fn parse(&self, row: &Row) -> Result<Entry> {
        serde_json::from_str(&row.text).map_err(|error| {
            self.damaged(format!("entry {} cannot be read: {error}", row.position))
        })
    }

    /// The chain's rows, in order.
    pub fn rows(&self) -> Box<dyn Iterator<Item = Result<Row>> + '_> {
        let Self::Store(database, run) = self;
        let (mut page, mut after) = (VecDeque::new(), i64::MIN);
        let mut next = move || {
            if page.is_empty() {
                page = database.rows(*run, after, "LIMIT 500")?;
            }
            Ok(page.pop_front().inspect(|row: &Row| after = row.position))
        };
        Box::new(std::iter::from_fn(move || next().transpose()))
    }
}
