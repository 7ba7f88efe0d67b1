//! What a ranking needs of a run. Most of a record is limits and package lists, which this skips.

use jiff::Timestamp;
use parlatory_common::Result;
use parlatory_record::{
    Blame, Conditions, Digests, Fingerprint, Kind, Mode, Outcome, Roles, Runtime,
};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Map, Value};

use super::RunReader;

/// Some keys of a [`Record`](parlatory_record::Record).
#[derive(Deserialize)]
pub struct RunSummary {
    pub run_id: String,
    #[serde(default)]
    pub kind: Option<Kind>,
    pub mode: Mode,
    pub program: String,
    pub started_at: Timestamp,
    pub digests: Digests,
    #[serde(default)]
    pub runtimes: Roles<Option<Runtime>>,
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
        for database in &self.databases {
            database.numbers("", |number| {
                let text = database.verdict_or_header(number)?;
                let (Entry::Header(run) | Entry::Verdict { record: run }) =
                    serde_json::from_str(&text).map_err(|_| {
                        database.damaged("a run cannot be read; see `parlatory audit verify`")
                    })?;
                visit(run)
            })?;
        }
        Ok(())
    }
}
