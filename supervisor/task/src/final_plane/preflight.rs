//! Checks made before an attempt is spent, and before its jails are built.

use std::collections::HashSet;
use std::path::Path;

use parlatory_audit::{StoredRun, Verifier};
use parlatory_common::{Error, Result, Step};
use parlatory_record::Plane;
use parlatory_store::{Partition, Store};

use crate::format::SETTINGS_FILE;
use crate::run::{RunEstimate, TaskRunner};

const PREFLIGHT: &str = include_str!("../../../../candidate-runtime/evaluator/preflight.py");
/// Holds the largest valid results and both logs, with room to spare.
const RESERVE_BYTES: u64 = 64 << 20;
/// A call's entry in its chain.
const ENTRY_BYTES: u64 = 512;

/// Refuses a store that may have lost an attempt, since the next would then pass for the first.
pub(super) fn check_store(store: &Store) -> Result<()> {
    let consequence = "No attempt is made while the earlier ones cannot be counted";
    Verifier::chains(store, Partition::Sealed).map_err(|error| error.if_damaged(consequence))
}

/// Refuses a final evaluator that would not get past its imports. None of it is run.
pub(super) fn check_evaluator(plane: &TaskRunner<'_>) -> Result<()> {
    // PYTHONPATH would lead to modules that only the jail has.
    if plane.runner.policy().evaluator.environment.contains_key("PYTHONPATH") {
        return Ok(());
    }
    let task = &plane.context.task;
    let mut arguments = vec![task.dir.as_path(), task.contract.evaluator(Plane::Final).as_ref()];
    arguments.extend(task.contract.hidden_from(Plane::Final));
    let answer = plane.interpreter.ask(PREFLIGHT, &arguments);
    match answer.step("check the final evaluator")? {
        None::<String> => Ok(()),
        Some(problem) => Err(plane.context.invalid(problem)),
    }
}

/// Refuses an attempt that would run into the call ceiling or the wall clock. `search` is a run of
/// the same program.
pub(super) fn check_limits(plane: &TaskRunner<'_>, search: &StoredRun) -> Result<()> {
    let (contract, policy) = (&plane.context.task.contract, plane.runner.policy());
    let limits = policy.attempt_limits(contract.plane(Plane::Final).compute);
    let estimate = RunEstimate::of(search, contract, Plane::Final)?;
    let Some((key, need)) = estimate.exceeded_limit(&limits) else {
        return Ok(());
    };
    let or_policy = match policy.wall_clock_seconds {
        Some(_) if estimate.calls <= limits.max_rpc_calls => " and in the policy",
        _ => "",
    };
    let file = contract.simple.map_or("the contract", |_| SETTINGS_FILE);
    Err(plane.context.invalid(format!(
        "has not spent its final attempt, which {need}; raise {key} in {file}{or_policy}, \
             with room to spare. That changes no ranking"
    )))
}

/// Refuses a disk that the transcript might fill. `search` is a run of the same program.
pub(super) fn check_space(
    plane: &TaskRunner<'_>,
    search: Option<&StoredRun>,
    out: Option<&Path>,
) -> Result<()> {
    let contract = &plane.context.task.contract;
    let episodes = search.map_or(0, |it| RunEstimate::episodes(it, contract, Plane::Final));
    let per_episode = search.map_or(Ok(0), bytes_per_episode)?;
    // Twice, because the final episodes may be larger, and a journal holds what is being written.
    let needed = per_episode.saturating_mul(2 * episodes).saturating_add(RESERVE_BYTES);
    require_free_space(plane.runner.store().dir(), needed)?;
    out.map_or(Ok(()), |out| require_free_space(out, RESERVE_BYTES))
}

fn bytes_per_episode(run: &StoredRun) -> Result<u64> {
    let mut bytes = 0_u64;
    let mut seen = HashSet::new();
    for call in run.call_entries() {
        let call = call?;
        let payloads = call.reply.into_iter().chain([call.request]);
        let new =
            payloads.filter_map(|payload| seen.insert(payload.digest).then_some(payload.bytes));
        bytes = new.chain([ENTRY_BYTES]).fold(bytes, u64::saturating_add);
    }
    Ok(bytes / run.record.resets.len().max(1) as u64)
}

fn require_free_space(directory: &Path, needed: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(directory).step_on("examine", directory)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if free >= needed {
        return Ok(());
    }
    let cause = format!(
        "{} has {} MiB of free disk space, and the attempt may need {} MiB; make room",
        directory.display(),
        free >> 20,
        needed.div_ceil(1 << 20)
    );
    Err(Error::host("start the final attempt", cause))
}
