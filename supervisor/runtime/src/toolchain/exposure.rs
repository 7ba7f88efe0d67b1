//! Shows a jail all that a toolchain needs. No prefix is shown whole: it may hold credentials.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, io};

use parlatory_jail::{Access, Tree};

use super::find::{ask, command};
use crate::interpreter::exposure::{children, joined, shared_objects};

const PREFIX_ENTRIES: [&str; 5] = ["bin", "lib", "lib64", "libexec", "include"];
/// Every jail has these already.
const SYSTEM: [&str; 6] = ["/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64"];

#[derive(Clone, Debug, Default)]
pub(super) struct Exposure {
    /// Each with the prefix that it belongs to, if any.
    paths: Vec<(PathBuf, Option<PathBuf>)>,
    search_path: Vec<PathBuf>,
    library_path: Vec<PathBuf>,
}

impl Exposure {
    /// `programs` are the tool and its helpers, `prefix` is the tool's, and `patterns` are the row's.
    pub fn of(programs: &[PathBuf], prefix: &Path, patterns: &[String]) -> io::Result<Self> {
        let mut exposure = Self::default();
        let mut prefixes = vec![prefix.to_owned()];
        let mut is_system = true;
        for program in programs {
            let real = program.canonicalize()?;
            prefixes.push(prefix_of(&real));
            // Conda keeps a JDK or Go in a directory of its own, and their libraries outside that.
            let environment = real.ancestors().find(|it| it.join("conda-meta").is_dir());
            prefixes.extend(environment.map(Into::into));
            exposure.paths.push((program.clone(), Some(prefix_of(&real))));
            exposure
                .search_path
                .extend(program.parent().filter(|it| !in_system(it)).map(Into::into));
            if !in_system(&real) {
                is_system = false;
                exposure.add_loose(loaded_libraries(&real));
            }
        }
        exposure.search_path.dedup();
        let (absolute, relative): (Vec<_>, Vec<_>) =
            patterns.iter().partition(|it| it.starts_with('/'));
        exposure.add_loose(absolute.iter().flat_map(|it| matches(Path::new("/"), it)));
        for prefix in prefixes.iter().filter(|it| !Path::new("/usr").starts_with(it)) {
            let usual = PREFIX_ENTRIES.iter().filter(|_| !is_personal(prefix));
            let named = relative.iter().flat_map(|it| matches(prefix, it));
            let paths = usual.map(|it| prefix.join(it)).chain(named);
            exposure.paths.extend(paths.map(|it| (it, Some(prefix.clone()))));
        }
        // An environment module sets it. The system's own tools do without.
        if let Some(directories) = env::var_os("LD_LIBRARY_PATH").filter(|_| !is_system) {
            for directory in
                env::split_paths(&directories).filter(|it| it.is_absolute() && it.is_dir())
            {
                exposure.add_loose(shared_objects(&directory));
                exposure.library_path.push(directory);
            }
        }
        exposure.paths.retain(|(path, _)| path.to_str().is_some());
        Ok(exposure)
    }

    fn add_loose(&mut self, paths: impl IntoIterator<Item = PathBuf>) {
        self.paths.extend(paths.into_iter().map(|it| (it, None)));
    }

    /// Returns the variables that lead to it.
    pub fn add_to(&self, tree: &mut Tree, hidden: &[PathBuf]) -> BTreeMap<String, String> {
        for (path, prefix) in &self.paths {
            let Ok(real) = path.canonicalize() else { continue };
            // A task may hold an environment, but its own files are no part of one.
            let is_apart = |it: &PathBuf| prefix.iter().any(|own| own.starts_with(it) && own != it);
            if hidden.iter().all(|it| !real.starts_with(it) || is_apart(it)) {
                // There, a file that only root may read is a secret.
                let access = if real.starts_with("/etc") { Access::Public } else { Access::Owner };
                _ = tree.expose(path, access);
            }
        }
        let variables = [("PATH", &self.search_path), ("LD_LIBRARY_PATH", &self.library_path)];
        let set = variables.into_iter().filter(|(_, paths)| !paths.is_empty());
        set.map(|(name, paths)| (name.into(), joined(paths))).collect()
    }
}

/// The directory above an executable's `bin`, or else its own.
pub(super) fn prefix_of(executable: &Path) -> PathBuf {
    let directory = executable.parent().unwrap_or(executable);
    directory.parent().filter(|_| directory.ends_with("bin")).unwrap_or(directory).to_owned()
}

fn in_system(path: &Path) -> bool {
    SYSTEM.iter().any(|it| path.starts_with(it))
}

/// Whether it is a home directory or its `.local`, where `bin` and `lib` hold a user's own files.
fn is_personal(prefix: &Path) -> bool {
    let home = env::home_dir().and_then(|it| it.canonicalize().ok());
    prefix.ends_with(".local") || home.is_some_and(|it| it.starts_with(prefix))
}

/// What the loader finds for a program, through its RPATH too. None if it is a script or static.
fn loaded_libraries(program: &Path) -> Vec<PathBuf> {
    let (listed, _) = ask(command("ldd").arg(program)).unwrap_or_default();
    let paths = listed.lines().filter_map(|line| {
        let (path, _address) = line.rsplit(" => ").next()?.rsplit_once(" (")?;
        Some(PathBuf::from(path.trim()))
    });
    paths.filter(|it| it.is_absolute() && !in_system(it)).collect()
}

/// The paths beneath `top` that fit a pattern with at most one `*` in each name.
fn matches(top: &Path, pattern: &str) -> Vec<PathBuf> {
    pattern.split('/').filter(|it| !it.is_empty()).fold(vec![top.to_owned()], |found, name| {
        let Some((start, end)) = name.split_once('*') else {
            return found.iter().map(|it| it.join(name)).collect();
        };
        let fits = |path: &PathBuf| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.strip_prefix(start).is_some_and(|rest| rest.ends_with(end))
        };
        let mut paths: Vec<_> = found.iter().flat_map(|it| children(it)).filter(fits).collect();
        paths.sort();
        paths
    })
}
