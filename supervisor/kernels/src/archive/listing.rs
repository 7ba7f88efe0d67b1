//! What an archive holds, with comparable results kept together.

use std::cmp::Ordering;
use std::collections::{BTreeMap, HashMap};

use parlatory_benchmarks::Baseline;
use parlatory_evaluator_base::{Bundle, Origin};
use rusqlite::Row;
use serde::Serialize;
use serde_json::Value;

use super::Archive;
use crate::{Rank, Result};

/// Each candidate, oldest first, with its latest evidence.
const CANDIDATES: &str = "
    SELECT c.candidate_id, c.name, c.contract, c.payload, e.tier, e.accepted, e.payload,
           iif(json_valid(c.payload, 2), c.payload ->> 'origin' = 'baseline', NULL),
           EXISTS (SELECT 1 FROM evaluations WHERE candidate_id = c.candidate_id
                   AND iif(json_valid(payload), payload ->> '$.metadata.origin' = 'baseline'
                                               AND payload ->> '$.metadata.run_id' NOT NULL, 0))
    FROM candidates c
    LEFT JOIN evidence e ON e.id = (SELECT max(id) FROM evidence WHERE candidate_id = c.candidate_id)
    ORDER BY c.rowid";

const EVALUATIONS: &str =
    "SELECT candidate_id, score, runtime_seconds, payload FROM evaluations ORDER BY id";

/// A candidate, and its latest result under one protocol. The texts may come from anywhere.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Entry {
    pub candidate_id: String,
    pub name: String,
    pub contract: String,
    pub origin: Origin,
    pub tier: Option<i64>,
    pub accepted: bool,
    pub score: Option<f64>,
    pub runtime_seconds: Option<f64>,
    /// Episodes and rollouts together.
    pub failed_tasks: Option<u64>,
    pub selection_score: Option<f64>,
    pub functional_novelty: Option<f64>,
    /// Like the digest, null in a result that Kernaut wrote.
    pub protocol_name: Option<String>,
    pub protocol_digest: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol_note: Option<String>,
    /// Its latest evidence bars it from being scored.
    #[serde(skip)]
    pub is_rejected: bool,
}

/// Entries whose scores can be compared, the best first. The last group may have no scores.
pub struct Group(pub Vec<Entry>);

impl Archive {
    pub fn groups(&self) -> Result<Vec<Group>> {
        let mut entries: Vec<_> = self.candidates()?.into_iter().map(|(entry, _)| entry).collect();
        let ids = entries.iter().map(|entry| entry.candidate_id.clone());
        let places: HashMap<_, _> = ids.zip(0..).collect();

        let mut results = BTreeMap::<String, BTreeMap<usize, Entry>>::new();
        self.read(|connection| {
            let mut statement = connection.prepare(EVALUATIONS)?;
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                if let Some(&place) = places.get(&row.get::<_, String>(0)?) {
                    let (protocol, entry) = with_result(&entries[place], row)?;
                    results.entry(protocol).or_default().insert(place, entry);
                }
            }
            Ok(())
        })?;
        let is_scored = |entry: &Entry| {
            results.values().any(|group| group.contains_key(&places[&entry.candidate_id]))
        };
        entries.retain(|entry| !is_scored(entry));

        let scored = results.into_values().map(|group| group.into_values().collect::<Vec<_>>());
        let groups = scored.chain([entries]).filter(|group| !group.is_empty());
        Ok(groups.map(Group::ranked).collect())
    }

    /// Each candidate without a result, and its bundle's text.
    pub(super) fn candidates(&self) -> Result<Vec<(Entry, String)>> {
        self.read(|connection| connection.prepare(CANDIDATES)?.query_map([], candidate)?.collect())
    }
}

fn candidate(row: &Row<'_>) -> rusqlite::Result<(Entry, String)> {
    let payload: String = row.get(3)?;
    // In Kernaut a model can call its own work a baseline. Only our baselines have a run id.
    let is_baseline = row.get::<_, Option<bool>>(7)? == Some(true)
        && (row.get(8)?
            || Bundle::parse(&payload).is_ok_and(|bundle| Baseline::has_baseline_source(&bundle)));
    let accepted = row.get::<_, Option<bool>>(5)? == Some(true);
    let evidence = lenient(row.get(6)?);
    let last_check = evidence["checks"].as_array().and_then(|checks| checks.last());
    let entry = Entry {
        candidate_id: row.get(0)?,
        name: row.get(1)?,
        contract: row.get(2)?,
        origin: if is_baseline { Origin::Baseline } else { Origin::Discovered },
        tier: row.get(4)?,
        accepted,
        is_rejected: !accepted
            && last_check.is_none_or(|check| check["name"] != "contract_wrapper"),
        ..Entry::default()
    };
    Ok((entry, payload))
}

/// `candidate` with the result in `row`, and a key that is equal for comparable results.
fn with_result(candidate: &Entry, row: &Row<'_>) -> rusqlite::Result<(String, Entry)> {
    let metadata = &lenient(row.get(3)?)["metadata"];
    let text = |key: &str| metadata[key].as_str().map(str::to_owned);
    let failed = [&metadata["failed_tasks"], &metadata["bo"]["failed_tasks"]];
    let entry = Entry {
        score: Some(row.get(1)?),
        runtime_seconds: Some(row.get(2)?),
        failed_tasks: Some(failed.into_iter().flat_map(Value::as_u64).fold(0, u64::saturating_add)),
        selection_score: metadata["selection_score"].as_f64(),
        functional_novelty: metadata["functional_novelty"].as_f64(),
        protocol_name: text("protocol_name"),
        protocol_digest: text("protocol_digest"),
        protocol_note: text("protocol_note"),
        ..candidate.clone()
    };
    // Kernaut records no protocol, so only these fields distinguish its tasks.
    let clues =
        ["protocol_name", "protocol_digest", "benchmark", "split", "task_count", "n", "dimension"];
    Ok((clues.map(|key| metadata[key].to_string()).join(" "), entry))
}

/// Null if the payload is invalid: another tool may have written it, and the columns suffice.
fn lenient(payload: Option<String>) -> Value {
    serde_json::from_str(&payload.unwrap_or_default()).unwrap_or_default()
}

impl Entry {
    fn rank(&self) -> Rank {
        Rank {
            has_failures: self.failed_tasks > Some(0),
            score: self.score.unwrap_or(f64::NEG_INFINITY),
        }
    }

    /// Whether it is as good and as fast as `other`, and better in one. Failures outweigh speed.
    fn dominates(&self, other: &Self) -> bool {
        let (ours, theirs) = (self.rank(), other.rank());
        match ours.order(&theirs) {
            Ordering::Less if theirs.has_failures && !ours.has_failures => true,
            Ordering::Less => self.runtime_seconds <= other.runtime_seconds,
            Ordering::Equal => self.runtime_seconds < other.runtime_seconds,
            Ordering::Greater => false,
        }
    }
}

impl Group {
    pub fn ranked(mut entries: Vec<Entry>) -> Self {
        entries.sort_by(|a, b| a.is_rejected.cmp(&b.is_rejected).then(a.rank().order(&b.rank())));
        Self(entries)
    }

    /// The accepted, scored entries that no other beats on both score and time.
    pub fn frontier(mut self) -> Self {
        self.0.retain(|entry| entry.accepted && entry.score.is_some());
        let is_undominated = |entry: &&Entry| !self.0.iter().any(|other| other.dominates(entry));
        Self(self.0.iter().filter(is_undominated).cloned().collect())
    }
}
