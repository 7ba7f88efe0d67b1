//! Drafts and their trials, in Kernaut's tables for them.

use std::collections::HashMap;

use jiff::Timestamp;
use parlatory_benchmarks::Suite;
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator::tuning::ParameterSpace;
use parlatory_evaluator::{EvaluationRecord, EvidenceRecord};
use parlatory_evaluator_base::Bundle;
use parlatory_evaluator_base::bundle::id_of;
use parlatory_evaluator_base::json::{self, Value};
use rusqlite::params;
use serde_json::value::RawValue;

use super::{Archive, is_on, iso};
use crate::Result;

/// The members of a payload, each as it was written.
type Members<'a> = HashMap<&'a str, &'a RawValue>;

/// A bundle with its initial parameters, and the space in which they are tuned.
pub struct Draft {
    pub bundle: Bundle,
    pub space: ParameterSpace,
    pub formulation_id: Option<String>,
}

pub struct Trial {
    pub bundle: Bundle,
    pub findings: BundleFindings,
    /// The selection score, minus the penalty for the parameters. `None` if it was not scored.
    pub score: Option<f64>,
}

impl Draft {
    fn identity(&self) -> [(&'static str, Value); 7] {
        let bundle = &self.bundle;
        let parents = bundle.parents.iter().map(|id| id.as_str().into()).collect();
        let formulation_id = self.formulation_id.as_deref().map_or(Value::Null, Value::from);
        [
            ("name", bundle.name.as_str().into()),
            ("contract", bundle.contract.to_string().as_str().into()),
            ("source", bundle.source.as_str().into()),
            ("initial_parameters", bundle.parameters.clone()),
            ("parameter_space", self.space.source.clone()),
            ("formulation_id", formulation_id),
            ("parents", Value::Array(parents)),
        ]
    }

    fn id(&self) -> String {
        id_of(&Value::from_members(self.identity()).canonical())
    }

    fn parse(payload: &str) -> Option<Self> {
        let mut members: Members = serde_json::from_str(payload).ok()?;
        members.insert("parameters", members.get("initial_parameters")?);
        Some(Self {
            bundle: Bundle::parse(&super::json(&members)).ok()?,
            space: ParameterSpace::parse(members.get("parameter_space")?.get()).ok()?,
            formulation_id: serde_json::from_str(members.get("formulation_id")?.get()).ok()?,
        })
    }
}

impl Archive {
    /// Returns the draft's id.
    pub fn add_draft(&mut self, draft: &Draft) -> Result<String> {
        let id = draft.id();
        let now = Timestamp::now();
        let rest = [
            ("rationale", draft.bundle.rationale().into()),
            ("created_at", format!("{now:.6}").as_str().into()),
        ];
        let payload = Value::from_members(draft.identity().into_iter().chain(rest)).encode();
        let sql = "INSERT OR IGNORE INTO candidate_drafts VALUES (?, ?, ?)";
        self.execute(sql, params![id, payload, iso(now)])?;
        Ok(id)
    }

    pub fn draft(&self, id: &str) -> Result<Option<Draft>> {
        let sql = "SELECT payload FROM candidate_drafts WHERE draft_id = ?";
        Ok(self.payloads(sql, id)?.first().and_then(|payload| Draft::parse(payload)))
    }

    pub(crate) fn add_trial(&mut self, draft_id: &str, trial: &Trial) -> Result<()> {
        let parameters = &trial.bundle.parameters;
        let now = Timestamp::now();
        let id = id_of(&format!("{draft_id}:{}", parameters.canonical()));
        let record = |text: String| json::parse(&text).unwrap_or(Value::Null);
        let payload = Value::from_members([
            ("trial_id", id.as_str().into()),
            ("draft_id", draft_id.into()),
            ("parameters", parameters.clone()),
            ("score", trial.score.map_or(Value::Null, Value::Float)),
            ("evaluation", record(super::json(&trial.findings.evaluation))),
            ("evidence", record(super::json(&trial.findings.evidence))),
            ("created_at", format!("{now:.6}").as_str().into()),
        ]);
        let score = trial.score.unwrap_or(f64::NEG_INFINITY);
        let sql = "INSERT OR REPLACE INTO parameter_trials VALUES (?, ?, ?, ?, ?)";
        self.execute(sql, params![id, draft_id, score, payload.encode(), iso(now)])
    }

    /// The parameters and findings of each trial that was scored on `suite`.
    pub(crate) fn trials(
        &self,
        draft: &Draft,
        suite: &Suite,
    ) -> Result<Vec<(Value, BundleFindings)>> {
        let read = |payload: &String| {
            let members: Members = serde_json::from_str(payload).ok()?;
            let member = |key| Some(members.get(key)?.get());
            let evidence: EvidenceRecord = serde_json::from_str(member("evidence")?).ok()?;
            let record: EvaluationRecord = serde_json::from_str(member("evaluation")?).ok()?;
            let mut findings = BundleFindings::from(evidence);
            findings.evaluation = Some(is_on(&record, suite).then_some(record)?);
            Some((json::parse(member("parameters")?).ok()?, findings))
        };
        let sql = "SELECT payload FROM parameter_trials WHERE draft_id = ?";
        let payloads = self.payloads(sql, &draft.id())?;
        Ok(payloads.iter().filter_map(read).collect())
    }
}
