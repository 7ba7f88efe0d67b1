//! `requirements.txt`, which may hold only exact pins.

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Invalid, Problem, excerpt, utf8};
use parlatory_contract::is_name;
use pep440_rs::Version;

pub(crate) const REQUIREMENTS_FILE: &str = "requirements.txt";
const MAX_BYTES: u64 = 1 << 20;

pub(crate) struct Pin {
    /// As it is written, without its extras.
    pub name: String,
    pub version: String,
    /// All of it, extras included.
    pub text: String,
}

impl Pin {
    pub fn parse(line: &str) -> Option<Self> {
        let (name, version) = line.split_once("==")?;
        let (name, extras) = match name.split_once('[') {
            Some((name, rest)) => (name, rest.strip_suffix(']')?),
            None => (name, name),
        };
        let mut names = extras.split(',').map(str::trim).chain([name]);
        let is_exact = is_name(version, ".!+_-") && version.parse::<Version>().is_ok();
        (is_exact && names.all(|name| is_name(name, "._-"))).then(|| Self {
            name: name.into(),
            version: version.into(),
            text: line.into(),
        })
    }

    /// As pip compares names: in any case, and with any run of `-_.` for any other.
    pub fn is_named(&self, other: &str) -> bool {
        normal_name(&self.name) == normal_name(other)
    }
}

pub(crate) fn normal_name(name: &str) -> String {
    let words = name.split(['-', '_', '.']).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

/// The place and the text of each line that is neither blank nor a comment.
pub(crate) fn lines(tree: &SafeDir) -> Result<Vec<(String, String)>, Problem> {
    let bytes = tree.file(REQUIREMENTS_FILE)?.read(MAX_BYTES)?;
    let text = utf8(tree.name_of(REQUIREMENTS_FILE), &bytes)?;
    let lines = (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim));
    let content = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    Ok(content.map(|(number, line)| (format!("line {number}"), line.into())).collect())
}

/// A task's pins, one for each package.
pub(crate) fn read(tree: &SafeDir) -> Result<Vec<Pin>, Invalid> {
    let mut pins: Vec<Pin> = Vec::new();
    let mut problems = Vec::new();
    for (place, line) in lines(tree)? {
        let message = match Pin::parse(&line) {
            None => format!(
                "{:?} is not an exact pin; write name==version, with no space, marker, option or \
                 comment on its line",
                excerpt(&line)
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
        problems.push(tree.problem(REQUIREMENTS_FILE, message).at(place));
    }
    Invalid::unless_empty(problems).map(|()| pins)
}
