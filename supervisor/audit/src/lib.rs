//! Reads runs back from a store or a pack: to verify, pack, merge, attest, lint, replay and report.

mod attest;
mod calls;
mod database;
mod files;
mod format_1;
mod gaps;
mod index;
pub mod lint;
mod merge;
mod origin;
mod pack;
mod prune;
mod related;
pub mod replay;
pub mod report;
mod standing;
mod stored;
mod summary;
mod verify;
pub mod walk;

use std::sync::Arc;

pub use attest::PREDICATE_TYPE;
pub use calls::StoredCall;
use database::Database;
pub use files::StoredFile;
pub use format_1::Format1;
pub use index::RunIndex;
pub use merge::{Merged, Merger};
pub use pack::{Pack, PackContents};
use parlatory_common::{Error, Result};
use parlatory_store::{Partition, Store, ledger};
pub use prune::{Pruned, prune};
pub use standing::TrustStatus;
pub use stored::StoredRun;
pub use summary::RunSummary;
pub use verify::{Caveat, Verification, VerifiedRun, Verifier};

const LAST: &str = "SELECT number, 1 FROM runs ORDER BY started DESC, number DESC LIMIT 1";
const BY_PREFIX: &str = "
    SELECT max(number), count(*) FROM runs WHERE id >= ?1 AND id < ?1 || 'g' HAVING count(*) > 0";
const ONCE_HAD: &str = "SELECT run FROM ledger WHERE run >= ?1 AND run < ?1 || 'g' AND event = ?2";

const SEALED_ID_DIGITS: usize = 6;

/// The runs of a store.
pub struct RunReader {
    store: Store,
    databases: Vec<Arc<Database>>,
}

impl RunReader {
    pub fn open(store: &Store, partitions: &[Partition]) -> Result<Self> {
        let mut databases = Vec::new();
        for &partition in partitions {
            databases.extend(Database::open(store, partition)?);
        }
        let store = store.clone();
        Ok(Self { store, databases })
    }

    /// Visits the runs whose ids start with `prefix`, oldest first in each partition.
    pub fn runs<E: From<Error>>(
        &self,
        prefix: &str,
        mut visit: impl FnMut(StoredRun) -> std::result::Result<(), E>,
    ) -> std::result::Result<(), E> {
        (self.databases.iter())
            .try_for_each(|database| database.numbers(prefix, |it| visit(database.run(it)?)))
    }

    /// Every spent attempt, running ones too, oldest first.
    pub fn attempts(&self) -> Result<Vec<StoredRun>> {
        let mut attempts = Vec::new();
        self.runs("", |run| {
            attempts.extend(run.record.spent_attempt().then_some(run));
            Ok::<_, Error>(())
        })?;
        // A merged run has its place by time, and not by when it came.
        attempts.sort_by_key(|run| run.record.started_at);
        Ok(attempts)
    }

    /// How many runs there are.
    pub fn count(&self) -> Result<usize> {
        let count = |it: &Arc<Database>| it.one("SELECT count(*) FROM runs", []);
        (self.databases.iter())
            .map(|it| count(it).map(|(count,): (usize,)| count))
            .sum()
    }

    /// The run that `name` means: the start of one run's id, or `last` for the newest in search.
    pub fn find(&self, name: &str) -> Result<StoredRun> {
        let (database, number) = self.locate(name)?;
        database.run(number)
    }

    fn locate(&self, name: &str) -> Result<(Arc<Database>, i64)> {
        let (prefix, mut newest, mut count) = (name.to_ascii_lowercase(), None, 0);
        // Only its own id opens a sealed run, and neither `last` nor a stray digit is one.
        let databases = (self.databases.iter()).filter(|database| {
            database.partition == Partition::Search || name.len() >= SEALED_ID_DIGITS
        });
        for database in databases.clone() {
            let found: Vec<(i64, u64)> = match name {
                "last" => database.all(LAST, [])?,
                _ => database.all(BY_PREFIX, [&prefix])?,
            };
            for (number, matches) in found {
                newest = Some((database.clone(), number));
                count += matches;
            }
        }
        for database in databases.filter(|_| count == 0) {
            let had = database.all::<(String,)>(ONCE_HAD, [&prefix, ledger::BEGUN])?;
            if let Some((id,)) = had.first() {
                return Err(database.damaged(format!("run {id}: {}", verify::DELETED)));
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
