//! Candidates with their evidence and train results, in a database that Kernaut can use too.

mod listing;
mod searches;
mod trials;

use std::path::{Path, PathBuf};

use jiff::Timestamp;
pub use listing::{Entry, Group};
use parlatory_benchmarks::Suite;
use parlatory_common::Error;
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator::{EvaluationRecord, EvidenceRecord};
use parlatory_evaluator_base::{Bundle, Origin};
use rusqlite::{Connection, ErrorCode, OpenFlags, Transaction, TransactionBehavior, params};
use serde::Serialize;
pub use trials::{Draft, Trial};

use crate::kernel_store::make_parent;
use crate::{Result, Submission};

pub struct Archive {
    path: PathBuf,
    connection: Connection,
}

impl Archive {
    /// Opens the archive at `path` for writing, and makes it if there is none. The journal mode is
    /// left as it is: the default works on any file system.
    pub fn create(path: &Path) -> Result<Self> {
        make_parent(path).map_err(|error| unusable(path, error))?;
        let mut archive = Self::connect(path, OpenFlags::SQLITE_OPEN_CREATE)?;
        archive.write(|transaction| transaction.execute_batch(include_str!("schema.sql")))?;
        Ok(archive)
    }

    /// Opens an archive that exists, and will not change it.
    pub fn open(path: &Path) -> Result<Self> {
        if let Ok(false) = path.try_exists() {
            let message = "there is no such archive; `kernel score` makes one, \
                           and `kernel archive` lists those in the store";
            return Err(Error::invalid(path, message));
        }
        let archive = Self::connect(path, OpenFlags::empty())?;
        archive.read(|connection| connection.pragma_update(None, "query_only", true))?;
        Ok(archive)
    }

    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        tracing::debug!(?path, "opening the kernel archive");
        // Absolute, so that SQLite cannot mistake the name for a URI or for `:memory:`.
        let absolute = std::path::absolute(path).map_err(|error| unusable(path, error))?;
        let connection =
            Connection::open_with_flags(absolute, flags | OpenFlags::SQLITE_OPEN_READ_WRITE);
        let archive = Self {
            path: path.to_owned(),
            connection: connection.map_err(|error| unusable(path, error))?,
        };
        let is_foreign = archive.read(|connection| {
            connection.busy_handler(Some(parlatory_store::waiting::for_database))?;
            let sql = "SELECT count(*) > 0 AND NOT max(name = 'candidates') FROM sqlite_schema";
            connection.query_one(sql, [], |row| row.get(0))
        })?;
        if is_foreign { Err(unusable(path, "it is another kind of database")) } else { Ok(archive) }
    }

    pub(crate) fn add(
        &mut self,
        bundle: &Bundle,
        origin: Origin,
        evidence: &EvidenceRecord,
        evaluation: Option<&EvaluationRecord>,
    ) -> Result<()> {
        self.write(|transaction| insert(transaction, bundle, origin, evidence, evaluation))
    }

    /// Adds it unless the archive has it under its protocol.
    pub(crate) fn add_baseline(
        &mut self,
        bundle: &Bundle,
        evidence: impl FnOnce() -> EvidenceRecord,
        record: &EvaluationRecord,
    ) -> Result<()> {
        self.write(|transaction| {
            let sql = "SELECT 1 FROM evaluations WHERE candidate_id = ? AND instr(payload, ?)";
            let digest = &record.metadata.protocol.protocol_digest;
            if transaction.prepare(sql)?.exists([&record.candidate_id, digest])? {
                Ok(())
            } else {
                insert(transaction, bundle, Origin::Baseline, &evidence(), Some(record))
            }
        })
    }

    /// The newest findings on a candidate, if they are a rejection or its score on `suite`.
    pub(crate) fn findings(&self, id: &str, suite: &Suite) -> Result<Option<BundleFindings>> {
        let newest = |table| {
            let sql = format!(
                "SELECT payload FROM {table} WHERE candidate_id = ? ORDER BY id DESC LIMIT 1"
            );
            self.payloads(&sql, id).map(|mut found| found.pop().unwrap_or_default())
        };
        let Ok(evidence) = serde_json::from_str::<EvidenceRecord>(&newest("evidence")?) else {
            return Ok(None);
        };
        let mut findings = BundleFindings::from(evidence);
        if findings.evidence.rejection().is_some() {
            return Ok(Some(findings));
        }
        let evaluation = serde_json::from_str(&newest("evaluations")?);
        findings.evaluation = evaluation.ok().filter(|record| is_on(record, suite));
        Ok(findings.evaluation.is_some().then_some(findings))
    }

    /// The accepted candidates that are not baselines, oldest first.
    pub fn discoveries(&self) -> Result<Vec<Submission>> {
        let mut candidates = self.candidates()?;
        candidates.retain(|(entry, _)| entry.accepted && entry.origin == Origin::Discovered);
        candidates.iter().map(|(entry, payload)| self.submission(entry, payload)).collect()
    }

    /// The one candidate whose id starts with `prefix`.
    pub fn find(&self, prefix: &str) -> Result<Submission> {
        let mut candidates = self.candidates()?;
        candidates.retain(|(entry, _)| entry.candidate_id.starts_with(prefix));
        match &candidates[..] {
            [(entry, payload)] => self.submission(entry, payload),
            found => {
                let count = found.len();
                let message = format!(
                    "has {count} candidates whose id starts with {prefix:?}; \
                     `kernel archive` lists the ids"
                );
                Err(Error::invalid(&self.path, message))
            }
        }
    }

    fn submission(&self, entry: &Entry, payload: &str) -> Result<Submission> {
        let label = format!("archive:{}", entry.candidate_id);
        match Bundle::parse(payload) {
            Ok(bundle) => Ok(Submission { label, bundle }),
            Err(problems) => Err(unusable(
                &self.path,
                format_args!("candidate {}: {}", entry.candidate_id, problems[0]),
            )),
        }
    }

    /// The one column of the rows that `sql` finds for `key`.
    fn payloads(&self, sql: &str, key: &str) -> Result<Vec<String>> {
        self.read(|connection| {
            connection.prepare(sql)?.query_map([key], |row| row.get(0))?.collect()
        })
    }

    fn execute(&mut self, sql: &str, values: impl rusqlite::Params) -> Result<()> {
        self.write(|transaction| transaction.execute(sql, values).map(drop))
    }

    fn read<T>(&self, query: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        query(&self.connection).map_err(|error| blame(&self.path, error))
    }

    fn write(
        &mut self,
        change: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<()>,
    ) -> Result<()> {
        self.connection
            .transaction_with_behavior(TransactionBehavior::Immediate)
            .and_then(|transaction| change(&transaction).and_then(|()| transaction.commit()))
            .map_err(|error| blame(&self.path, error))
    }
}

fn is_on(record: &EvaluationRecord, suite: &Suite) -> bool {
    record.metadata.protocol == suite.protocol_id
        && record.rollouts().map(|rollouts| rollouts.length) == suite.rollout_length()
}

fn insert(
    transaction: &Transaction<'_>,
    bundle: &Bundle,
    origin: Origin,
    evidence: &EvidenceRecord,
    evaluation: Option<&EvaluationRecord>,
) -> rusqlite::Result<()> {
    let id = bundle.candidate_id();
    let now = Timestamp::now();
    let payload = bundle.payload(origin, now);
    transaction.execute(
        "INSERT OR IGNORE INTO candidates VALUES (?, ?, ?, ?, ?)",
        params![id, bundle.name, bundle.contract.to_string(), payload, iso(now)],
    )?;
    let (tier, accepted) = (evidence.tier, evidence.accepted);
    transaction.execute(
        "INSERT INTO evidence VALUES (NULL, ?, ?, ?, ?, ?)",
        params![id, tier, accepted, json(evidence), iso(evidence.created_at)],
    )?;
    if let Some(record) = evaluation {
        let (score, seconds) = (record.score, record.runtime_seconds);
        transaction.execute(
            "INSERT INTO evaluations VALUES (NULL, ?, ?, ?, ?, ?)",
            params![id, score, seconds, json(record), iso(record.created_at)],
        )?;
    }
    Ok(())
}

fn json(record: &impl Serialize) -> String {
    serde_json::to_string(record).expect("a record's keys are strings")
}

/// As Python's `isoformat` writes it.
fn iso(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S%.6f+00:00").to_string()
}

fn blame(path: &Path, error: rusqlite::Error) -> Error {
    match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure | ErrorCode::DatabaseBusy) => {
            Error::host(format_args!("use {}", path.display()), error)
        }
        _ => unusable(path, error),
    }
}

fn unusable(path: &Path, why: impl std::fmt::Display) -> Error {
    let message = format!("cannot be used as a kernel archive: {why}; name another --archive");
    Error::invalid(path, message)
}
