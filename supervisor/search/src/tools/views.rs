//! What a model is shown. Every token is paid for in every later round, so it is brief.

use std::collections::BTreeMap;

use jiff::Timestamp;
use parlatory_benchmarks::group_of;
use parlatory_broker::shorten;
use parlatory_evaluator::EvaluationRecord;
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator_base::stats::mean;
use parlatory_evaluator_base::{Bundle, Origin};
use parlatory_kernels::archive::Entry;
use serde_json::{Value, json};

use super::Tools;
use super::catalogue::Object;
use crate::message::ToolCall;

const ERROR_LENGTH: usize = 2_000;
const FAILURES_SHOWN: usize = 3;
const GROUPS_SHOWN: usize = 30;
const UNREAD_SHOWN: usize = 10;

impl Tools<'_, '_> {
    /// A candidate's or a trial's score, or why it has none.
    pub(super) fn outcome(&self, findings: &BundleFindings) -> Value {
        let Some(record) = &findings.evaluation else {
            return rejection(findings);
        };
        let mut view = json!({
            "name": record.metadata.candidate_name,
            "accepted": findings.evidence.accepted,
            "score": record.score,
            "failed_tasks": record.failures().count(),
        });
        if let Some(best) = self.baselines().first() {
            view["best_baseline"] = json!({"name": best.name, "score": best.score});
        }
        if record.failures().next().is_some() {
            let failures = record.failures().take(FAILURES_SHOWN);
            view["failures"] = failures.map(|failure| {
                json!({"task": failure.task, "error": shorten(&failure.error, ERROR_LENGTH)})
            }).collect();
        }
        join(view, unread(findings))
    }

    pub(super) fn summary_view(&self, findings: &BundleFindings) -> Value {
        let id = json!({"candidate_id": findings.evidence.candidate_id});
        let mut view = join(id, self.outcome(findings));
        if let Some(record) = &findings.evaluation
            && let Some(novelty) = &record.metadata.novelty
            && self.objective.wants_novelty()
        {
            let (origin, distance) = (record.metadata.origin, novelty.functional_novelty);
            view["functional_novelty"] = json!(distance);
            view["nearest_reference_name"] = json!(novelty.nearest_reference_name);
            view["novelty_penalty"] = json!(self.objective.penalty(origin, distance));
            view["search_score"] = json!(self.objective.kernel_score(record).search_score);
        }
        view
    }

    pub(super) fn detail_view(&self, findings: &BundleFindings) -> Value {
        let mut view = self.summary_view(findings);
        let Some(record) = &findings.evaluation else {
            return view;
        };
        view["noise"] = json!(record.jitter);
        view["condition_number"] = json!(record.condition_number);
        if let Some(losses) = record.losses() {
            let best = self.baselines().into_iter().next().map(|it| it.candidate_id);
            let best = self.scorer.baselines().find(|it| Some(&it.candidate_id) == best.as_ref());
            let theirs = best.map(by_group).unwrap_or_default();
            let groups = by_group(record).into_iter().take(GROUPS_SHOWN);
            view["metric"] = json!(losses.metric);
            view["groups"] = groups.map(|(group, loss)| {
                json!({"group": group, "loss": loss, "best_baseline_loss": theirs.get(group)})
            }).collect();
        }
        view
    }

    pub(super) fn row(&self, entry: &Entry) -> Value {
        let mut row = json!({
            "candidate_id": entry.candidate_id,
            "name": entry.name,
            "contract": entry.contract,
            "origin": entry.origin,
            "accepted": entry.accepted,
            "score": entry.score,
            "failed_tasks": entry.failed_tasks,
            "runtime_seconds": entry.runtime_seconds.map(|it| (it * 1e3).round() / 1e3),
        });
        if self.objective.wants_novelty() {
            row["search_score"] = json!(self.objective.search_score(entry));
        }
        row
    }
}

fn by_group(record: &EvaluationRecord) -> BTreeMap<&str, f64> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (episode, loss) in record.losses().into_iter().flat_map(|all| all.episodes) {
        groups.entry(group_of(episode)).or_default().push(loss);
    }
    let means = groups.into_iter().map(|(group, all)| (group, mean(all)));
    means.collect()
}

/// The parameters that do nothing, if there are any.
pub fn unread(findings: &BundleFindings) -> Value {
    let keys = findings.unread_parameters.iter().take(UNREAD_SHOWN);
    match keys.map(|key| shorten(key, 200)).collect::<Vec<_>>() {
        keys if keys.is_empty() => json!({}),
        keys => json!({"unread_parameters": keys}),
    }
}

pub fn error(message: &str) -> Value {
    json!({"ok": false, "error": shorten(message, ERROR_LENGTH)})
}

/// The error for a rejected bundle, or an empty object.
fn rejection(findings: &BundleFindings) -> Value {
    findings
        .evidence
        .rejection()
        .map_or(json!({}), |check| error(&format!("it failed {}: {}", check.name, check.detail)))
}

pub fn checks(findings: &BundleFindings) -> Value {
    let evidence = &findings.evidence;
    let checks = evidence.checks.iter().map(|it| json!({"name": it.name, "passed": it.passed}));
    let view = json!({
        "candidate_id": evidence.candidate_id,
        "accepted": evidence.accepted,
        "tier": evidence.tier,
        "checks": checks.collect::<Value>(),
    });
    join(view, rejection(findings))
}

/// The bundle's id and fields, without the empty notes.
pub fn bundle(bundle: &Bundle) -> Value {
    let mut plain = bundle.clone();
    plain.parameters = parlatory_evaluator_base::json::Value::Null;
    let payload = plain.payload(Origin::Discovered, Timestamp::UNIX_EPOCH);
    let mut fields: Object = serde_json::from_str(&payload).expect("the rest is texts");
    fields.retain(|key, value| *value != "" && !["origin", "created_at"].contains(&key.as_str()));
    fields["parameters"] = parameters(bundle).into();
    join(json!({"candidate_id": bundle.candidate_id()}), fields.into())
}

/// Empty if only Python's JSON can hold them, as with a NaN in a bundle from a file.
pub fn parameters(bundle: &Bundle) -> Object {
    serde_json::from_str(&bundle.parameters.encode()).unwrap_or_default()
}

/// The members of two objects. The second wins.
pub fn join(mut first: Value, second: Value) -> Value {
    if let (Value::Object(first), Value::Object(second)) = (&mut first, second) {
        first.extend(second);
    }
    first
}

/// One line on a call, for whoever watches the search.
pub fn log_line(call: &ToolCall, result: &Value) -> String {
    let tool = shorten(&call.name, 40);
    match (result["error"].as_str(), result["score"].as_f64()) {
        (Some(error), _) => {
            let line = error.split_whitespace().collect::<Vec<_>>().join(" ");
            format!("{tool}: {}", shorten(&line, 200))
        }
        (None, Some(score)) => {
            let name = result["name"].as_str().unwrap_or_default();
            let penalty = result["novelty_penalty"].as_f64().filter(|&it| it > 0.0);
            let less = penalty.map(|it| format!(", less a novelty penalty of {it:.6}"));
            let less = less.unwrap_or_default();
            format!("{tool}: {name} scores {score:.6}{less}")
        }
        (None, None) => tool.into_owned(),
    }
}
