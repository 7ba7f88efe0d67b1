//! What a task asks to have installed, read as leniently as pip would read a pin.

use std::path::PathBuf;

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Problem, excerpt};
use parlatory_contract::{CONTRACT_FILE, is_name};
use pep440_rs::{VersionSpecifier, VersionSpecifiers};

use crate::format::requirements::{Pin, REQUIREMENTS_FILE};
use crate::format::{Task, requirements};

pub(super) struct Pins {
    /// Where they are written.
    pub file: PathBuf,
    pub list: Vec<Pin>,
    /// Whatever else is written there, which `prepare` refuses.
    pub problems: Vec<Problem>,
    /// Those of them that a run can check, and those that may ask for a package but cannot be checked.
    pub ranges: Vec<Range>,
    pub unchecked: Vec<Problem>,
}

/// A package with any versions that it may have, as in `numpy>=2,<3` or `numpy`.
pub(super) struct Range {
    pub name: String,
    pub versions: VersionSpecifiers,
}

impl Range {
    fn parse(text: &str) -> Option<Self> {
        // What follows is a comment, a hash or the next line.
        let text = text.split(['#', '\\']).next()?.split(" --").next()?;
        let (package, versions) =
            text.split_at(text.find(['<', '>', '=', '!', '~']).unwrap_or(text.len()));
        let name = package.split('[').next()?.trim();
        let versions = versions.trim().parse().ok()?;
        let is_package = is_name(name, "._-")
            && name.starts_with(char::is_alphanumeric)
            && !name.ends_with(".whl");
        (is_package && !text.contains([';', '@'])).then(|| Self { name: name.into(), versions })
    }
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
        let (mut ranges, mut unchecked) = (Vec::new(), problems.clone());
        for (place, text) in entries {
            match parse(&text) {
                Some(pin) => list.push(pin),
                None => {
                    let range = Range::parse(&text);
                    // Pip's other options only say how to install.
                    let may_ask = !text.starts_with("--")
                        || ["--requirement", "--constraint", "--editable"]
                            .iter()
                            .any(|it| text.starts_with(it));
                    let text = excerpt(&text);
                    if range.is_none() && may_ask {
                        let message = format!(
                            "{text:?} cannot be checked against the installed packages; write name==version"
                        );
                        unchecked.push(Problem::new(&file, message).at(place.clone()));
                    }
                    ranges.extend(range);
                    let message = format!("{text:?} is not an exact pin; write name==version");
                    problems.push(Problem::new(&file, message).at(place));
                }
            }
        }
        Self { file, list, problems, ranges, unchecked }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_read_as_pip_reads_it() {
        let allows =
            |text| Range::parse(text).map(|it| it.versions.contains(&"2.1".parse().unwrap()));
        for text in
            ["a", "a[b, c] >= 2, <3  # why", "a~=2.0", "a==2.*", "a==2.1 --hash=sha256:0 \\"]
        {
            assert_eq!(allows(text), Some(true), "{text}");
        }
        for text in ["a>=99", "a!=2.1", "a<2", "a==1 \\"] {
            assert_eq!(allows(text), Some(false), "{text}");
        }
        for text in
            ["-e .", ".", "./a", "a.whl", "a[b]; os_name == 'nt'", "a[b] @ file:///a", "--pre"]
        {
            assert_eq!(allows(text), None, "{text}");
        }
    }
}
