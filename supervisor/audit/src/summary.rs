//! What a ranking needs of a run. Most of a record is limits and package lists, which this skips.

use std::sync::Arc;

use jiff::Timestamp;
use parlatory_common::Result;
use parlatory_record::{Blame, Conditions, Digests, Fingerprint, Mode, Outcome};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use crate::RunReader;
use crate::database::Database;

/// A run's verdict if it has one, and otherwise its header.
const ENTRY: &str = "
    SELECT entry FROM entries WHERE run = ?1
    AND (position = 0 OR (SELECT writer IS NULL FROM runs WHERE number = ?1))
    ORDER BY position DESC LIMIT 1";

/// Some keys of a [`Record`](parlatory_record::Record).
#[derive(Deserialize)]
pub struct RunSummary {
    pub run_id: String,
    pub mode: Mode,
    pub program: String,
    pub started_at: Timestamp,
    pub digests: Digests,
    pub conditions: Option<Conditions>,
    pub fingerprint: Option<Fingerprint>,
    /// `None` while it runs.
    pub outcome: Option<Outcome>,
    pub blame: Option<Blame>,
    pub metrics: Option<Map<String, Value>>,
    pub correct: Option<bool>,
    #[serde(default)]
    pub faults: Vec<IgnoredAny>,
    #[serde(default)]
    pub unlisted_exceptions: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Header(RunSummary),
    Verdict { record: RunSummary },
}

impl RunReader {
    /// Visits every run, oldest first in each partition.
    pub fn summaries(&self, mut visit: impl FnMut(RunSummary) -> Result<()>) -> Result<()> {
        let read = |database: &Arc<Database>| {
            database.numbers("", |number| {
                let (text,): (String,) = database.one(ENTRY, [number])?;
                let (Entry::Header(run) | Entry::Verdict { record: run }) =
                    serde_json::from_str(&text).map_err(|_| {
                        database.damaged("a run cannot be read; see `parlatory audit verify`")
                    })?;
                visit(run)
            })
        };
        self.databases.iter().try_for_each(read)
    }
}
