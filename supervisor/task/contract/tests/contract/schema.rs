//! The schema rules of `task_contract.json`.

use std::io::{self, Write};
use std::path::Path;
use std::{env, fs};

use parlatory_broker::Seed;
use parlatory_contract::Contract;
use parlatory_record::{Compute, Mode, Plane};
use serde_json::{Value, json};

use crate::documents::{contract, edited};

/// Each line has a pointer into the valid contract, the JSON to put there,
/// and words of the one problem that results. That is at the same place, unless another is given.
const BROKEN: &str = r#"
/schema_version | 2 | must be 1
/schema_version | true | must be 1, not true
/schema_version | "1" | must be 1
/extra | 1 | is not a known key; remove it
/method | [] | must be an object, not an array
/method/class | " \t\u001f" | must be a non-empty string
/method/description | 5 | must be a non-empty string
/method/class | "a", "cl\u0061ss": "b" | is given 2 times
/canonical_task/path | "README.md" | must be "task.md"
/canonical_task/sha256 | "sha256:00" | 64 hex digits
/candidate/interface | "stdio" | python_rpc_v1:handle
/candidate/editable_paths | [] | is empty
/candidate/editable_paths/0 | "program_01/src" | under program_0
/candidate/editable_paths/0 | "program_0/../x" | a relative path
/candidate/editable_paths/0 | "/program_0" | a relative path
/candidate/editable_paths/0 | "program_0/" | a relative path
/candidate/editable_paths/0 | "program_0/*.py" | a relative path
/candidate/editable_paths/0 | "program_0/a b" | a relative path
/candidate/editable_paths/0 | "program_0/__init__.py/x" | a relative path
/candidate/editable_paths | ["program_0", " program_0"] | repeats | $.candidate.editable_paths[1]
/evaluators/search | "run.py" | must be "evaluate.py"
/evaluators/final | "evaluate.py" | must be "evaluate_final.py"
/resources/search_root | "data" | must be "resources/search"
/resources/final_root | "data" | must be "resources/final"
/resources/public_artifact_bundle | " weights" | null, or up to 128
/resources/public_artifact_bundle | "../weights" | null, or up to 128
/data/search_roles/0 | "Development" | lower-case
/data/search_roles/0 | "private_test" | kept for the final plane
/data/search_roles | [] | is empty
/data/final_roles | ["held_out", "held_out"] | repeats | $.data.final_roles[1]
/data/final_roles | ["held_out", "development"] | keep it in one plane | $.data.final_roles[1]
/metrics/search | [] | is empty
/metrics/final | [] | is empty
/metrics/search/1/name | "score" | no metric named "combined_score" | $.metrics.search
/metrics/search/1/name | "error " | repeats
/metrics/search/1/name | null | must be a non-empty string
/metrics/final/0/data_role | "development" | is not in $.data.final_roles
/upstream | {} | must be an array
/upstream/0/revision | "HEAD" | cannot move
/upstream/0/revision | "Refs/Heads/x" | cannot move
/upstream/0/revision | "origin/x" | cannot move
/upstream/0/package_version | "" | must be a non-empty string
/upstream/0/entrypoints | [] | is empty
/upstream/0/patches/0 | "fix.patch" | is not in $.provenance.artifacts
/upstream/0/patches | ["helper.py", "helper.py"] | repeats | $.upstream[0].patches[1]
/provenance/dependencies/0/version | 2.0 | must be a non-empty string
/provenance/artifacts/2/path | ".helper.py" | a relative path
/provenance/artifacts/0/path | "resources/final/test.csv" | repeats | $.provenance.artifacts[1].path
/provenance/artifacts/0/sha256 | "abc" | 64 hex digits
/compute/search/accelerator | "tpu" | "cpu" or "gpu"
/compute/search/accelerator_model | "H100" | must be "none"
/compute/search/gpu_count | 1 | must be 0 when
/compute/search/candidate_gpu_count | 1 | add up | $.compute.search.gpu_count
/compute/search/evaluator_gpu_count | -1 | at least 0
/compute/search/cpu_cores | 0 | at least 1
/compute/search/cpu_cores | 2.0 | an integer
/compute/search/cpu_cores | true | an integer
/compute/final/memory_gb | "4" | an integer
/compute/final/memory_gb | 0 | at least 1
/compute/final/wall_clock_seconds | 119 | at least 120
/compute/final/max_candidate_rpc_calls | 0 | from 1 to 10000000
/compute/final/max_candidate_rpc_calls | 10000001 | from 1 to 10000000
/compute/final/max_candidate_rpc_calls | null | from 1 to 10000000
/compute/final/max_candidate_rpc_calls | 2 | has 3 resets | $.protocol.final_reset_sequence
/compute/search/max_candidate_rpc_calls | 1 | has 2 resets | $.protocol.search_seeds
/compute/final/execution_mode | "native" | isolated_v1
/protocol/search_seeds | [] | is empty
/protocol/search_seeds/1 | 1 | repeats 1 from $.protocol.search_seeds[0]
/protocol/final_seeds/0 | -3 | an integer of at least 0
/protocol/search_seeds/0 | 3 | is also at $.protocol.search_seeds[0] | $.protocol.final_seeds[0]
/protocol/final_reset_sequence | [] | is empty
/protocol/final_reset_sequence/1 | 3.0 | an integer
/protocol/final_reset_sequence/1 | 5 | is not in $.protocol.final_seeds
/protocol/search_reset_sequence | [2] | is never reset | $.protocol.search_seeds[0]
/protocol/search_smoke_reset_sequence | [] | is empty
/protocol/final_smoke_reset_sequence | [4, 3] | must be 4 | $.protocol.final_smoke_reset_sequence[1]
/protocol/baselines | "line" | must be an array
/protocol/search_proxies/0/omits | "" | must be a non-empty string
/feedback/final_sealed/0 | "scores" | is also at $.feedback.search_visible[0]
/publication/search_is_proxy | 1 | true or false
/publication/required_evidence | [] | is empty
"#;

const VALID: &str = r#"
/schema_version | 1.0
/method/class | "\ud800"
/canonical_task/path | " task.md "
/candidate/editable_paths/0 | "program_0/a+b@c-d_e.f/__init__.py"
/compute/search/accelerator | "CPU"
/compute/search/accelerator_model | "None"
/compute/search/execution_mode | "isolated_v1"
/compute/final/max_candidate_rpc_calls | 3
/compute/final/max_candidate_rpc_calls | 10000000
/upstream | []
/upstream/0/patches | []
/upstream/0/revision | "main-2024"
/upstream/0/package_version | "1.2"
/provenance/dependencies | []
/protocol/search_proxies | []
/protocol/final_smoke_reset_sequence | [4, 4]
"#;

fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    table.trim().lines().map(|row| row.split(" | ").collect())
}

fn json_path(pointer: &str) -> String {
    let step = |step: &str| match step.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{step}"),
    };
    let steps: String = pointer.split('/').skip(1).map(step).collect();
    format!("${steps}")
}

#[track_caller]
fn assert_one_problem(text: &str, place: &str, words: &str) {
    let problems = Contract::parse(text.as_bytes()).expect_err(place);
    assert_eq!(problems.len(), 1, "{problems:#?}");
    assert_eq!(problems[0].place.as_deref(), Some(place), "{problems:#?}");
    assert!(problems[0].message.contains(words), "{problems:#?}");
}

fn parse(document: &Value) -> Contract {
    Contract::parse(document.to_string().as_bytes()).unwrap()
}

/// The pointer of every value in `value`.
fn pointers(value: &Value, at: &str) -> Vec<String> {
    let children: Vec<_> = match value {
        Value::Object(object) => object.iter().map(|(k, v)| (k.clone(), v)).collect(),
        Value::Array(array) => (0..).map(|i| format!("{i}")).zip(array).collect(),
        _ => Vec::new(),
    };
    let descend = |(step, child)| {
        let at = format!("{at}/{step}");
        pointers(child, &at).into_iter().chain([at])
    };
    children.into_iter().flat_map(descend).collect()
}

#[test]
fn each_broken_rule_is_one_problem() {
    for row in rows(BROKEN) {
        let place = row.get(3).map_or(json_path(row[0]), |&place| place.into());
        assert_one_problem(&edited(contract(), row[0], row[1]), &place, row[2]);
    }
}

#[test]
fn unusual_but_legal_values_pass() {
    for row in rows(VALID) {
        let parsed = Contract::parse(edited(contract(), row[0], row[1]).as_bytes());
        assert!(parsed.is_ok(), "{row:?}: {parsed:?}");
    }
}

#[test]
fn every_key_is_required_and_every_value_has_a_type() {
    for pointer in pointers(&contract(), "") {
        let place = json_path(&pointer);
        assert_one_problem(&edited(contract(), &pointer, "0.5"), &place, "must be");
        if !place.ends_with(']') {
            assert_one_problem(&edited(contract(), &pointer, ""), &place, "is missing");
        }
    }
}

#[test]
fn a_misspelt_key_is_one_problem_that_names_the_right_key() {
    let text = contract().to_string().replacen("cpu_cores", "cpu_core", 1);
    assert_one_problem(&text, "$.compute.search.cpu_core", "to \"cpu_cores\"");
}

#[test]
fn rules_that_need_two_edits() {
    let mut gpu = contract();
    gpu["compute"]["final"]["accelerator"] = "gpu".into();
    let no_gpus = edited(gpu.clone(), "/compute/final/accelerator_model", "\"H100\"");
    assert_one_problem(&no_gpus, "$.compute.final.gpu_count", "at least 1");
    gpu["compute"]["final"]["gpu_count"] = 1.into();
    let no_model = edited(gpu, "/compute/final/evaluator_gpu_count", "1");
    assert_one_problem(&no_model, "$.compute.final.accelerator_model", "a model");

    let mut tight = contract();
    tight["compute"]["search"]["max_candidate_rpc_calls"] = 2.into();
    let smoke = edited(tight, "/protocol/search_smoke_reset_sequence", "[1,1,1]");
    assert_one_problem(&smoke, "$.protocol.search_smoke_reset_sequence", "3 resets");

    let proxy = &contract()["protocol"]["search_proxies"][0];
    let twice = json!([proxy, proxy]).to_string();
    let twice = edited(contract(), "/protocol/search_proxies", &twice);
    assert_one_problem(&twice, "$.protocol.search_proxies[1].name", "repeats");
}

#[test]
fn a_bundle_name_has_at_most_128_characters() {
    let mut document = contract();
    document["resources"]["public_artifact_bundle"] = "a".repeat(128).into();
    assert_eq!(parse(&document).public_artifact_bundle, Some("a".repeat(128)));
    let longer = document.to_string().replace(&"a".repeat(128), &"a".repeat(129));
    assert_one_problem(&longer, "$.resources.public_artifact_bundle", "up to 128");
}

#[test]
fn defaults_fill_the_optional_keys() {
    let contract = parse(&contract());
    let (search, sealed) = (contract.plane(Plane::Search), contract.plane(Plane::Final));
    assert_eq!(search.metrics, ["error", "combined_score"]);
    assert_eq!(search.compute.max_calls, 100_000);
    assert_eq!(search.resets(Mode::Production), [1, 2].map(Seed::from));
    assert_eq!(search.resets(Mode::Qualification), [1, 2].map(Seed::from));
    assert_eq!(search.resets(Mode::Smoke), [Seed::from(1)]);
    assert_eq!(sealed.resets(Mode::Production), [4, 3, 4].map(Seed::from));
    assert_eq!(sealed.resets(Mode::Smoke), [Seed::from(4)]);
}

#[test]
fn integers_have_any_size() {
    let huge = "9".repeat(400);
    let text = edited(contract(), "/protocol/search_seeds/0", &huge);
    let text = text.replace("\"cpu_cores\":", &format!("\"cpu_cores\":{huge}"));
    let contract = Contract::parse(text.as_bytes()).unwrap();
    let search = contract.plane(Plane::Search);
    assert_eq!(search.resets(Mode::Smoke)[0].to_string(), huge);
    assert_eq!(search.compute.cpu_cores, u64::MAX);
}

#[test]
fn real_contracts_pass() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../../shared/vectors/contracts");
    if !folder.is_dir() {
        let required = env::var_os("PARLATORY_REQUIRE_VECTORS").is_some();
        assert!(!required, "{} is absent", folder.display());
        // What `eprintln!` prints is hidden when a test passes.
        _ = io::stderr().write_all(b"skipped real_contracts_pass: ../shared/vectors is absent\n");
        return;
    }
    for (name, candidate_gpus, memory_gb, max_calls) in
        [("pathmnist-cpu.json", 0, 4, 10_000), ("pathmnist-gpu.json", 1, 6, 30_000)]
    {
        let contract = Contract::parse(&fs::read(folder.join(name)).unwrap()).unwrap();
        let search = contract.plane(Plane::Search);
        let compute = Compute {
            evaluator_gpus: 0,
            candidate_gpus,
            cpu_cores: 2,
            memory_gb,
            wall_clock_seconds: 1800,
            max_calls,
        };
        assert_eq!(search.compute, compute);
        let resets = [17, 17, 29, 29].map(Seed::from);
        assert_eq!(search.resets(Mode::Production), resets);
    }
}
