//! Finding the vectors, running their bundles, and comparing with them.

use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;
use std::{env, fs, io};

use parlatory_benchmarks::{BenchmarkOptions, Protocol};
use parlatory_evaluator::{Candidate, Client, GramFn};
use parlatory_evaluator_base::{Bundle, Points, PythonOptions};
use serde::Serialize;
use serde_json::{Value, json};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

fn vector_file(name: &str) -> PathBuf {
    in_repository("../shared/vectors/kernels").join(name)
}

/// Says so once for each reason, however many tests it stops.
fn skip<T>(said: &Once, why: &str) -> Option<T> {
    assert!(env::var_os("PARLATORY_REQUIRE_VECTORS").is_none(), "{why}");
    // One write, so that the line stays whole. What `eprintln!` prints is hidden when a test passes.
    let line = format!("skipped: {why}, so the tests that need it check nothing\n");
    said.call_once(|| _ = io::stderr().write_all(line.as_bytes()));
    None
}

pub fn load(name: &str) -> Option<Value> {
    static SAID: Once = Once::new();
    if !vector_file("").is_dir() {
        return skip(&SAID, "../shared/vectors is absent");
    }
    Some(serde_json::from_slice(&fs::read(vector_file(name)).unwrap()).unwrap())
}

pub fn cases(value: &Value, count: usize) -> &[Value] {
    let cases = value.as_array().unwrap();
    assert_eq!(cases.len(), count);
    cases
}

pub fn points(rows: &Value) -> Points {
    serde_json::from_value(rows.clone()).unwrap()
}

/// The bundle that a case names or holds.
pub fn bundle(case: &Value) -> Bundle {
    match (case["file"].as_str(), case["bundle_text"].as_str()) {
        (Some(file), _) => Bundle::load(&vector_file(file), &PythonOptions::default()).unwrap(),
        (_, Some(text)) => Bundle::parse(text).unwrap(),
        _ => Bundle::parse(&case["bundle"].to_string()).unwrap(),
    }
}

pub fn protocol(name: &str, episodes_per_family: usize) -> Protocol {
    let options = BenchmarkOptions {
        episodes_per_family: Some(episodes_per_family),
        ..BenchmarkOptions::default()
    };
    Protocol::built_in(name, &options).unwrap()
}

/// Checks that `found` has all that `expected` has, with floats to a relative `tolerance`.
#[track_caller]
pub fn assert_close(found: impl Serialize, expected: &Value, tolerance: f64, place: &str) {
    compare(&json!(found), expected, tolerance, place);
}

#[track_caller]
fn compare(found: &Value, expected: &Value, tolerance: f64, place: &str) {
    match expected {
        Value::Object(members) => {
            for (key, expected) in members {
                let tolerance = match key.as_str() {
                    // The wording is our own.
                    "error" | "detail" => continue,
                    "condition_number" => 1e-6,
                    "noise" | "amplitude" => 0.0,
                    _ => tolerance,
                };
                compare(&found[key], expected, tolerance, &format!("{place}.{key}"));
            }
        }
        Value::Array(items) => {
            assert_eq!(found.as_array().map(Vec::len), Some(items.len()), "{place}");
            for (index, item) in items.iter().enumerate() {
                compare(&found[index], item, tolerance, &format!("{place}[{index}]"));
            }
        }
        Value::Number(number) if number.is_f64() => {
            let (number, ours) = (number.as_f64().unwrap(), found.as_f64().unwrap_or(f64::NAN));
            let is_close = (ours - number).abs() <= tolerance * number.abs();
            assert!(is_close, "{place}: {found} for {expected}");
        }
        _ => assert_eq!(found, expected, "{place}"),
    }
}

pub struct Python(PathBuf);

impl Python {
    pub fn find() -> Option<Self> {
        static SAID: Once = Once::new();
        let has_numpy = |python: &PathBuf| {
            let output = Command::new(python).args(["-c", "import numpy"]).output();
            output.is_ok_and(|output| output.status.success())
        };
        let pythons = [in_repository(".venv/bin/python"), "python3".into()];
        let found = pythons.into_iter().find(has_numpy).map(Self);
        found.or_else(|| skip(&SAID, "neither .venv nor python3 has numpy"))
    }

    /// Runs the product's adapter on `bundle` for as long as `action` keeps the client.
    pub fn serve<T>(&self, bundle: &Bundle, action: impl FnOnce(Client) -> T) -> T {
        let program = tempfile::tempdir().unwrap();
        let file = |name| program.path().join(name);
        fs::write(file("bundle.py"), &bundle.source).unwrap();
        fs::write(file("parameters.json"), bundle.parameters.encode()).unwrap();

        let (ours, theirs) = UnixStream::pair().unwrap();
        let mut broker = Command::new(&self.0)
            .arg(in_repository("evaluator/tests/vectors/fake_broker.py"))
            .arg(program.path())
            .current_dir(in_repository("candidate-runtime"))
            .env("PYTHONPATH", "candidate:shared")
            .stdin(OwnedFd::from(theirs.try_clone().unwrap()))
            .stdout(OwnedFd::from(theirs))
            .spawn()
            .unwrap();
        let result = action(Client::new(ours));
        assert!(broker.wait().unwrap().success());
        result
    }

    pub fn with_gram<T>(&self, bundle: &Bundle, action: impl FnOnce(&mut GramFn<'_>) -> T) -> T {
        self.serve(bundle, |client| {
            let mut candidate = Candidate::new(client, bundle);
            action(&mut |x| candidate.gram(x))
        })
    }
}
