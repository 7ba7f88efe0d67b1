//! Finds an interpreter's modules by their files, without running it.

use std::path::{Path, PathBuf};

use super::Interpreter;

/// The modules that a dotted name leads through.
pub struct Installed {
    /// How many of its parts name a module. It is at least one.
    pub depth: usize,
    /// Whether they are of the standard library.
    pub standard: bool,
}

impl Interpreter {
    /// Looks up a dotted name, given as its `parts`. Built-in modules have no file, and are missed.
    pub fn installed(&self, parts: &[&str]) -> Option<Installed> {
        let (first, described) = (parts.first()?, &self.described);
        let editable = described
            .editable
            .iter()
            .filter(|path| path.file_stem().is_some_and(|stem| stem == *first))
            .filter_map(|path| path.parent());
        let top = described
            .path
            .iter()
            .map(PathBuf::as_path)
            .chain(editable)
            .find(|directory| self.is_module(&directory.join(first)))?;
        let mut path = top.to_owned();
        let modules = parts.iter().take_while(|part| {
            path.push(part);
            self.is_module(&path)
        });
        Some(Installed {
            depth: modules.count(),
            standard: top.ends_with("lib-dynload") || top.join("os.py").exists(),
        })
    }

    /// Whether `import name` finds a module anywhere but in the canonical directory `own`.
    pub fn is_library(&self, name: &str, own: &Path) -> bool {
        let mut path = self.described.path.iter();
        path.any(|it| {
            self.is_module(&it.join(name)) && !it.canonicalize().is_ok_and(|it| it == own)
        }) || self.described.editable.iter().any(|it| it.file_stem().is_some_and(|it| it == name))
    }

    fn is_module(&self, stem: &Path) -> bool {
        let with = |suffix: &String| stem.with_added_extension(&suffix[1..]).exists();
        stem.is_dir() || self.described.suffixes.iter().any(with)
    }
}
