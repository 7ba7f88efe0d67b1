//! Reads the record of runs back from a store.

use std::path::PathBuf;

use rusqlite::Connection;

use crate::error::{Error, Result, Step};
use crate::record::Record;
use crate::store::chain::{CallEntry, Entry};
use crate::store::{Book, Store, payload};

/// Each run with its header and its last entry, which is its verdict once it has ended.
const RUNS: &str = "
    SELECT number, first.entry, last.entry, last.link FROM runs
    JOIN entries AS first ON first.run = number AND first.position = 0
    JOIN entries AS last ON last.run = number
        AND last.position = (SELECT max(position) FROM entries WHERE run = number)
    WHERE substr(id, 1, length(?1)) = ?1 ORDER BY number";

pub struct Audit {
    store: PathBuf,
    databases: Vec<(Book, Connection)>,
}

/// A run in the store.
pub struct Stored {
    /// While it runs, this holds only its header and its count of calls so far.
    pub record: Record,
    pub running: bool,
    pub book: Book,
    number: i64,
}

/// One call with its payloads, each JSON text. A payload that was past a budget is `None`.
pub struct StoredCall {
    pub entry: CallEntry,
    pub request: Option<String>,
    pub reply: Option<String>,
}

impl Audit {
    pub fn open(store: &Store, books: &[Book]) -> Result<Self> {
        let mut databases = Vec::new();
        for &book in books {
            databases.extend(store.existing(book)?.map(|database| (book, database)));
        }
        Ok(Self {
            store: store.dir().to_owned(),
            databases,
        })
    }

    /// Visits the runs whose ids start with `prefix`, oldest first in each book.
    pub fn runs<E: From<Error>>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(Stored) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        for (book, database) in &self.databases {
            let mut query = self.read(database.prepare(RUNS))?;
            let rows = query.query_map([prefix], |row| stored(*book, row));
            for run in self.read(rows)? {
                visit(self.read(run)?)?;
            }
        }
        Ok(())
    }

    /// The run that `name` means: `last`, or the start of one run's id.
    pub fn find(&self, name: &str) -> Result<Stored> {
        let prefixes = match name {
            "last" => self.newest_ids()?,
            prefix => vec![prefix.to_ascii_lowercase()],
        };
        let (mut newest, mut count) = (None::<Stored>, 0);
        for prefix in prefixes {
            self.runs(&prefix, |run| {
                count += 1;
                if (newest.as_ref()).is_none_or(|old| old.record.started_at < run.record.started_at)
                {
                    newest = Some(run);
                }
                Ok::<_, Error>(())
            })?;
        }
        let message = match newest {
            Some(run) if count == 1 || name == "last" => return Ok(run),
            Some(_) => format!("has {count} runs whose id starts with {name:?}; give more of it"),
            None if name == "last" => "has no runs yet".into(),
            None => format!("has no run whose id starts with {name:?}; see `parlatory audit list`"),
        };
        Err(Error::invalid(&self.store, message))
    }

    /// Visits a run's first `limit` calls, in order.
    pub fn calls<E: From<Error>>(
        &self,
        run: &Stored,
        limit: usize,
        mut visit: impl FnMut(StoredCall) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        let query = "SELECT entry FROM entries WHERE run = ? AND position > 0 ORDER BY position";
        for (_, database) in self.databases.iter().filter(|(book, _)| *book == run.book) {
            let mut query = self.read(database.prepare(query))?;
            let entries = self.read(query.query_map([run.number], |row| row.get(0)))?;
            for entry in entries.take(limit) {
                let Entry::Call(entry) = self.read(entry)? else {
                    break;
                };
                let text = |payload| match self.read(payload::get(database, payload))? {
                    Some(bytes) => self.read(String::from_utf8(bytes)).map(Some),
                    None => Ok(None),
                };
                let request = text(&entry.request)?;
                let reply = entry.reply.as_ref().map(text).transpose()?.flatten();
                visit(StoredCall {
                    entry,
                    request,
                    reply,
                })?;
            }
        }
        Ok(())
    }

    fn newest_ids(&self) -> Result<Vec<String>> {
        let query = "SELECT (SELECT id FROM runs ORDER BY number DESC LIMIT 1)";
        let newest = |(_, database): &(Book, Connection)| {
            self.read(database.query_row(query, [], |row| row.get(0)))
                .transpose()
        };
        self.databases.iter().filter_map(newest).collect()
    }

    fn read<T>(&self, result: std::result::Result<T, impl std::fmt::Display>) -> Result<T> {
        result.step(format_args!("read the store {}", self.store.display()))
    }
}

fn stored(book: Book, row: &rusqlite::Row<'_>) -> rusqlite::Result<Stored> {
    let (record, running) = match (row.get(1)?, row.get(2)?) {
        (_, Entry::Verdict(verdict)) => {
            let mut record = verdict.record;
            record.transcript_head = Some(crate::label(row.get::<_, [u8; 32]>(3)?.into()));
            (record, false)
        }
        (Entry::Header(header), last) => {
            let mut record = header.into_record();
            if let Entry::Call(call) = last {
                record.rpc_calls = call.index + 1;
            }
            (record, true)
        }
        _ => {
            let cause = "a chain does not start with a header";
            return Err(rusqlite::types::FromSqlError::Other(cause.into()).into());
        }
    };
    Ok(Stored {
        record,
        running,
        book,
        number: row.get(0)?,
    })
}
