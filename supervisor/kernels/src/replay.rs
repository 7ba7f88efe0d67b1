//! Runs the kernel evaluator again, on the job that a run's record holds.

use parlatory_audit::replay::{Replay, Replayed};
use parlatory_evaluator::job::SUITE_FILE;
use parlatory_evaluator::script::{DIRECTORY, PYTHON_VARIABLE};
use parlatory_runner::{Evaluator, Files};

use crate::{EVALUATOR_COMMAND, Result, kernel_runner};

/// More than a store keeps of an evaluator's files.
const MAX_BYTES: u64 = 64 << 20;

/// Feeds it the recorded replies. The job may be a pack's, and is read only in the jail.
pub fn replay_evaluator(replay: &Replay<'_>) -> Result<Replayed> {
    let (run, mut task) = (replay.run, Files::new());
    let files = run.evaluator_code()?;
    if !files.iter().any(|file| file.path == SUITE_FILE) {
        return Ok(Replayed::impossible(
            "this run was not a task's, and neither verified nor scored a bundle".into(),
        ));
    }
    let mut room = MAX_BYTES;
    for file in &files {
        let kept = match room.checked_sub(file.bytes) {
            Some(_) => run.read(file, usize::MAX)?,
            None => None,
        };
        let Some(bytes) = kept else {
            let why = format!("only the digest of {} was kept", file.path);
            return Ok(Replayed::impossible(why));
        };
        room -= file.bytes;
        task.insert(file.path.clone().into(), bytes);
    }
    let has_script = task.keys().any(|path| path.starts_with(DIRECTORY));
    let mut evaluator = Evaluator::built_in(&[EVALUATOR_COMMAND], task, String::new())?;
    if has_script {
        evaluator = evaluator.with_python(PYTHON_VARIABLE);
    }
    replay.evaluator(&evaluator, &kernel_runner::judge, &[])
}
