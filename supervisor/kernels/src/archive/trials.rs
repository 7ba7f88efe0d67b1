//! A tuning's trials, in Kernaut's tables for drafts.

use jiff::Timestamp;
use parlatory_evaluator::Bundle;
use parlatory_evaluator::json::{self, Value};
use parlatory_evaluator::tuning::Space;
use rusqlite::params;
use sha2::{Digest, Sha256};

use super::{Archive, iso};
use crate::Result;
use crate::tuning::Trial;

impl Archive {
    pub(crate) fn add_trials(
        &mut self,
        draft: &Bundle,
        space: &Space,
        trials: &[Trial],
    ) -> Result<()> {
        let now = Timestamp::now();
        let created_at = ("created_at", text(&format!("{now:.6}")));
        let identity = [
            ("name", text(&draft.name)),
            ("contract", text(draft.contract.name())),
            ("source", text(&draft.source)),
            ("initial_parameters", draft.parameters.clone()),
            ("parameter_space", space.written().clone()),
            ("formulation_id", Value::Null),
            (
                "parents",
                Value::Array(draft.parents.iter().map(|id| text(id)).collect()),
            ),
        ];
        let draft_id = id_of(&object(identity.clone()).canonical());
        let payload = object(
            identity
                .into_iter()
                .chain([("rationale", text("")), created_at.clone()]),
        );
        self.write(|transaction| {
            let sql = "INSERT OR IGNORE INTO candidate_drafts VALUES (?, ?, ?)";
            transaction.execute(sql, params![draft_id, payload.encode(), iso(now)])?;
            for trial in trials {
                let id = id_of(&format!(
                    "{draft_id}:{}",
                    trial.bundle.parameters.canonical()
                ));
                let evaluation = json::parse(&super::json(&trial.findings.evaluation));
                let payload = object([
                    ("trial_id", text(&id)),
                    ("draft_id", text(&draft_id)),
                    ("parameters", trial.bundle.parameters.clone()),
                    ("score", trial.score.map_or(Value::Null, Value::Float)),
                    ("evaluation", evaluation.unwrap_or(Value::Null)),
                    created_at.clone(),
                ]);
                let score = trial.score.unwrap_or(f64::NEG_INFINITY);
                let sql = "INSERT OR REPLACE INTO parameter_trials VALUES (?, ?, ?, ?, ?)";
                transaction.execute(
                    sql,
                    params![id, draft_id, score, payload.encode(), iso(now)],
                )?;
            }
            Ok(())
        })
    }
}

fn text(text: &str) -> Value {
    Value::String(text.into())
}

fn object(members: impl IntoIterator<Item = (&'static str, Value)>) -> Value {
    Value::Object(
        members
            .into_iter()
            .map(|(key, value)| (key.into(), value))
            .collect(),
    )
}

fn id_of(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}
