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
use pins::{Pins, Range};
pub use prepare::{PrepareError, Prepared, download, prepare};
pub use target::{Platform, PythonVersion, Target};
pub use wheels::Wheel;

use crate::format::Task;
use crate::format::requirements::normal_name;

/// The task's pins that the interpreter's packages do not satisfy, and the command to fix that.
/// `warn` gets each requirement that cannot be checked.
pub fn pin_mismatch(
    task: &Task,
    interpreter: &Interpreter,
    warn: impl FnMut(&Problem),
) -> Option<Problem> {
    let pins = Pins::of(task);
    pins.unchecked.iter().for_each(warn);
    let python = interpreter.record();
    let lacking = |name: &str, allows: &dyn Fn(&str) -> bool| {
        let wanted = normal_name(name);
        match python.packages.iter().find(|(it, _)| normal_name(it) == wanted) {
            Some((_, version)) if allows(version) => None,
            Some((name, version)) => Some(format!("{name} {version}")),
            None => Some(format!("no {name}")),
        }
    };
    let exact = pins.list.iter().filter_map(|pin| {
        Some((pin.text.clone(), lacking(&pin.name, &|it| pins::allows(pin, it))?))
    });
    let ranges = pins.ranges.iter().filter_map(|Range { name, versions }| {
        let allows =
            |it: &str| versions.is_empty() || it.parse().is_ok_and(|it| versions.contains(&it));
        Some((format!("{name}{versions}"), lacking(name, &allows)?))
    });
    let (wanted, found): (Vec<_>, Vec<_>) = exact.chain(ranges).unzip();
    if wanted.is_empty() {
        return None;
    }
    let (wanted, found, advice) = (wanted.join(", "), found.join(", "), advice(&task.dir));
    let verb = if pins.ranges.is_empty() { "pins" } else { "requires" };
    let mut message = format!("{verb} {wanted}, but {} has {found}; ", python.executable);
    if !pins.ranges.is_empty() {
        message += "write each line as name==version, and ";
    }
    if interpreter.has_site_path() {
        message += "unset PYTHONPATH, which comes before any environment, and ";
    }
    Some(Problem::new(pins.file, message + &advice))
}

/// Whatever in a task's `requirements.txt` is not an exact pin.
pub(crate) fn pin_problems(task: &Task) -> Vec<Problem> {
    pins::Pins::of(task).problems
}
