//! Reads the record of runs back.

mod calls;
mod files;
mod gaps;
pub mod lint;
mod origin;
pub mod report;
mod stored;
pub(crate) mod walk;

use std::sync::Arc;

pub use calls::StoredCall;
pub use files::StoredFile;
pub use stored::Stored;

use crate::error::{Error, Result};
use crate::store::{Book, Store};
use origin::Database;

/// Runs are listed a page at a time, so that no reader holds a lock for long.
const PAGE: &str = "
    SELECT started, number FROM runs WHERE (started, number) > (?2, ?3)
    AND substr(id, 1, length(?1)) = ?1 ORDER BY started, number LIMIT 500";

const LAST: &str = "SELECT number, 1 FROM runs ORDER BY started DESC, number DESC LIMIT 1";
const BY_PREFIX: &str = "
    SELECT max(number), count(*) FROM runs WHERE id >= ?1 AND id < ?1 || 'g' HAVING count(*) > 0";

const SEALED_ID_DIGITS: usize = 6;

/// The runs of a store.
pub struct Audit {
    store: Store,
    databases: Vec<Arc<Database>>,
}

impl Audit {
    pub fn open(store: &Store, books: &[Book]) -> Result<Self> {
        let mut databases = Vec::new();
        for &book in books {
            databases.extend(Database::open(store, book)?);
        }
        let store = store.clone();
        Ok(Self { store, databases })
    }

    /// Visits the runs whose ids start with `prefix`, oldest first in each book.
    pub fn runs<E: From<Error>>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(Stored) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        self.numbers(prefix, |database, number| visit(database.run(number)?))
    }

    /// The run that `name` means: the start of one run's id, or `last` for the newest in search.
    pub fn find(&self, name: &str) -> Result<Stored> {
        let (database, number) = self.locate(name)?;
        database.run(number)
    }

    fn locate(&self, name: &str) -> Result<(Arc<Database>, i64)> {
        let (mut newest, mut count) = (None, 0);
        for database in &self.databases {
            let found: Vec<(i64, u64)> = match name {
                // Only its own id opens a sealed run, and neither `last` nor a stray digit is one.
                _ if database.book == Book::Sealed && name.len() < SEALED_ID_DIGITS => continue,
                "last" => database.all(LAST, [])?,
                prefix => database.all(BY_PREFIX, [prefix.to_ascii_lowercase()])?,
            };
            for (number, matches) in found {
                newest = Some((database.clone(), number));
                count += matches;
            }
        }
        let message = match newest {
            Some(run) if count == 1 => return Ok(run),
            Some(_) => format!("has {count} runs whose id starts with {name:?}; give more of it"),
            None if name == "last" => "has no search runs yet".into(),
            None => format!("has no run whose id starts with {name:?}; see `parlatory audit list`"),
        };
        Err(Error::invalid(self.store.dir(), message))
    }

    /// Visits each run's database and number, without reading its chain.
    fn numbers<E: From<Error>>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(&Arc<Database>, i64) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        for database in &self.databases {
            let mut after = Some((i64::MIN, i64::MIN));
            while let Some((started, number)) = after {
                let page = database.all(PAGE, (prefix, started, number))?;
                after = page.last().copied();
                for (_, number) in page {
                    visit(database, number)?;
                }
            }
        }
        Ok(())
    }
}
