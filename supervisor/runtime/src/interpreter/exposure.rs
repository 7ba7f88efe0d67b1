//! Shows a jail all that an interpreter needs, and nothing that is merely stored beside it.

use std::collections::{BTreeMap, VecDeque};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use parlatory_jail::{Access, Tree};

use super::Interpreter;

const LIBRARY_DIRECTORIES: [&str; 2] = ["lib", "lib64"];
/// A prefix may be `~/.local` or a project's root, so it is never shown whole.
const PREFIX_ENTRIES: [&str; 5] = ["bin", "lib", "lib64", "include", "pyvenv.cfg"];
/// These are shown only where the prefix was made for Python alone.
const ENVIRONMENT_ENTRIES: [&str; 3] = ["share", "libexec", "conda-meta"];

/// How a jail runs an interpreter.
#[derive(Clone, Debug)]
pub struct Exposed {
    pub executable: PathBuf,
    pub environment: BTreeMap<String, String>,
}

/// The last few answers of [`Interpreter::expose`]. Each takes hundreds of system calls, and the
/// runs of a batch ask the same.
pub type Exposures = Arc<Mutex<VecDeque<((PathBuf, Vec<PathBuf>), Tree, Exposed)>>>;
const REMEMBERED: usize = 4;

impl Interpreter {
    /// Adds the interpreter to `tree`, with a task's `.venv` at `venv_at`.
    ///
    /// Import paths that lead into one of the canonical `hidden` paths are not followed.
    pub(crate) fn expose(&self, tree: &mut Tree, venv_at: &Path, hidden: &[PathBuf]) -> Exposed {
        // Each run hides a new directory of its own, which lies inside another hidden one.
        let is_outermost =
            |path: &&PathBuf| !hidden.iter().any(|it| it != *path && path.starts_with(it));
        let key = (venv_at.to_owned(), hidden.iter().filter(is_outermost).cloned().collect());
        let lock = || self.exposures.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, own, exposed)) = lock().iter().find(|it| it.0 == key) {
            tree.add_missing(own);
            return exposed.clone();
        }
        let mut own = Tree::default();
        let exposed = self.expose_anew(&mut own, venv_at, hidden);
        tree.add_missing(&own);
        let mut known = lock();
        known.push_front((key, own, exposed.clone()));
        known.truncate(REMEMBERED);
        exposed
    }

    fn expose_anew(&self, tree: &mut Tree, venv_at: &Path, hidden: &[PathBuf]) -> Exposed {
        let described = &self.described;
        let mut executable = described.executable.clone();
        let mut paths = vec![executable.clone()];
        let mut prefixes = described.prefixes.to_vec();
        if let Some(venv) = &self.task_venv {
            tree.bind(venv, venv_at, Access::Owner);
            prefixes.retain(|prefix| prefix != self.prefix());
            paths = first_link_out(&executable, self.prefix()).into_iter().collect();
            executable = venv_at.join("bin/python");
        }
        for prefix in &prefixes {
            let own = prefix.join("pyvenv.cfg").exists() || prefix.join("conda-meta").exists();
            let entries = PREFIX_ENTRIES.iter().chain(ENVIRONMENT_ENTRIES.iter().filter(|_| own));
            paths.extend(entries.map(|entry| prefix.join(entry)));
        }

        let elsewhere = |path: &&PathBuf| self.is_outside_prefixes(path, hidden);
        let installed = described.path.iter().filter(|path| holds_packages(path));
        paths.extend(installed.filter(elsewhere).cloned());
        paths.extend(self.editable_packages(hidden));
        paths.extend(described.linked.iter().filter(elsewhere).cloned());
        let loaded = described.libraries.iter().filter_map(|path| path.parent());
        let libraries = described.library_path.iter().cloned().chain(loaded.map(Into::into));
        let mut libraries: Vec<PathBuf> = libraries.collect();
        libraries.dedup();
        let libraries = libraries.iter().filter(elsewhere);
        paths.extend(libraries.flat_map(|path| shared_objects(path)));

        // Many of these need not exist.
        for path in paths {
            _ = tree.expose(&path, Access::Owner);
        }
        if let Some(home) = &described.home {
            _ = tree.expose_links(home);
        }

        let variables = [
            ("PYTHONPATH", joined(&described.site_path)),
            ("LD_LIBRARY_PATH", joined(&described.library_path)),
            ("PYTHONHOME", joined(&described.python_home)),
            ("PYTHONUSERBASE", joined(described.user_base.as_slice())),
        ];
        let set = variables.into_iter().filter(|(_, value)| !value.is_empty());
        Exposed { executable, environment: set.map(|(name, value)| (name.into(), value)).collect() }
    }

    /// What it imports from people's working trees, where files change and no version does.
    pub fn editable_packages(&self, hidden: &[PathBuf]) -> Vec<PathBuf> {
        let elsewhere = |path: &&PathBuf| self.is_outside_prefixes(path, hidden);
        let projects = self.described.path.iter().filter(|path| !holds_packages(path));
        let mut paths: Vec<_> = projects.filter(elsewhere).flat_map(|it| importable(it)).collect();
        paths.extend(self.described.editable.iter().filter(elsewhere).cloned());
        paths.sort();
        paths
    }

    /// Whether `path` is neither among the libraries of a prefix nor hidden.
    fn is_outside_prefixes(&self, path: &Path, hidden: &[PathBuf]) -> bool {
        let real = path.canonicalize().unwrap_or_default();
        let in_prefix = |prefix: &PathBuf| {
            LIBRARY_DIRECTORIES.iter().any(|name| path.starts_with(prefix.join(name)))
        };
        !self.described.prefixes.iter().any(in_prefix)
            && !hidden.iter().any(|h| real.starts_with(h))
    }
}

/// Where the chain of links from `path` leaves `directory`, if it does.
fn first_link_out(path: &Path, directory: &Path) -> Option<PathBuf> {
    let target = path.parent()?.join(fs::read_link(path).ok()?);
    if target.starts_with(directory) { first_link_out(&target, directory) } else { Some(target) }
}

pub(super) fn holds_packages(path: &Path) -> bool {
    path.ends_with("site-packages") || path.ends_with("dist-packages")
}

pub(crate) fn joined(paths: &[PathBuf]) -> String {
    let texts: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    texts.join(":")
}

/// What `import` can use of a path entry. An editable install puts a whole project on the path.
fn importable(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.to_owned()];
    }
    let is_package = |path: &Path| path.join("__init__.py").exists();
    let is_namespace = |path: &Path| children(path).any(|child| is_package(&child));
    let is_module = |path: &Path| {
        let extension = path.extension().unwrap_or_default();
        ["py", "so", "dist-info", "egg-info"].iter().any(|known| extension == *known)
    };
    children(path)
        .filter(|child| is_module(child) || is_package(child) || is_namespace(child))
        .collect()
}

/// What the loader can use of a directory. One not made for libraries may hold anything.
pub(crate) fn shared_objects(directory: &Path) -> Vec<PathBuf> {
    // The second-last part is for the likes of /usr/lib/x86_64-linux-gnu.
    let mut last_two = directory.iter().rev().take(2);
    if last_two.any(|part| LIBRARY_DIRECTORIES.iter().any(|name| part == *name)) {
        return vec![directory.to_owned()];
    }
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        name.ends_with(".so") || name.contains(".so.")
    };
    children(directory).filter(is_library).collect()
}

pub(crate) fn children(directory: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}
