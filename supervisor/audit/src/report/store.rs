//! What the page shows of a store: its search runs, and nothing sealed.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use jiff::Timestamp;
use parlatory_common::{Error, Result};
use parlatory_record::{Blame, Conditions, Mode, Outcome};
use parlatory_store::{Partition, Store};
use serde::Serialize;

use crate::{Format1, RunReader, StoredRun};

#[derive(Serialize)]
pub struct StoreReport {
    directory: String,
    /// The one that was run last comes first.
    tasks: Vec<Task>,
}

/// The runs whose scores can be compared, oldest first.
#[derive(Default, Serialize)]
struct Task {
    name: String,
    version: String,
    runs: Vec<Run>,
}

#[derive(Serialize)]
struct Run {
    run_id: String,
    program: String,
    mode: Mode,
    started_at: Timestamp,
    running: bool,
    outcome: Outcome,
    blame: Option<Blame>,
    reason: Option<String>,
    score: Option<f64>,
    correct: Option<bool>,
    /// Whether it may count as the best.
    ranked: bool,
    rpc_calls: u64,
    faults: u64,
}

impl StoreReport {
    pub fn new(store: &Store) -> Result<Self> {
        let mut tasks = BTreeMap::<_, Task>::new();
        let mut format_1 = Format1::default();
        RunReader::open(store, &[Partition::Search])?.runs("", |run| {
            let record = &run.record;
            let name = match &record.fingerprint {
                Some(task) => task.directory.rsplit('/').next().unwrap_or_default(),
                None => &record.task,
            };
            let conditions = match (&record.conditions, &record.fingerprint) {
                (None, Some(_)) => format_1.conditions(&record.digests, || Ok(run.clone()))?,
                (conditions, _) => conditions.clone(),
            };
            let conditions = conditions.unwrap_or_else(|| {
                let digests = &record.digests;
                let conditions = Conditions {
                    data: digests.task.clone(),
                    limits: digests.policy.clone(),
                    interpreter: digests.interpreter.clone(),
                    packages: digests.packages.clone(),
                    ..Conditions::default()
                };
                conditions.with_digest()
            });
            let task = tasks.entry(conditions.digest.clone()).or_default();
            let caveat = if record.separated { "" } else { " (one jail: scores not protected)" };
            (task.name, task.version) = (format!("{name}{caveat}"), conditions.id().into());
            task.runs.push(run.into());
            Ok::<_, Error>(())
        })?;
        let mut tasks: Vec<_> = tasks.into_values().collect();
        tasks.sort_by_key(|task| Reverse(task.runs.last().map(|run| run.started_at)));
        let directory = store.dir().display().to_string();
        Ok(Self { directory, tasks })
    }
}

impl From<StoredRun> for Run {
    fn from(StoredRun { record, running, .. }: StoredRun) -> Self {
        let score = record.score();
        Self {
            ranked: score.is_some()
                && (record.mode, record.outcome) == (Mode::Production, Outcome::Completed)
                && record.correct == Some(true),
            faults: record.unlisted_exceptions.saturating_add(record.faults.len() as u64),
            run_id: record.run_id,
            program: record.program,
            mode: record.mode,
            started_at: record.started_at,
            running,
            outcome: record.outcome,
            blame: record.blame,
            reason: record.reason,
            score,
            correct: record.correct,
            rpc_calls: record.rpc_calls,
        }
    }
}
