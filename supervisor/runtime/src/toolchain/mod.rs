//! Every language but Python: a row of the table, and the host's toolchain for it.

mod exposure;
mod find;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use exposure::Exposure;
use parlatory_common::Result;
use parlatory_jail::{JailSpec, Limits, Tree, cores};
use parlatory_record::languages::Language;
use parlatory_record::{Runtime, Start};

use crate::python::Embedded;
use crate::{CODE_DIRECTORY, CandidateRuntime, Invocation, Launch, Server, embed};

/// Where a build's output is among the files of its program.
pub const OUTPUT_DIRECTORY: &str = ".parlatory-build";
/// What `{name}` may be in a row's `start` and `environment`.
pub const PLACEHOLDERS: [&str; 6] =
    ["tool", "prefix", "heap_mib", "threads", "entrypoint", "output"];

const JAVA_BUILD: Embedded = embed!("candidate", "JavaBuild.java");

/// A language's compiler or interpreter, which has told its version.
#[derive(Clone, Debug)]
pub struct Toolchain {
    pub language: String,
    pub row: Language,
    /// Behind any proxy.
    pub executable: PathBuf,
    pub version: String,
    /// Covers the bytes of the tool and its helpers, its version, and the row.
    pub digest: String,
    prefix: PathBuf,
    exposure: Exposure,
}

impl Toolchain {
    /// Whether its programs must be built before they start.
    pub fn builds(&self) -> bool {
        !self.row.build.is_empty()
    }

    /// Adds its files to `tree`, and returns its variables. A `PATH` among them goes before the
    /// jail's own. No canonical `hidden` path becomes visible.
    pub fn expose(
        &self,
        tree: &mut Tree,
        limits: &Limits,
        hidden: &[PathBuf],
    ) -> BTreeMap<String, String> {
        let values = self.values(limits);
        let mut variables = self.exposure.add_to(tree, hidden);
        let own = self.row.environment.iter();
        variables.extend(own.map(|(name, value)| (name.clone(), fill(value, &values))));
        variables
    }

    /// What starts the program that a jail has at `root`. `entrypoint` is within that.
    pub fn command(&self, root: &Path, entrypoint: &Path, limits: &Limits) -> Vec<String> {
        let mut values = self.values(limits);
        values.insert("entrypoint", root.join(entrypoint).display().to_string());
        values.insert("output", root.join(OUTPUT_DIRECTORY).display().to_string());
        self.row.start.iter().map(|word| fill(word, &values)).collect()
    }

    /// Makes the jail run one of the row's scripts, with the placeholders and `more` as variables.
    pub fn install_script(&self, jail: &mut JailSpec, script: &str, more: &[(&str, &str)]) {
        let more = more.iter().map(|(name, value)| (*name, value.to_string()));
        let variables = self.values(&jail.limits).into_iter().chain(more);
        jail.environment.extend(variables.map(|(name, value)| (name.into(), value)));
        jail.tree.file(Path::new(CODE_DIRECTORY).join(JAVA_BUILD.0), JAVA_BUILD.1);
        jail.command = ["/bin/sh", "-ec", script, "build"].map(Into::into).into();
    }

    fn values(&self, limits: &Limits) -> BTreeMap<&'static str, String> {
        BTreeMap::from([
            ("tool", self.executable.display().to_string()),
            ("prefix", self.prefix.display().to_string()),
            ("heap_mib", heap_mib(limits.memory_bytes >> 20).to_string()),
            ("threads", threads(limits).to_string()),
        ])
    }
}

impl CandidateRuntime for Toolchain {
    fn describe(&self) -> Runtime {
        Runtime {
            language: self.language.clone(),
            toolchain: Some(parlatory_record::Toolchain {
                executable: self.executable.display().to_string(),
                version: self.version.clone(),
                digest: self.digest.clone(),
            }),
            build: None,
            build_error: None,
        }
    }

    fn install(&self, jail: &mut JailSpec, hidden: &[PathBuf]) {
        let mut variables = self.expose(&mut jail.tree, &jail.limits, hidden);
        if let (Some(ours), Some(theirs)) =
            (variables.get_mut("PATH"), jail.environment.get("PATH"))
        {
            *ours += &format!(":{theirs}");
        }
        jail.environment.extend(variables);
        jail.stack_bytes = self.row.stack_mib.map(|mib| u64::from(mib) << 20);
    }

    fn invocation(&self, entrypoint: &Path, limits: &Limits) -> Invocation {
        Invocation {
            process: self.command(Path::new("/program"), entrypoint, limits),
            worker: None,
        }
    }

    fn toolchain(&self) -> Option<&Toolchain> {
        Some(self)
    }

    fn start(&self, launch: &Launch<'_>) -> Result<(Arc<Server>, Start)> {
        let start = |_: &[_]| Server::cold(launch.jail);
        let server = match launch.pool {
            Some(pool) => pool.get(launch.jail, &[], start)?,
            None => Arc::new(start(&[])?),
        };
        Ok((server, Start::default()))
    }
}

/// How many threads a pool should have in a jail.
pub fn threads(limits: &Limits) -> u64 {
    // Two pools, as numpy and scipy have, must leave room in a small process limit.
    (limits.cpu_cores.ceil().min(cores()) as u64).min(limits.processes / 4).max(1)
}

/// Leaves a virtual machine room for its own code and tables.
fn heap_mib(memory_mib: u64) -> u64 {
    memory_mib - (memory_mib / 8).max(64).min(memory_mib / 2)
}

/// Replaces each `{name}`, in one pass, since a candidate chooses its entrypoint's name.
fn fill(template: &str, values: &BTreeMap<&str, String>) -> String {
    let mut pieces = template.split('{');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once('}').and_then(|(name, rest)| Some((values.get(name)?, rest))) {
            Some((value, rest)) => text.extend([value, rest]),
            None => text.extend(["{", piece]),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_not_filled_in_again() {
        let values = BTreeMap::from([("a", "{b}".to_owned()), ("b", "2".to_owned())]);
        assert_eq!(fill("-{a}{b}m { c } {", &values), "-{b}2m { c } {");
    }

    #[test]
    fn a_heap_leaves_room_at_every_limit() {
        assert_eq!([16, 128, 256, 2048].map(heap_mib), [8, 64, 192, 1792]);
    }
}
