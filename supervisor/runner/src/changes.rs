//! Notices that files have changed since they were hashed, without reading them again.

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parlatory_common::{Error, Result};
use walkdir::WalkDir;

/// What Python and git write in a tree that is otherwise left alone.
const IGNORED: [&str; 2] = ["__pycache__", ".git"];

/// Each file's inode, size and time of writing.
type Files = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

#[derive(Default)]
pub struct ChangeDetector {
    trees: Vec<PathBuf>,
    skipped: HashSet<PathBuf>,
    files: Files,
}

impl ChangeDetector {
    pub fn take(trees: Vec<PathBuf>, skipped: HashSet<PathBuf>) -> Self {
        let mut stamp = Self { trees, skipped, files: Files::new() };
        stamp.files = stamp.list();
        stamp
    }

    /// Fails if a file has been written or removed since, or one with any content added.
    pub fn check(&self) -> Result<()> {
        let mut now = self.list();
        // Others who read a shared directory make such files as locks.
        now.retain(|path, (_, size, ..)| *size > 0 || self.files.contains_key(path));
        let mut paths = self.files.keys().chain(now.keys());
        let changed = paths.find(|&path| self.files.get(path) != now.get(path));
        changed.map_or(Ok(()), |path| Err(changed_since_hashing(path)))
    }

    fn list(&self) -> Files {
        let files = self.trees.iter().flat_map(|tree| files(tree, |it| self.skipped.contains(it)));
        files.map(|(path, it)| (path, (it.ino(), it.size(), it.mtime(), it.mtime_nsec()))).collect()
    }
}

/// A score must never carry the digests of other files than those that gave it.
pub fn changed_since_hashing(path: &Path) -> Error {
    let cause = format!("{} changed after it was hashed; run the command again", path.display());
    Error::host("record a score", cause)
}

/// The regular files and links in `tree`, which may be one itself, by name.
pub fn files(
    tree: &Path,
    mut skip: impl FnMut(&Path) -> bool,
) -> impl Iterator<Item = (PathBuf, Metadata)> {
    let walk = WalkDir::new(tree).sort_by_file_name().into_iter();
    let wanted = walk.filter_entry(move |entry| {
        !IGNORED.iter().any(|name| entry.file_name() == *name) && !skip(entry.path())
    });
    wanted.flatten().filter_map(|entry| {
        let file = entry.metadata().ok().filter(|it| it.is_file() || it.is_symlink())?;
        Some((entry.into_path(), file))
    })
}
