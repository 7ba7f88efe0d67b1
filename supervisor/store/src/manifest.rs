//! An attempt's files in the form of the upstream harness, whose verifier allows no other key.

use std::fs;
use std::path::Path;

use jiff::Timestamp;
use parlatory_record::{Outcome, Record};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::results::{EVIDENCE, ResultFile};

pub const INVOCATION: &str = "invocation.json";
const MANIFEST: &str = "final_manifest.json";
const FAILURE: &str = "evaluation_failure.json";

/// The content of `invocation.json`.
pub fn invocation(record: &Record) -> String {
    text(started(record))
}

/// Whether `directory` has the `invocation.json` of this very run.
pub fn is_announced(directory: &Path, record: &Record) -> bool {
    let path = directory.join(INVOCATION);
    let text = invocation(record);
    // The length first, so that no pipe or huge file is read.
    path.metadata().is_ok_and(|file| file.len() == text.len() as u64)
        && fs::read(path).is_ok_and(|bytes| bytes == text.as_bytes())
}

/// The name and content of the file that says how an attempt ended.
pub fn ending(record: &Record, results: &[ResultFile]) -> (&'static str, String) {
    let (Outcome::Completed, Some(metrics)) = (record.outcome, &record.metrics) else {
        return (FAILURE, text(compute_usage(record)));
    };
    let correct = record.correct == Some(true);
    let mut manifest = started(record);
    manifest["schema_version"] = 3.into();
    manifest["status"] = "completed".into();
    manifest["completed_at"] = time(record.finished_at);
    manifest["correct"] = correct.into();
    manifest["outcome"] = if correct { "qualified".into() } else { "not_qualified".into() };
    manifest["metrics"] = json!(metrics);
    manifest["declared_final_metrics"] = metrics.keys().cloned().collect();
    manifest["results_tree_sha256"] = json!(record.digests.results);
    manifest["evaluation_evidence"] = evidence(results);
    manifest["compute_usage"] = compute_usage(record);
    (MANIFEST, text(manifest))
}

/// The name of the file that an attempt with this `ending` must not have.
pub fn other_ending(ending: &str) -> &'static str {
    if ending == MANIFEST { FAILURE } else { MANIFEST }
}

fn started(record: &Record) -> Value {
    json!({
        "schema_version": 1,
        "status": "started",
        "started_at": time(record.started_at),
        "task_tree_sha256": record.digests.task,
        "evaluator_sha256": record.attempt.as_ref().map(|attempt| &attempt.evaluator_sha256),
        "program_tree_sha256": record.digests.program,
    })
}

fn evidence(results: &[ResultFile]) -> Value {
    #[derive(serde::Deserialize)]
    struct Evidence<'a> {
        #[serde(borrow)]
        episodes: Vec<&'a serde_json::value::RawValue>,
    }
    let Some(file) = results.iter().find(|file| file.path == EVIDENCE) else {
        return json!({"status": "unavailable"});
    };
    let read = serde_json::from_slice::<Evidence<'_>>(&file.bytes);
    json!({
        "status": "available",
        "sha256": format!("sha256:{}", hex::encode(Sha256::digest(&file.bytes))),
        "episode_count": read.ok().map(|evidence| evidence.episodes.len()),
        "candidate_diagnostics_trust": "unverified",
    })
}

fn compute_usage(record: &Record) -> Value {
    let elapsed = record.finished_at.duration_since(record.started_at);
    json!({
        "wall_clock_limit_seconds": record.limits.wall_clock_seconds,
        "elapsed_seconds": elapsed.as_secs_f64().max(0.0),
        "max_rpc_calls": record.limits.max_rpc_calls,
        "rpc_calls": record.rpc_calls,
        "objective_counts": "advisory",
        "outcome": match record.outcome {
            Outcome::Interrupted => Outcome::Failed,
            outcome => outcome,
        },
    })
}

fn time(time: Timestamp) -> Value {
    time.strftime("%FT%T.%6f+00:00").to_string().into()
}

fn text(mut value: Value) -> String {
    value.sort_all_objects();
    format!("{value:#}\n")
}
