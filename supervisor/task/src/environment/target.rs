//! The host that wheels are downloaded for.

use std::str::FromStr;

/// The older names of manylinux tags, with the minor version of glibc that each stands for.
const ALIASES: [(&str, u8); 3] = [("manylinux2014", 17), ("manylinux2010", 12), ("manylinux1", 5)];

/// A field that is left out takes this host's value.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub platforms: Vec<Platform>,
    pub python_version: Option<PythonVersion>,
}

/// A wheel's platform tag, which stands for a host that accepts it and nothing newer.
#[derive(Clone, Debug)]
pub struct Platform {
    /// The libc families that it accepts, such as `manylinux_2_28`, best first.
    families: Vec<String>,
    pub(super) machine: String,
}

/// `3.12`, `3.12.4` or `3.14t`
#[derive(Clone, Copy, Debug)]
pub struct PythonVersion {
    minor: u16,
    patch: u16,
    is_free_threaded: bool,
}

impl Platform {
    /// Every tag that such a host accepts, best first. pip would take the one tag alone.
    pub(super) fn tags(&self) -> Vec<String> {
        let families = self.families.iter().map(String::as_str).chain(["linux"]);
        families.map(|family| format!("{family}_{}", self.machine)).collect()
    }
}

/// The families that glibc 2.`newest` accepts.
fn manylinux(newest: u8) -> Vec<String> {
    let mut families = Vec::new();
    for minor in (5..=newest).rev() {
        families.push(format!("manylinux_2_{minor}"));
        let alias = ALIASES.iter().find(|(_, version)| *version == minor);
        families.extend(alias.map(|(name, _)| name.to_string()));
    }
    families
}

/// The families that musl 1.`newest` accepts.
fn musllinux(newest: u8) -> Vec<String> {
    (0..=newest).rev().map(|minor| format!("musllinux_1_{minor}")).collect()
}

impl FromStr for Platform {
    type Err = &'static str;

    fn from_str(tag: &str) -> Result<Self, Self::Err> {
        let read = || {
            let parts: Vec<_> = tag.split('_').collect();
            let (families, machine) = match &parts[..] {
                ["manylinux", "2", n, rest @ ..] => (manylinux(n.parse().ok()?), rest),
                ["musllinux", "1", n, rest @ ..] => (musllinux(n.parse().ok()?), rest),
                ["linux", rest @ ..] => (Vec::new(), rest),
                [name, rest @ ..] => {
                    let (_, minor) = ALIASES.iter().find(|(alias, _)| alias == name)?;
                    (manylinux(*minor), rest)
                }
                [] => return None,
            };
            let machine = machine.join("_");
            let plain = machine.starts_with(|c: char| c.is_ascii_lowercase())
                && machine.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            plain.then_some(Self { families, machine })
        };
        read().ok_or("write a Linux tag, such as manylinux_2_28_x86_64 for glibc 2.28 on x86-64")
    }
}

impl PythonVersion {
    /// Left to itself, pip takes the flags of the Python that runs it.
    pub(super) fn abi(self) -> String {
        let flag = if self.is_free_threaded { "t" } else { "" };
        format!("cp3{}{flag}", self.minor)
    }
}

impl FromStr for PythonVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const HINT: &str = "write 3.10 or a later version, such as 3.12, 3.12.4, or 3.14t for a free-threaded build";
        let digits = text.strip_suffix('t').unwrap_or(text);
        let numbers: Result<Vec<u16>, _> = digits.split('.').map(str::parse).collect();
        let (minor, patch) = match numbers.as_deref() {
            Ok(&[3, minor @ (10..)]) => (minor, 0),
            Ok(&[3, minor @ (10..), patch]) => (minor, patch),
            _ => return Err(HINT),
        };
        Ok(Self { minor, patch, is_free_threaded: text.ends_with('t') })
    }
}

impl std::fmt::Display for PythonVersion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "3.{}.{}", self.minor, self.patch)
    }
}
