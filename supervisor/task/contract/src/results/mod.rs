//! Which files an evaluator must leave in `/results`, and what they must say.

mod evidence;

use std::path::{Path, PathBuf};

use parlatory_common::Problem;
use parlatory_common::safe_dir::check_size;
use parlatory_record::{Mode, Plane};
use parlatory_store::ResultFile;
use parlatory_store::results::{ANALYSIS, EVIDENCE, Results};
use serde_json::{Map, Value};

use crate::json::{Field, Validator};

const METRICS: &str = "metrics.json";
const CORRECT: &str = "correct.json";
const QUALIFICATION: &str = "qualification.json";
/// Files of the upstream harness that the search plane accepts without reading.
const TOLERATED: [&str; 4] = [
    "_results.json",
    "rubric_status.json",
    "harness_evaluate_stdout.log",
    "harness_evaluate_stderr.log",
];
const MAX_BYTES: u64 = 1 << 20;
const MAX_EVIDENCE_BYTES: u64 = 16 << 20;

/// Applies every result rule, given the plane's declared `metrics`.
///
/// The error is a sentence for the run's reason.
pub fn validate(
    files: &[ResultFile],
    metrics: &[String],
    plane: Plane,
    mode: Mode,
) -> Result<Results, String> {
    check(files, metrics, plane, mode).map_err(|problem| problem.to_string())
}

/// The names in `metrics.json`, if it is an object.
pub(crate) fn metric_names(files: &[ResultFile]) -> Vec<String> {
    let file = files.iter().find(|file| file.path == METRICS);
    let metrics = file.and_then(|it| serde_json::from_slice::<Map<_, _>>(&it.bytes).ok());
    metrics.into_iter().flatten().map(|(name, _)| name).collect()
}

fn check(
    files: &[ResultFile],
    metrics: &[String],
    plane: Plane,
    mode: Mode,
) -> Result<Results, Problem> {
    for file in files {
        check_name(&file.path, plane, mode)?;
    }
    let metrics = read(files, METRICS, MAX_BYTES, |root| read_metrics(root, metrics, plane))?;
    let correct =
        read(files, CORRECT, MAX_BYTES, |root| root.object(&["correct"]).get("correct").boolean())?;
    let feasible = match mode {
        Mode::Qualification => read(files, QUALIFICATION, MAX_BYTES, read_feasible)?,
        Mode::Production | Mode::Smoke => None,
    };
    if files.iter().any(|file| file.path == EVIDENCE) {
        read(files, EVIDENCE, MAX_EVIDENCE_BYTES, evidence::check)?;
    }
    Ok(Results { metrics, correct: correct == Some(true), feasible })
}

fn check_name(path: &str, plane: Plane, mode: Mode) -> Result<(), Problem> {
    let in_analysis = path.split_once('/').is_some_and(|(top, _)| top == ANALYSIS);
    let message = match path {
        METRICS | CORRECT | EVIDENCE => return Ok(()),
        QUALIFICATION if mode == Mode::Qualification => return Ok(()),
        _ if plane == Plane::Search && (in_analysis || TOLERATED.contains(&path)) => return Ok(()),
        QUALIFICATION => format!(
            "does not belong in a {mode} run; write it only if AGENTIC_TASK_QUALIFICATION is 1"
        ),
        _ => format!("is not a result file; write only {METRICS}, {CORRECT} and {EVIDENCE}"),
    };
    Err(Problem::new(in_jail(path), message))
}

/// Reads one JSON file by `rules`, and gives its first problem if it has any.
fn read<T>(
    files: &[ResultFile],
    name: &str,
    limit: u64,
    rules: impl FnOnce(&Field) -> T,
) -> Result<T, Problem> {
    let path = in_jail(name);
    let Some(file) = files.iter().find(|file| file.path == name) else {
        let message = "is missing; the evaluator must write it before it exits";
        return Err(Problem::new(path, message));
    };
    check_size(&path, file.bytes.len() as u64, limit)?;
    let validator = Validator::new(path);
    let value = rules(&validator.root(&file.bytes));
    validator.into_problems().into_iter().next().map_or(Ok(value), Err)
}

fn read_metrics(root: &Field, declared: &[String], plane: Plane) -> Map<String, Value> {
    let names: Vec<_> = declared.iter().map(String::as_str).collect();
    let object = root.object_declared(&names, &format!("the contract's $.metrics.{plane}"));
    let metric = |name: &str| {
        let field = object.get(name);
        if plane == Plane::Search && !is_search_metric(name) {
            field.reject(
                "cannot be the name of a search metric; use up to 160 letters, digits and _.:/|- \
                 here and in the contract",
            );
        }
        Some((name.to_owned(), field.number()?.into()))
    };
    names.into_iter().filter_map(metric).collect()
}

fn is_search_metric(name: &str) -> bool {
    name.len() <= 160 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.:/|-".contains(c))
}

fn read_feasible(root: &Field) -> Option<bool> {
    let object = root.object(&["schema_version", "feasible"]);
    evidence::check_version(&object.get("schema_version"));
    object.get("feasible").boolean()
}

fn in_jail(path: &str) -> PathBuf {
    Path::new("/results").join(path)
}
