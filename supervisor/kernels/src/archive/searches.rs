//! A search's own tables. The search defines their payloads.

use std::collections::HashMap;

use jiff::Timestamp;
use parlatory_benchmarks::ProtocolId;
use parlatory_evaluator_base::bundle::id_of;
use rusqlite::params;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Archive, Entry, iso, unusable};
use crate::Result;

impl Archive {
    /// The candidates that have a result under `protocol`, the best first.
    pub(crate) fn ranked(&self, protocol: &ProtocolId) -> Result<Vec<Entry>> {
        let all = self.groups()?.into_iter().flat_map(|group| group.0);
        Ok(all
            .filter(|it| it.protocol_digest.as_ref() == Some(&protocol.protocol_digest))
            .collect())
    }

    /// Every candidate, oldest first, with its result under `protocol` and under no other.
    pub fn entries(&self, protocol: &ProtocolId) -> Result<Vec<Entry>> {
        let by_id = self.ranked(protocol)?.into_iter().map(|it| (it.candidate_id.clone(), it));
        let mut results: HashMap<_, _> = by_id.collect();
        let scored = |(entry, _): (Entry, _)| results.remove(&entry.candidate_id).unwrap_or(entry);
        Ok(self.candidates()?.into_iter().map(scored).collect())
    }

    pub fn search(&self, run_id: &str) -> Result<Option<Value>> {
        let sql = "SELECT payload FROM runs WHERE run_id = ?";
        Ok(self.parsed(sql, run_id)?.pop())
    }

    pub fn put_search(&mut self, run_id: &str, payload: &Value) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO runs VALUES (?, ?, ?)";
        self.execute(sql, params![run_id, payload.to_string(), iso(Timestamp::now())])
    }

    pub fn events<T: DeserializeOwned>(&self, run_id: &str) -> Result<Vec<T>> {
        let sql = "SELECT payload FROM events WHERE run_id = ? ORDER BY sequence";
        self.parsed(sql, run_id)
    }

    /// Appends an event to the search.
    pub fn add_event(&mut self, run_id: &str, event: &impl Serialize) -> Result<()> {
        let sql = "INSERT INTO events
                   SELECT NULL, ?1, coalesce(max(sequence) + 1, 0), ?2, ?3
                   FROM events WHERE run_id = ?1";
        self.execute(sql, params![run_id, super::json(event), iso(Timestamp::now())])
    }

    /// Returns the formulation's id.
    pub fn add_formulation(&mut self, texts: &Value) -> Result<String> {
        let parsed = parlatory_evaluator_base::json::parse(&texts.to_string());
        let id = id_of(&parsed.expect("texts are JSON").canonical());
        let now = Timestamp::now();
        let created_at = format!("{now:.6}");
        let payload = json!({"formulation_id": id, "payload": texts, "created_at": created_at});
        let sql = "INSERT OR IGNORE INTO formulations VALUES (?, ?, ?)";
        self.execute(sql, params![id, payload.to_string(), iso(now)])?;
        Ok(id)
    }

    pub fn formulation<T: DeserializeOwned>(&self, id: &str) -> Result<Option<T>> {
        let sql = "SELECT payload -> 'payload' FROM formulations WHERE formulation_id = ?";
        Ok(self.parsed(sql, id)?.pop())
    }

    fn parsed<T: DeserializeOwned>(&self, sql: &str, id: &str) -> Result<Vec<T>> {
        let damaged = |error| unusable(&self.path, format_args!("a row of {id}: {error}"));
        let parse = |payload: &String| serde_json::from_str(payload).map_err(damaged);
        self.payloads(sql, id)?.iter().map(parse).collect()
    }
}
