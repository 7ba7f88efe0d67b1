//! One plane of the contract's `compute`.

use parlatory_record::Compute;

use crate::json::{Field, Object};

const DEFAULT_CALLS: u64 = 100_000;
const MAX_CALLS: u64 = 10_000_000;
const MIN_WALL_CLOCK_SECONDS: u64 = 120;

/// A pebibyte. No host has more, and a cgroup can hold it.
const MAX_MEMORY_GB: u64 = 1 << 20;

pub(super) fn read(field: &Field) -> Compute {
    let compute = field.object_with(
        &[
            "accelerator",
            "accelerator_model",
            "gpu_count",
            "evaluator_gpu_count",
            "candidate_gpu_count",
            "cpu_cores",
            "memory_gb",
            "precision",
            "wall_clock_seconds",
        ],
        &["max_candidate_rpc_calls", "execution_mode"],
    );
    let (evaluator_gpus, candidate_gpus) = gpus(&compute).unwrap_or_default();
    compute.get("precision").text();
    compute.get("execution_mode").exactly("isolated_v1");
    let at_least = |key, minimum| compute.get(key).at_least(minimum).unwrap_or(minimum);
    Compute {
        evaluator_gpus,
        candidate_gpus,
        cpu_cores: at_least("cpu_cores", 1),
        memory_gb: memory_gb(&compute.get("memory_gb")).unwrap_or(1),
        wall_clock_seconds: at_least("wall_clock_seconds", MIN_WALL_CLOCK_SECONDS),
        max_calls: max_calls(&compute.get("max_candidate_rpc_calls")),
    }
}

fn memory_gb(field: &Field) -> Option<u64> {
    let gb = field.at_least(1)?;
    let wanted = format_args!("at most {MAX_MEMORY_GB}, in GiB");
    field.require((gb <= MAX_MEMORY_GB).then_some(gb), wanted)
}

fn max_calls(field: &Field) -> u64 {
    if field.json().is_none() {
        return DEFAULT_CALLS;
    }
    let calls = field.parse().filter(|n| (1..=MAX_CALLS).contains(n));
    let wanted = format_args!("an integer from 1 to {MAX_CALLS}");
    // No reset sequence is blamed for exceeding a ceiling that is itself wrong.
    field.require(calls, wanted).unwrap_or(MAX_CALLS)
}

/// The evaluator's and the candidate's shares.
fn gpus(compute: &Object) -> Option<(u64, u64)> {
    let is = |text: &str, word| text.eq_ignore_ascii_case(word);
    let cpu = compute
        .get("accelerator")
        .text_where("\"cpu\" or \"gpu\"", |kind| is(kind, "cpu") || is(kind, "gpu"))
        .map(|kind| is(&kind, "cpu"));

    let model = compute.get("accelerator_model");
    let count = compute.get("gpu_count");
    let total = match cpu {
        Some(true) => {
            model.text_where("\"none\" when the accelerator is cpu", |m| is(m, "none"));
            let zero = (count.parse::<i64>() == Some(0)).then_some(0);
            count.require(zero, "0 when the accelerator is cpu")
        }
        Some(false) => {
            model.text_where("a model when the accelerator is gpu", |m| !is(m, "none"));
            count.at_least(1)
        }
        None => {
            model.text();
            count.at_least(0)
        }
    };

    let evaluator = compute.get("evaluator_gpu_count").at_least(0);
    let candidate = compute.get("candidate_gpu_count").at_least(0);
    let (total, evaluator, candidate) = (total?, evaluator?, candidate?);
    if evaluator.saturating_add(candidate) != total {
        count.reject(format!(
            "is {total}, but evaluator_gpu_count is {evaluator} and candidate_gpu_count is \
             {candidate}; make those two add up to it"
        ));
    }
    Some((evaluator, candidate))
}
