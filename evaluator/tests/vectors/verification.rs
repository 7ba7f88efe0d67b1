//! Evidence and novelty.

use parlatory_benchmarks::VerificationSpec;
use parlatory_evaluator::job::EvaluationJob;
use parlatory_evaluator::novelty::{self, Fingerprint};
use parlatory_evaluator::record::Novelty;
use parlatory_evaluator::{baseline, verify};
use parlatory_evaluator_base::Secret;
use serde_json::{Value, json};

use crate::support::{Python, assert_close, bundle, cases, protocol};

fn trials(policy: &str) -> VerificationSpec {
    match policy {
        "meta" => protocol("bbo", 1).verification().clone(),
        _ => VerificationSpec::standard(2),
    }
}

fn evidence(python: &Python, case: &Value) -> Value {
    let job = EvaluationJob {
        bundle: bundle(case),
        trials: trials(case["policy"].as_str().unwrap_or_default()),
        probes: Vec::new(),
        suite: None,
        secret: Secret::new(""),
    };
    let findings = python.serve(&job.bundle, |client| job.execute(client));
    json!(findings.unwrap().evidence)
}

/// Metrics at the level of rounding need only be there.
fn assert_evidence(found: &Value, case: &Value) {
    let mut expected = case["evidence"].clone();
    for (index, check) in expected["checks"].as_array_mut().unwrap().iter_mut().enumerate() {
        check["metrics"].as_object_mut().unwrap().retain(|name, value| {
            assert!(!found["checks"][index]["metrics"][name].is_null(), "{name}");
            !value.is_f64() || value.as_f64().unwrap().abs() > 1e-3
        });
    }
    assert_close(found, &expected, 1e-9, &bundle(case).name);
}

#[test]
fn accepted_bundles() {
    let vectors = vectors!("verification.json");
    let python = python!();
    for case in cases(&vectors, 16) {
        assert_evidence(&evidence(&python, case), case);
    }
}

#[test]
fn rejected_bundles() {
    let vectors = vectors!("verification_rejects.json");
    let python = python!();
    for case in cases(&vectors, 25) {
        let found = evidence(&python, case);
        if case["bundle"]["name"] == "counts_calls" {
            // Its errors depend on how many matrices share a process.
            assert_eq!(found["tier"], case["evidence"]["tier"]);
        } else {
            assert_evidence(&found, case);
        }
    }
}

#[test]
fn the_points_that_are_sent() {
    let vectors = vectors!("verification_inputs.json");
    let kernel = &protocol("bbo", 1).baselines()[0];
    for policy in ["default", "meta"] {
        let mut batches = Vec::new();
        let gram = &mut |x: &parlatory_evaluator_base::Points| {
            batches.push(x.clone());
            baseline::gram(kernel, x)
        };
        verify::verify(&kernel.bundle, &[], &trials(policy), gram).unwrap();
        assert_eq!(json!(batches), vectors[policy]["batches"], "{policy}");
    }
}

#[test]
fn novelty_with_an_empty_archive() {
    let vectors = vectors!("novelty.json");
    let python = python!();
    let protocol = protocol("bbo", 1);
    let dimensions = protocol.novelty_dimensions();
    assert_eq!(json!(novelty::probes(dimensions)), vectors["probes"]);

    let references = novelty::standard_references(dimensions);
    for (index, case) in cases(&vectors["references"], references.len()).iter().enumerate() {
        assert_eq!(references[index].candidate_id, case["candidate_id"]);
    }
    for case in cases(&vectors["results"], 8) {
        let print = python.with_gram(&bundle(case), |gram| Fingerprint::take(dimensions, gram));
        let expected = json!({
            "functional_novelty": case["distance"],
            "nearest_reference_id": case["nearest_candidate_id"],
            "nearest_reference_name": case["nearest_name"],
            "novelty_passed": case["passed"],
            "skipped_novelty_references": case["skipped_candidate_ids"],
        });
        let found = Novelty::of(Some(&print.unwrap()), references.iter());
        assert_close(found, &expected, 1e-9, &bundle(case).name);
    }
}
