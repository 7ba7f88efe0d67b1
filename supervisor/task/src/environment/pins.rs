//! What a task asks to have installed, read as leniently as pip would read a pin.

use std::path::PathBuf;

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Problem, excerpt};
use parlatory_contract::CONTRACT_FILE;
use pep440_rs::VersionSpecifier;

use crate::format::requirements::{Pin, REQUIREMENTS_FILE};
use crate::format::{Task, requirements};

pub(super) struct Pins {
    /// Where they are written.
    pub file: PathBuf,
    pub list: Vec<Pin>,
    /// Whatever else is written there. A run ignores it.
    pub problems: Vec<Problem>,
}

impl Pins {
    /// Those of `requirements.txt`, which upstream installs. If it cannot be read, the contract's.
    pub fn of(task: &Task) -> Self {
        let requirements = task.dir.join(REQUIREMENTS_FILE);
        let (mut list, mut problems) = (Vec::new(), Vec::new());
        let lines = SafeDir::open(&task.dir, &task.dir).and_then(|tree| requirements::lines(&tree));
        let (file, entries) = match lines {
            Ok(lines) => (requirements, lines),
            Err(problem) => {
                problems.extend(requirements.symlink_metadata().is_ok().then_some(problem));
                let entries = task.contract.dependencies.clone();
                (task.dir.join(CONTRACT_FILE), entries)
            }
        };
        for (place, text) in entries {
            match parse(&text) {
                Some(pin) => list.push(pin),
                None => {
                    let text = excerpt(&text);
                    let message = format!("{text:?} is not an exact pin; write name==version");
                    problems.push(Problem::new(&file, message).at(place));
                }
            }
        }
        Self { file, list, problems }
    }
}

fn parse(text: &str) -> Option<Pin> {
    let (package, version) = text.split('#').next()?.split_once("==")?;
    Pin::parse(&format!("{}=={}", package.trim(), version.trim()))
}

/// As pip has it: `2.1` allows `2.1.0` and `2.1+cpu`, but `2.1+cpu` allows only itself.
pub(super) fn allows(pin: &Pin, version: &str) -> bool {
    match (pin.version.parse(), version.parse()) {
        (Ok(wanted), Ok(found)) => VersionSpecifier::equals_version(wanted).contains(&found),
        _ => false,
    }
}
