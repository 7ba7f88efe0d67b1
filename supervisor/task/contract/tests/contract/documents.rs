//! Valid documents for the tests to break. The task crate's tests include this file too.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

pub fn sha256(content: &str) -> String {
    hex::encode(Sha256::digest(content))
}

/// In the fixture, every file's content is its own path.
pub fn artifact(role: &str, path: &str) -> Value {
    json!({"role": role, "path": path, "sha256": sha256(path), "source": "made up"})
}

pub fn contract() -> Value {
    let compute = json!({
        "accelerator": "cpu", "accelerator_model": "none",
        "gpu_count": 0, "evaluator_gpu_count": 0, "candidate_gpu_count": 0,
        "cpu_cores": 2, "memory_gb": 4, "precision": "float64", "wall_clock_seconds": 120,
    });
    json!({
        "schema_version": 1,
        "canonical_task": {"path": "task.md", "sha256": sha256("task.md")},
        "method": {"class": "regression", "description": "Fit a curve."},
        "candidate": {"interface": "python_rpc_v1:handle", "editable_paths": ["program_0/src"]},
        "evaluators": {"search": "evaluate.py", "final": "evaluate_final.py"},
        "resources": {
            "search_root": "resources/search", "final_root": "resources/final",
            "public_artifact_bundle": null,
        },
        "data": {"search_roles": ["development"], "final_roles": ["held_out"]},
        "metrics": {
            "search": [
                {"name": "error", "data_role": "development"},
                {"name": "combined_score", "data_role": "development"},
            ],
            "final": [{"name": "error", "data_role": "held_out"}],
        },
        "upstream": [{
            "repository": "somewhere", "revision": "v1", "package_version": null,
            "license": "MIT", "entrypoints": ["fit"], "patches": ["helper.py"],
        }],
        "provenance": {
            "dependencies": [{"name": "numpy", "version": "2.0"}],
            "artifacts": [
                artifact("data", "resources/search/train.csv"),
                artifact("data", "resources/final/test.csv"),
                artifact("search_helper", "helper.py"),
            ],
        },
        "compute": {"search": compute, "final": compute},
        "protocol": {
            "search_seeds": [1, 2], "final_seeds": [3, 4], "final_reset_sequence": [4, 3, 4],
            "baselines": ["line"], "promotion_rule": "Take the best.",
            "search_proxies": [{"name": "small", "preserves": "shape", "omits": "size"}],
        },
        "feedback": {"search_visible": ["scores"], "final_sealed": ["answers"]},
        "publication": {
            "search_is_proxy": true, "requires_final_evaluation": true,
            "required_evidence": ["a final run"],
        },
    })
}

/// `document` with the JSON text `raw` at `pointer`, or with nothing there if `raw` is empty.
pub fn edited(mut document: Value, pointer: &str, raw: &str) -> String {
    let (parent, last) = pointer.rsplit_once('/').unwrap();
    match document.pointer_mut(parent).unwrap() {
        Value::Object(object) if raw.is_empty() => drop(object.remove(last).unwrap()),
        Value::Array(array) => array[last.parse::<usize>().unwrap()] = "@".into(),
        object => object[last] = "@".into(),
    }
    document.to_string().replace("\"@\"", raw)
}

pub fn evidence() -> Value {
    json!({"schema_version": 1, "episodes": [
        {"seed": -1, "score": 0.5, "correct": true, "duration_seconds": 0},
        {
            "seed": 2, "score": -3, "correct": false, "duration_seconds": 1.5,
            "solution": {"any": [null, "thing"]},
            "candidate_diagnostics": {"loss.final": 0.1},
            "candidate_timeseries": [{"series_name": "loss", "step": 0, "value": 1}],
        },
    ]})
}
