//! Replays a task's evaluator against the replies that a run recorded.

use std::path::Path;

use parlatory_audit::replay::{Replay, Replayed};
use parlatory_common::Result;
use parlatory_record::{Blame, Plane};
use parlatory_store::ResultFile;

use super::TaskRunner;
use crate::context::TaskContext;
use crate::format::Task;

/// Compares the verdict of the task's evaluator with the recorded one. `given` is the path that
/// `task` was loaded from.
pub fn replay_evaluator(replay: &Replay<'_>, task: Task, given: &Path) -> Result<Replayed> {
    let (runner, header) = (replay.runner, &replay.run.header);
    let (plane, mode, python) = (header.plane, header.mode, replay.interpreter);

    let context = TaskContext::of(runner, task, given, python, None)?;
    let mut task = TaskRunner::on_plane(plane, runner, context, mode, python.clone())?;
    task.list_hidden(Some(replay.run));
    let TaskRunner { context, evaluator, .. } = task;
    let fingerprints = header.fingerprint.as_ref().zip(evaluator.fingerprint.as_ref());
    let is_same = fingerprints.is_some_and(|(then, now)| then.matches(now));
    // Otherwise it would give a new result on sealed data without spending an attempt.
    if plane == Plane::Final && !is_same {
        let message = "does not have the final evaluator and data of that run; name the task as it was with --task";
        return Err(context.invalid(message));
    }
    let judge = |files: &[ResultFile]| {
        context.task.contract.results(files, plane, mode).map_err(|why| (Blame::Evaluator, why))
    };
    let mut replayed = replay.evaluator(&evaluator, &judge, &context.hidden())?;
    let changed = "the task's evaluator or data have changed since the run";
    replayed.notes.extend((!is_same).then(|| changed.into()));
    Ok(replayed)
}
