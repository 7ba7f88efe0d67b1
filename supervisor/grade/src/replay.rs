//! Grades a sample's recorded replies again.

use parlatory_audit::replay::{Replay, Replayed};
use parlatory_common::Result;
use serde_json::Value;

use crate::prepared::{PROBLEM_FILE, SETTINGS_FILE};
use crate::{runtime, verdict};

pub fn replay_evaluator(replay: &Replay<'_>) -> Result<Replayed> {
    let files = replay.run.evaluator_code()?;
    let read = |name| match files.iter().find(|it| it.path == name) {
        Some(file) => replay.run.read(file, usize::MAX),
        None => Ok(None),
    };
    let impossible = |why: &str| Ok(Replayed::impossible(why.into()));
    let (Some(settings), Some(problem)) = (read(SETTINGS_FILE)?, read(PROBLEM_FILE)?) else {
        return impossible("the store has only the digest of its problem");
    };
    let parsed: Value = serde_json::from_slice(&settings).unwrap_or_default();
    if parsed["shape"] == "package" || parsed["compare"] == "checker" {
        return impossible("no record holds a package's data or a checker");
    }
    let mut evaluator = runtime::evaluator();
    evaluator.input = [&settings[..], b"\n", &problem].concat();
    replay.evaluator(&evaluator, &verdict::judge, &[])
}
