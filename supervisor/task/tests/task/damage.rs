//! Valid files with a few bytes replaced: each is read correctly, or refused with a reason.

use parlatory_broker::validate;
use parlatory_common::Problem;
use parlatory_contract::{Contract, results};
use parlatory_record::{Mode, Plane};
use parlatory_store::{Program, ResultFile};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::documents::{contract, evidence};
use crate::program::{SPEC, with_spec};

const FRAGMENTS: &[&str] = &[
    "", "{", "}", "[", "]", ",", ":", "=", "\"", "\\", "\\ud800", "\\n", "\n", "\0", "é", "-", "0",
    "e999", "NaN", "null", "../",
];

fn damaged(text: String) -> impl Strategy<Value = Vec<u8>> {
    let edits = prop::collection::vec((any::<Index>(), 0..4usize, select(FRAGMENTS)), 1..4);
    edits.prop_map(move |edits| {
        let mut bytes = text.clone().into_bytes();
        for (index, length, fragment) in edits {
            let start = index.index(bytes.len() - length);
            bytes.splice(start..start + length, fragment.bytes());
        }
        bytes
    })
}

fn result_files() -> Vec<ResultFile> {
    let files = [
        ("metrics.json", r#"{"score": 1.5}"#.into()),
        ("correct.json", r#"{"correct": true}"#.into()),
        ("qualification.json", r#"{"schema_version": 1, "feasible": true}"#.into()),
        ("evaluation_evidence.json", evidence().to_string()),
    ];
    let file = |(path, text): (&str, String)| ResultFile { path: path.into(), bytes: text.into() };
    files.map(file).into()
}

fn damaged_result_file() -> impl Strategy<Value = ResultFile> {
    select(result_files()).prop_flat_map(|ResultFile { path, bytes }| {
        (Just(path), damaged(String::from_utf8(bytes).unwrap()))
            .prop_map(|(path, bytes)| ResultFile { path, bytes })
    })
}

fn assert_explained(problems: &[Problem]) {
    assert!(!problems.is_empty());
    for problem in problems {
        assert!(!problem.to_string().contains(char::is_control));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_contract(bytes in damaged(contract().to_string())) {
        match Contract::parse(&bytes) {
            // The broker's validator is a second opinion on syntax, keys and numbers.
            Ok(_) => prop_assert_eq!(validate(&bytes), Ok(())),
            Err(problems) => {
                assert_explained(&problems);
                prop_assert!(problems.iter().all(|problem| problem.place.is_some()));
            }
        }
    }

    #[test]
    fn a_program_spec(bytes in damaged(SPEC.into())) {
        let folder = with_spec(SPEC);
        folder.write("program_spec.toml", bytes);
        match Program::open(&folder.root()) {
            Ok(program) => prop_assert_eq!(program.entrypoint.as_os_str(), "src/app/main.py"),
            Err(invalid) => assert_explained(&invalid.problems),
        }
    }

    #[test]
    fn a_result_file(file in damaged_result_file()) {
        let mut files = result_files();
        files.retain(|other| other.path != file.path);
        files.push(file.clone());
        match results::validate(&files, &["score".into()], Plane::Search, Mode::Qualification) {
            Ok(results) => {
                prop_assert_eq!(validate(&file.bytes), Ok(()));
                prop_assert!(results.metrics["score"].as_f64().is_some_and(f64::is_finite));
            }
            Err(reason) => {
                let name = format!("/results/{}: ", file.path);
                prop_assert!(reason.starts_with(&name), "{}", reason);
            }
        }
    }
}
