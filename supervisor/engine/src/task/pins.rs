//! `requirements.txt`, which may hold only exact pins.

use super::contract::is_name;
use super::problem::{Invalid, excerpt, utf8};
use super::tree::Tree;

pub(super) const REQUIREMENTS_FILE: &str = "requirements.txt";
const MAX_BYTES: u64 = 1 << 20;

pub(super) struct Pin {
    /// As it is written, without its extras.
    pub name: String,
    pub version: String,
}

impl Pin {
    fn parse(line: &str) -> Option<Self> {
        let (name, version) = line.split_once("==")?;
        let (name, extras) = match name.split_once('[') {
            Some((name, rest)) => (name, rest.strip_suffix(']')?),
            None => (name, name),
        };
        let mut names = extras.split(',').map(str::trim).chain([name]);
        (names.all(|name| is_name(name, "._-")) && is_name(version, ".!+_-")).then(|| Self {
            name: name.into(),
            version: version.into(),
        })
    }

    /// As pip compares names: in any case, and with any run of `-_.` for any other.
    pub fn is_named(&self, other: &str) -> bool {
        let words = |name: &str| {
            let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
            Vec::from_iter(words.map(str::to_lowercase))
        };
        words(&self.name) == words(other)
    }
}

/// A task's pins, one for each package.
pub(super) fn read(tree: &Tree) -> Result<Vec<Pin>, Invalid> {
    let bytes = tree.file(REQUIREMENTS_FILE)?.read(MAX_BYTES)?;
    let text = utf8(tree.name_of(REQUIREMENTS_FILE), &bytes)?;
    let (mut pins, mut problems) = (Vec::<Pin>::new(), Vec::new());
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines()) {
        let line = line.trim();
        let message = match Pin::parse(line) {
            _ if line.is_empty() || line.starts_with('#') => continue,
            None => format!(
                "{:?} is not an exact pin; write name==version, with no space, marker, option or \
                 comment on its line",
                excerpt(line)
            ),
            Some(pin) => match pins.iter().find(|other| other.is_named(&pin.name)) {
                Some(other) if other.version == pin.version => continue,
                Some(other) => format!("pins {} to a second version; keep one", other.name),
                None => {
                    pins.push(pin);
                    continue;
                }
            },
        };
        problems.push((tree.problem(REQUIREMENTS_FILE, message)).at(format_args!("line {number}")));
    }
    Invalid::unless_empty(problems).map(|()| pins)
}
