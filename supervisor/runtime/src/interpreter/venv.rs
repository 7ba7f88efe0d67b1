//! The `.venv` beside an evaluator.

use std::path::Path;
use std::{fs, io};

use parlatory_common::shell_word;

pub const VENV: &str = ".venv";
/// What `prepare` installed. It lies inside the environment, so that the two are replaced together.
pub const RECORD_FILE: &str = "prepared.json";

/// Whether the task's `.venv` is one that the upstream harness built, inside its image.
pub fn is_upstreams(task: &Path) -> bool {
    let venv = task.join(VENV);
    let names_image = |config: String| config.contains(" /runtime/.venv");
    fs::read_to_string(venv.join("pyvenv.cfg")).is_ok_and(names_image)
        || task.join(".agentic_runtime.json").exists()
            && venv.exists()
            && !venv.join(RECORD_FILE).exists()
}

/// Why the task's `.venv` is of no use, given the `cause` of its failure to start.
pub(crate) fn broken(task: &Path, cause: &io::Error) -> String {
    let what = if is_upstreams(task) {
        "was built inside the upstream harness's image, and does not start on this host"
    } else {
        "cannot be used"
    };
    let advice = advice(task);
    format!("{what}: {cause}; {advice}, or name another Python with --python")
}

/// The command that builds it.
pub fn advice(task: &Path) -> String {
    let task = shell_word(task);
    format!("run `parlatory prepare {task}` (with --wheels DIR where there is no network)")
}
