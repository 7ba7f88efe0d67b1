//! The policy file, and the published schemas.

use std::path::Path;
use std::{env, fs};

use parlatory_record::{Policy, Record};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const DEFAULTS: &str = include_str!("../../../policies/default.toml");

fn parse(text: &str) -> Result<Policy, String> {
    parlatory_runner::policy_file::parse(Path::new("p.toml"), text)
        .map_err(|invalid| invalid.to_string())
}

#[test]
fn the_published_schemas_are_those_of_the_types() {
    for (name, schema) in [("run", Record::schema()), ("policy", Policy::schema())] {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
        let path = root.join(format!("docs/schemas/{name}.schema.json"));
        let text = serde_json::to_string_pretty(&schema).unwrap() + "\n";
        if env::var_os("UPDATE_SCHEMAS").is_some() {
            fs::write(&path, &text).unwrap();
        }
        let current = fs::read_to_string(&path).unwrap() == text;
        assert!(current, "run this test with UPDATE_SCHEMAS=1");
    }
}

#[test]
fn a_file_changes_only_what_it_names() {
    let mut expected = Policy::default();
    assert_eq!(parse("").as_ref(), Ok(&expected));
    assert_eq!(parse(DEFAULTS).unwrap().digest(), expected.digest());

    expected.candidate.tmp.mib = 8;
    expected.call_timeout_seconds = Some(2.0);
    let changed = parse("call_timeout_seconds = 2\n[candidate]\ntmp.mib = 8").unwrap();
    assert_eq!(changed, expected);
    assert_ne!(changed.digest(), Policy::default().digest());
}

#[test]
fn a_file_from_windows_is_the_same_file() {
    let saved = "\u{feff}on_fault = \"void\"\r\n\r\n[candidate] \r\nprocesses = 8\r\n";
    assert_eq!(parse(saved), parse("on_fault = 'void'\ncandidate.processes = 8"));
}

#[test]
fn a_mistake_is_named_with_its_place_and_its_fix() {
    for (text, message) in [
        ("on_falt = 'void'", "on_falt: is not a policy key; did you mean on_fault?"),
        ("candidate.memory_mb = 64", "did you mean candidate.memory_mib?"),
        ("evaluator.memory_gb = 1", "did you mean evaluator.memory_mib?"),
        ("[candidate]\ncall_timeout_seconds = 1", "did you mean call_timeout_seconds?"),
        ("landlock = 'off'", "did you mean layers.landlock?"),
        ("[canddate]", "did you mean candidate?"),
        (
            "layers.landlock = 'no'",
            r#"layers.landlock: must be one of ["required", "optional", "off"]"#,
        ),
        ("layers.landlock = false", "layers.landlock: must be one of"),
        ("candidate.memory_mib = '1G'", "candidate.memory_mib: must be a whole number"),
        ("candidate.tmp.mib = 0", "candidate.tmp.mib: must be from 1 to"),
        ("candidate.host_uid = 0", "candidate.host_uid: must be from 1 to"),
        ("candidate.host_uid = 65530", "give each role its own"),
        ("wall_clock_seconds = nan", "must be from 0.001 to"),
        ("call_timeout_seconds = -1", "must be from 0.001 to"),
        ("candidate.tmp = [0, 0]", "candidate.tmp: must be a table"),
        ("memory_mib = 64", "did you mean candidate.memory_mib?"),
        ("candidate.mounts = ['/proc']", "a jail has its own"),
        ("schema_version = 2", "schema_version: must be 1"),
        ("candidate.mounts = ['data']", "is relative"),
        ("candidate.mounts = ['/']", "is the whole host"),
        ("candidate.mounts = ['/no/such/path']", "cannot be mounted"),
        ("candidate.environment.'A=B' = ''", "cannot be set"),
        ("\non_fault = void", "line 2, column 12: is not TOML"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.starts_with("p.toml: ") && error.contains(message), "{text}: {error}");
    }
}

/// AI-Scientist-v3's PathMNIST task sends 524 MB in one search run.
#[test]
fn the_default_budget_keeps_a_real_tasks_payloads() {
    assert!(u64::from(Policy::default().payloads.run_mib) << 20 > 524_000_000);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_file_is_refused_or_is_a_sound_policy(
        at in 0..DEFAULTS.len(),
        cut in 0..8usize,
        patch in r#"[-0-9a-z.=\[\]{}"' \né]{0,6}"#,
    ) {
        let rest = &DEFAULTS[(at + cut).min(DEFAULTS.len())..];
        match parse(&[&DEFAULTS[..at], &patch, rest].concat()) {
            Ok(policy) => prop_assert_eq!(parse(&toml::to_string(&policy).unwrap()), Ok(policy)),
            Err(message) => prop_assert!(message.starts_with("p.toml: ")),
        }
    }
}
