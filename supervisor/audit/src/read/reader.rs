//! Lists and finds the runs of a store.

use std::sync::Arc;

use parlatory_common::{Error, Result};
use parlatory_store::{Database, Partition, Store};

use super::StoredRun;

pub const DELETED: &str = "the ledger has this run, but it has been deleted";
const SEALED_ID_DIGITS: usize = 6;

/// The runs of a store.
pub struct RunReader {
    store: Store,
    pub(super) databases: Vec<Arc<Database>>,
}

impl RunReader {
    pub fn open(store: &Store, partitions: &[Partition]) -> Result<Self> {
        let mut databases = Vec::new();
        for &partition in partitions {
            databases.extend(Database::open(store, partition)?);
        }
        Ok(Self { store: store.clone(), databases })
    }

    /// Visits the runs whose ids start with `prefix`, oldest first in each partition.
    pub fn runs<E: From<Error>>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(StoredRun) -> Result<(), E>,
    ) -> Result<(), E> {
        for database in &self.databases {
            database.numbers(prefix, |it| visit(StoredRun::load(database, it)?))?;
        }
        Ok(())
    }

    /// Every spent attempt, running ones too, oldest first.
    pub fn attempts(&self) -> Result<Vec<StoredRun>> {
        let mut attempts = Vec::new();
        self.runs("", |run| {
            attempts.extend(run.record.spent_attempt().then_some(run));
            Ok::<_, Error>(())
        })?;
        // Across both partitions.
        attempts.sort_by_key(|run| run.record.started_at);
        Ok(attempts)
    }

    /// How many runs there are.
    pub fn count(&self) -> Result<usize> {
        self.databases.iter().map(|it| it.count()).sum()
    }

    /// The run that `name` means: the start of one run's id, or `last` for the newest in search.
    pub fn find(&self, name: &str) -> Result<StoredRun> {
        let (database, number) = self.locate(name)?;
        StoredRun::load(&database, number)
    }

    pub(crate) fn locate(&self, name: &str) -> Result<(Arc<Database>, i64)> {
        let prefix = name.to_ascii_lowercase();
        let mut newest = None;
        let mut count = 0;
        // So that neither `last` nor a short prefix opens a sealed run by accident.
        let databases = self.databases.iter().filter(|database| {
            database.partition == Partition::Search || name.len() >= SEALED_ID_DIGITS
        });
        for database in databases.clone() {
            let (number, matches) = match name {
                "last" => (database.newest()?, 1),
                _ => database.match_prefix(&prefix)?,
            };
            if let Some(number) = number {
                newest = Some((database.clone(), number));
                count += matches;
            }
        }
        for database in databases.filter(|_| count == 0) {
            if let Some(id) = database.deleted_runs(&prefix)?.iter().min() {
                return Err(database.damaged(format!("run {id}: {DELETED}")));
            }
        }
        let message = match newest {
            Some(run) if count == 1 => return Ok(run),
            Some(_) => format!("has {count} runs whose id starts with {name:?}; give more of it"),
            None if name == "last" => "has no search runs yet".into(),
            None => format!(
                "has no run whose id starts with {name:?}; see `parlatory audit list`. A sealed \
                 run is listed with --sealed, and needs {SEALED_ID_DIGITS} digits of its id"
            ),
        };
        Err(Error::invalid(self.store.dir(), message))
    }
}
