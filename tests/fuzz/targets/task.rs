//! A task's files. The input's first byte says which file the rest is.

#![no_main]

mod scratch;
#[path = "../../../supervisor/runtime/src/warm/statements.rs"]
#[allow(dead_code)]
mod statements;

use std::fs;
use std::sync::LazyLock;

use parlatory_broker::validate;
use parlatory_common::Problem;
use parlatory_contract::{Contract, results};
use parlatory_record::{Mode, Plane};
use parlatory_runtime::tokens;
use parlatory_store::{Program, ResultFile};
use parlatory_task::Task;
use tempfile::TempDir;

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'c', bytes @ ..] => contract(bytes),
    [b'p', bytes @ ..] => program_spec(bytes),
    [b'm', bytes @ ..] => result_file("metrics.json", bytes),
    [b'k', bytes @ ..] => result_file("correct.json", bytes),
    [b'q', bytes @ ..] => result_file("qualification.json", bytes),
    [b'e', bytes @ ..] => result_file("evaluation_evidence.json", bytes),
    [b's', bytes @ ..] => simple_task(bytes),
    [b'i', bytes @ ..] => _ = statements::statements(&String::from_utf8_lossy(bytes)),
    _ => {}
});

fn simple_task(bytes: &[u8]) {
    let names = ["task.toml", "requirements.txt", "evaluate.py", "helper.py", "resources/search/a"];
    if let Err(invalid) = Task::load(scratch::directory(&names, bytes).path(), Plane::Search) {
        assert_explained(&invalid.problems);
    }
}

fn contract(bytes: &[u8]) {
    let contract = match Contract::parse(bytes) {
        Ok(contract) => contract,
        Err(problems) => return assert_explained(&problems),
    };
    // The broker's validator is a second opinion on syntax, repeated keys and finite numbers.
    validate(bytes).unwrap();
    for plane in [Plane::Search, Plane::Final].map(|plane| contract.plane(plane)) {
        assert!(!plane.metrics.is_empty());
        for resets in [Mode::Production, Mode::Smoke].map(|mode| plane.resets(mode)) {
            assert!((1..=plane.compute.max_calls).contains(&(resets.len() as u64)));
        }
    }
}

fn program_spec(bytes: &[u8]) {
    static PROGRAM: LazyLock<TempDir> = LazyLock::new(|| {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("src")).unwrap();
        fs::write(dir.path().join("src/program.py"), "").unwrap();
        dir
    });
    let spec = PROGRAM.path().join("program_spec.toml");
    fs::write(&spec, bytes).unwrap();
    let opened = Program::open(PROGRAM.path());
    // A file that is truncated and written again makes ext4 wait for the disk.
    fs::remove_file(spec).unwrap();
    match opened {
        Ok(program) => assert_eq!(program.entrypoint.as_os_str(), "src/program.py"),
        Err(invalid) => assert_explained(&invalid.problems),
    }
}

fn result_file(path: &str, bytes: &[u8]) {
    let file = |path: &str, bytes: &[u8]| ResultFile { path: path.into(), bytes: bytes.into() };
    let mut files = vec![
        file("metrics.json", br#"{"combined_score": 1, "error": 0}"#),
        file("correct.json", br#"{"correct": true}"#),
        file("qualification.json", br#"{"schema_version": 1, "feasible": true}"#),
    ];
    files.retain(|file| file.path != path);
    files.push(file(path, bytes));
    let metrics = ["combined_score", "error"].map(String::from);
    match results::validate(&files, &metrics, Plane::Search, Mode::Qualification) {
        Ok(results) => {
            validate(bytes).unwrap();
            assert!(results.metrics.keys().eq(&metrics));
            assert!(results.metrics.values().all(|v| v.as_f64().is_some_and(f64::is_finite)));
            assert!(results.feasible.is_some());
        }
        Err(reason) => {
            assert!(reason.starts_with(&format!("/results/{path}: ")), "{reason}");
            assert!(!reason.contains(char::is_control));
        }
    }
}

fn assert_explained(problems: &[Problem]) {
    assert!(!problems.is_empty());
    assert!(!problems.iter().any(|p| p.to_string().contains(char::is_control)));
}
