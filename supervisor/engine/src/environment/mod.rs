//! A task's Python environment: built from its pins, carried as wheels, and checked before a run.

mod folder;
mod pins;
mod pip;
mod prepare;
mod stage;
mod target;

use std::path::Path;
use std::{fs, io};

pub use folder::Wheel;
pub use prepare::{Failure, Prepared, download, prepare};
pub use target::{Platform, PythonVersion, Target};

use crate::Interpreter;
use crate::task::{Problem, Task, shell_word};
use pins::Pins;

pub(crate) const VENV: &str = ".venv";
/// It lies inside the environment, so that the two are replaced together.
const RECORD_FILE: &str = "prepared.json";

/// Which of the task's pins the interpreter's packages break, and the command that mends it.
pub fn contradiction(task: &Task, interpreter: &Interpreter) -> Option<Problem> {
    let (pins, python) = (Pins::of(task), interpreter.record());
    let broken = pins.list.iter().filter_map(|pin| {
        let found = (python.packages.iter()).find(|(name, _)| pin.is_named(name));
        match found {
            Some((_, version)) if pins::allows(pin, version) => None,
            Some((name, version)) => Some((pin.text.as_str(), format!("{name} {version}"))),
            None => Some((pin.text.as_str(), format!("no {}", pin.name))),
        }
    });
    let (wanted, found): (Vec<_>, Vec<_>) = broken.unzip();
    if wanted.is_empty() {
        return None;
    }
    let (wanted, found, advice) = (wanted.join(", "), found.join(", "), advice(&task.dir));
    let mut message = format!("pins {wanted}, but {} has {found}; ", python.executable);
    if interpreter.has_site_path() {
        message += "unset PYTHONPATH, which comes before any environment, and ";
    }
    Some(Problem::new(pins.file, message + &advice))
}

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

fn advice(task: &Path) -> String {
    let task = shell_word(task);
    format!("run `parlatory prepare {task}` (with --wheels DIR where there is no network)")
}
