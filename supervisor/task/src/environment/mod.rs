//! A task's Python environment: built from its pins, carried as wheels, and checked before a run.

mod pins;
mod pip;
mod prepare;
mod staging;
mod target;
mod wheels;

use parlatory_common::Problem;
use parlatory_runtime::Interpreter;
use parlatory_runtime::venv::advice;
use pins::Pins;
pub use prepare::{PrepareError, Prepared, download, prepare};
pub use target::{Platform, PythonVersion, Target};
pub use wheels::Wheel;

use crate::format::Task;

/// The task's pins that the interpreter's packages do not satisfy, and the command to fix that.
pub fn pin_mismatch(task: &Task, interpreter: &Interpreter) -> Option<Problem> {
    let pins = Pins::of(task);
    let python = interpreter.record();
    let broken = pins.list.iter().filter_map(|pin| {
        let found = python.packages.iter().find(|(name, _)| pin.is_named(name));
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

/// Whatever in a task's `requirements.txt` is not an exact pin.
pub(crate) fn pin_problems(task: &Task) -> Vec<Problem> {
    pins::Pins::of(task).problems
}
