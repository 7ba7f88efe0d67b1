//! Validating what an evaluator wrote.

use parlatory_contract::results::validate;
use parlatory_record::{Mode, Plane};
use parlatory_store::ResultFile;
use parlatory_store::results::Results;
use serde_json::{Value, json};

use crate::documents::{edited, evidence};

const EVIDENCE: &str = "evaluation_evidence.json";
const QUALIFICATION: &str = "qualification.json";

fn file(path: &str, content: &str) -> ResultFile {
    ResultFile { path: path.to_owned(), bytes: content.into() }
}

/// Validates a good set of results, to which `path` is added or in which it is replaced.
fn with(path: &str, content: &str, plane: Plane, mode: Mode) -> Result<Results, String> {
    let mut files = vec![
        file("metrics.json", r#"{"error": 1, "score": 0.5}"#),
        file("correct.json", r#"{"correct": false}"#),
    ];
    files.retain(|file| file.path != path);
    files.push(file(path, content));
    validate(&files, &["score".into(), "error".into()], plane, mode)
}

fn search(path: &str, content: &str) -> Result<Results, String> {
    with(path, content, Plane::Search, Mode::Production)
}

#[track_caller]
fn assert_reason<T: std::fmt::Debug>(result: Result<T, String>, expected: &str) {
    let reason = result.expect_err(expected);
    assert!(reason.starts_with("/results"), "{reason}");
    assert!(reason.contains(expected), "{reason}\nlacks\n{expected}");
}

fn with_evidence(pointer: &str, raw: &str) -> Result<Results, String> {
    search(EVIDENCE, &edited(evidence(), pointer, raw))
}

#[test]
fn metrics_are_exact_and_in_the_contracts_order() {
    let written = r#"{"error": 18446744073709551615, "score": 0.21291890726713458}"#;
    let results = search("metrics.json", written).unwrap();
    assert_eq!((results.correct, results.feasible), (false, None));
    assert_eq!(
        Value::Object(results.metrics).to_string(),
        r#"{"score":0.21291890726713458,"error":18446744073709551615}"#
    );
    let correct = search("correct.json", r#"{"correct": true}"#);
    assert!(correct.unwrap().correct);
}

#[test]
fn metrics_are_the_declared_finite_numbers() {
    for (members, expected) in [
        ("", "metrics.json: $.score: is missing"),
        (r#", "score": NaN"#, "metrics.json: $.score: is NaN"),
        (r#", "score": Infinity"#, "$.score: is Infinity"),
        (r#", "score": -Infinity"#, "$.score: is -Infinity"),
        (r#", "score": 1e999"#, "$.score: must be a finite number"),
        (r#", "score": true"#, "$.score: must be a finite number"),
        (r#", "score": "1""#, "$.score: must be a finite number"),
        (r#", "score": 1, "score": 1"#, "$.score: is given 2 times"),
        (r#", "score": 1, "time": 1"#, "$.time: is not declared in"),
    ] {
        let content = format!("{{\"error\": 1{members}}}");
        assert_reason(search("metrics.json", &content), expected);
    }
}

#[test]
fn only_search_restricts_the_names_of_metrics() {
    let files =
        [file("metrics.json", r#"{"a b": 1}"#), file("correct.json", r#"{"correct": true}"#)];
    let on = |plane| validate(&files, &["a b".into()], plane, Mode::Production);
    assert!(on(Plane::Final).is_ok());
    assert_reason(on(Plane::Search), "cannot be the name of a search metric");
}

#[test]
fn correct_is_exactly_one_boolean() {
    for (content, expected) in [
        ("true", "correct.json: $: must be an object"),
        ("{}", "$.correct: is missing"),
        (r#"{"correct": 1}"#, "$.correct: must be true or false"),
        (r#"{"correct": true, "why": 1}"#, "$.why: is not a known"),
    ] {
        assert_reason(search("correct.json", content), expected);
    }
}

#[test]
fn both_files_are_required_and_all_are_bounded() {
    let only = |file| validate(&[file], &[], Plane::Search, Mode::Smoke);
    assert_reason(only(file("metrics.json", "{}")), "correct.json: is missing");
    assert_reason(only(file("correct.json", "{}")), "metrics.json: is missing");
    let large = " ".repeat((1 << 20) + 1);
    assert_reason(search("metrics.json", &large), "within 1 MiB");
    assert_reason(search("correct.json", &large), "within 1 MiB");
    assert_reason(search(EVIDENCE, &large.repeat(16)), "within 16 MiB");
}

#[test]
fn only_search_tolerates_the_upstream_files() {
    for path in ["_results.json", "rubric_status.json", "analysis/a/b.csv"] {
        assert!(search(path, "").is_ok());
        let sealed = with(path, "", Plane::Final, Mode::Production);
        assert_reason(sealed, "is not a result file");
    }
    for path in ["plot.png", "analysis"] {
        assert_reason(search(path, ""), "is not a result file");
    }
}

#[test]
fn qualification_has_its_own_file() {
    let qualify = |path, content| with(path, content, Plane::Search, Mode::Qualification);
    let good = r#"{"schema_version": 1, "feasible": false}"#;
    assert_eq!(qualify(QUALIFICATION, good).unwrap().feasible, Some(false));
    assert_reason(search(QUALIFICATION, good), "not belong in a production run");
    assert_reason(qualify("_results.json", ""), "qualification.json: is missing");
    let float = r#"{"schema_version": 1.0, "feasible": true}"#;
    assert_reason(qualify(QUALIFICATION, float), "must be the integer 1");
    let number = r#"{"schema_version": 1, "feasible": 1}"#;
    assert_reason(qualify(QUALIFICATION, number), "must be true or false");
}

#[test]
fn each_rule_of_the_evidence_holds() {
    assert!(search(EVIDENCE, &evidence().to_string()).is_ok());
    assert_reason(with_evidence("/schema_version", "2"), "the integer 1");
    assert_reason(with_evidence("/episodes", "[]"), "has 0 episodes");
    for (pointer, raw, expected) in [
        ("seed", "-1", "$.episodes[1].seed: repeats the seed -1"),
        ("seed", "9223372036854775808", "signed 64-bit"),
        ("score", "", "score: is missing"),
        ("score", "null", "a finite number"),
        ("correct", "0", "true or false"),
        ("duration_seconds", "-0.1", "at least 0"),
        ("note", "1", "is not a known key"),
        ("solution/any/0", "NaN", "solution.any[0]: is NaN"),
        ("solution/any/0", "-1e999", "a finite number"),
        ("solution/any", "1, \"any\": 2", "is given 2 times"),
        ("candidate_diagnostics/.a", "1", "is not a valid name"),
        ("candidate_diagnostics/a", "[]", "a finite number"),
        ("candidate_timeseries/0/series_name", "\"a b\"", "1 to 80"),
        ("candidate_timeseries/0/step", "-1", "at least 0"),
        ("candidate_timeseries/0/value", "true", "a finite number"),
        ("candidate_timeseries/0/unit", "1", "is not a known key"),
    ] {
        let pointer = format!("/episodes/1/{pointer}");
        assert_reason(with_evidence(&pointer, raw), expected);
    }
}

#[test]
fn a_solution_holds_whatever_python_writes() {
    let solution = format!(r#"{{"\ud800": "\udfff", "\ud801": {}}}"#, "9".repeat(400));
    assert!(with_evidence("/episodes/1/solution", &solution).is_ok());
}

#[test]
fn each_limit_of_the_evidence_is_exact() {
    let limit = |pointer, limit: usize, expected, make: &dyn Fn(usize) -> String| {
        assert!(with_evidence(pointer, &make(limit)).is_ok(), "{expected}");
        assert_reason(with_evidence(pointer, &make(limit + 1)), expected);
    };
    let array = |items: Vec<String>| format!("[{}]", items.join(","));
    limit("/episodes/1/solution", 9, "more than 12 deep", &|n| {
        format!("{}0{}", "[".repeat(n), "]".repeat(n))
    });
    limit("/episodes/1/solution", 512, "over 512 characters", &|n| {
        json!({"é".repeat(n): 0}).to_string()
    });
    limit("/episodes/1/candidate_diagnostics", 80, "1 to 80", &|n| {
        json!({"a".repeat(n): 0}).to_string()
    });
    limit("/episodes", 10_000, "has 10001 episodes", &|n| {
        let rest = r#""score":0,"correct":true,"duration_seconds":0"#;
        array((0..n).map(|i| format!(r#"{{"seed":{i},{rest}}}"#)).collect())
    });
    // The other episode has one row.
    limit("/episodes/0/candidate_timeseries", 99_999, "rows", &|n| {
        array(vec![r#"{"series_name":"a","step":0,"value":0}"#.into(); n])
    });
}
