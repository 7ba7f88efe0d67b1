//! Notices that a task's files have changed since they were hashed, without reading them again.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use walkdir::WalkDir;

/// Each file's inode, size and time of writing.
type Files = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

pub struct Stamp {
    trees: Vec<PathBuf>,
    files: Files,
}

impl Stamp {
    /// Covers all of `data`, and the Python files now in `code`. A task's directory often holds
    /// other things that change, such as the log of this very command.
    pub fn take(data: PathBuf, code: &[PathBuf]) -> Self {
        let is_python =
            |path: &PathBuf| path.extension().is_some_and(|extension| extension == "py");
        let trees: Vec<_> = list(code)
            .into_keys()
            .filter(is_python)
            .chain([data])
            .collect();
        let files = list(&trees);
        Self { trees, files }
    }

    /// A file that has been written, added or removed since.
    pub fn changed(&self) -> Option<PathBuf> {
        let now = list(&self.trees);
        let mut paths = self.files.keys().chain(now.keys());
        paths
            .find(|&path| self.files.get(path) != now.get(path))
            .cloned()
    }
}

fn list(trees: &[PathBuf]) -> Files {
    let stamp = |entry: walkdir::DirEntry| {
        let file = entry.metadata().ok().filter(|file| !file.is_dir())?;
        Some((
            entry.into_path(),
            (file.ino(), file.size(), file.mtime(), file.mtime_nsec()),
        ))
    };
    trees
        .iter()
        .flat_map(WalkDir::new)
        .flatten()
        .filter_map(stamp)
        .collect()
}
