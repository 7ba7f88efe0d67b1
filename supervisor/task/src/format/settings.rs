//! A simple task's `task.toml`.

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Problem, position, utf8};
use parlatory_contract::SimpleTerms;
use parlatory_record::Compute;
use serde::Deserialize;
use toml::{Table, Value};

pub(crate) const SETTINGS_FILE: &str = "task.toml";
const MAX_BYTES: u64 = 1 << 20;

const DEFAULTS: Compute = Compute {
    evaluator_gpus: 0,
    candidate_gpus: 0,
    cpu_cores: 1,
    memory_gb: 4,
    wall_clock_seconds: 600,
    max_calls: 1_000_000,
};
const KEYS: &str = "wall_clock_seconds, memory_gb, cpu_cores, max_rpc_calls, evaluator_gpus and \
                    candidate_gpus, which [search] and [final] may have too, and allow_non_finite \
                    and allow_in_place";

#[derive(Default, Deserialize)]
struct Settings {
    #[serde(default)]
    allow_non_finite: bool,
    #[serde(default)]
    allow_in_place: bool,
    #[serde(default)]
    search: Table,
    #[serde(default)]
    r#final: Table,
    #[serde(flatten)]
    both: Table,
}

/// The task's terms, and the grant of each plane. The file need not exist.
pub(super) fn read(tree: &SafeDir) -> Result<(SimpleTerms, [Compute; 2]), Problem> {
    let mut settings = Settings::default();
    if !tree.lacks(SETTINGS_FILE) {
        let bytes = tree.file(SETTINGS_FILE)?.read(MAX_BYTES)?;
        let text = utf8(tree.name_of(SETTINGS_FILE), &bytes)?;
        settings = toml::from_str(text).map_err(|error| {
            let before = error.span().and_then(|span| bytes.get(..span.start));
            let problem = tree.problem(SETTINGS_FILE, format!("is not valid: {}", error.message()));
            problem.at(position(before.unwrap_or_default()))
        })?;
    }
    let plane = |own: &Table| {
        settings.both.iter().chain(own).try_fold(DEFAULTS, |compute, (key, value)| {
            set(compute, key, value).map_err(|why| tree.problem(SETTINGS_FILE, why).at(key))
        })
    };
    let terms = SimpleTerms {
        allow_non_finite: settings.allow_non_finite,
        allow_in_place: settings.allow_in_place,
    };
    Ok((terms, [plane(&settings.search)?, plane(&settings.r#final)?]))
}

fn set(mut compute: Compute, key: &str, value: &Value) -> Result<Compute, String> {
    let (field, least, most) = match key {
        "wall_clock_seconds" => (&mut compute.wall_clock_seconds, 1, 1_000_000_000),
        "memory_gb" => (&mut compute.memory_gb, 1, 1 << 20),
        "cpu_cores" => (&mut compute.cpu_cores, 1, 1_000_000),
        "max_rpc_calls" => (&mut compute.max_calls, 1, 10_000_000),
        "evaluator_gpus" => (&mut compute.evaluator_gpus, 0, 1024),
        "candidate_gpus" => (&mut compute.candidate_gpus, 0, 1024),
        _ => return Err(format!("is not a setting; there are {KEYS}")),
    };
    let number = value.as_integer().and_then(|it| u64::try_from(it).ok());
    *field = number
        .filter(|it| (least..=most).contains(it))
        .ok_or_else(|| format!("must be a whole number from {least} to {most}"))?;
    Ok(compute)
}
