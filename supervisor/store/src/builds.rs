//! Keeps the output of builds. It only saves time: what is missing or damaged is built again.
//!
//! An entry is `builds/DIGIT/KEY/`, where DIGIT is the key's first. Each of the sixteen directories
//! has limits of its own, so adding an entry never reads the whole cache.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parlatory_common::files::private_directory;
use parlatory_common::safe_dir::{ListingLimits, SafeDir};
use parlatory_common::{Error, Result, Step};
use tempfile::TempDir;

use crate::program::LIMITS;
use crate::{SnapshotWriter, Store};

const OUTPUT: &str = "output";
/// Holds the output's digest and its size. Its time is that of the last use.
const SUMMARY: &str = "summary";
const MAX_BYTES: u64 = 128 << 20;
const MAX_ENTRIES: usize = 256;
const COPYING: &str = "copy a build's output";

/// What a build made, in a directory that is removed with it.
pub struct BuildOutput {
    pub directory: TempDir,
    pub digest: String,
    bytes: u64,
}

impl BuildOutput {
    /// Copies `tree` into a new directory in `parent`. [`Error::Invalid`] is about the tree: it has
    /// more than `max_bytes`, or a link or a special file.
    pub fn collect(tree: &SafeDir, max_bytes: u64, parent: &Path) -> Result<Self> {
        let listing = tree.list("", &ListingLimits { bytes: max_bytes, ..LIMITS })?;
        if let Some(problem) = listing.refused.into_iter().next() {
            return Err(problem.into());
        }
        let directory = tempfile::tempdir_in(parent).step(COPYING)?;
        let (mut writer, mut bytes) = (SnapshotWriter::new(Some(directory.path()), COPYING)?, 0);
        for item in listing.items {
            // A longer one might be fine in a jail, and too long for the host.
            if item.path.len() > 1024 {
                return Err(tree.problem("", "holds a path of more than 1024 bytes").into());
            } else if item.is_directory {
                writer.directory(&item.path)?;
            } else {
                let file = tree.file(&item.path)?;
                bytes += file.size;
                let sink = writer.file(&item.path, file.size, file.executable)?;
                file.stream(sink)?;
            }
        }
        Ok(Self { digest: writer.finish(), directory, bytes })
    }

    fn copy_of(path: &Path, parent: &Path) -> Result<Self> {
        Self::collect(&SafeDir::open(path, path)?, u64::MAX, parent)
    }
}

/// Where the output of one build is kept.
pub struct CachedBuild(PathBuf);

impl CachedBuild {
    /// `key` must cover all that can change the output.
    pub fn of(store: &Store, key: blake3::Hash) -> Self {
        let name = key.to_hex();
        Self(store.dir.join("builds").join(&name[..1]).join(name.as_str()))
    }

    /// A copy in `parent`, if the entry is there and intact.
    pub fn recall(&self, parent: &Path) -> Option<BuildOutput> {
        let (digest, _) = summary(&self.0)?;
        let output = BuildOutput::copy_of(&self.0.join(OUTPUT), parent).ok()?;
        _ = File::open(self.0.join(SUMMARY)).and_then(|it| it.set_modified(SystemTime::now()));
        (output.digest == digest).then_some(output)
    }

    /// Nothing is synced, since a damaged entry is noticed.
    pub fn keep(&self, output: &BuildOutput) {
        let group = self.0.parent().expect("it is in the store");
        let write = || {
            private_directory(group).step(COPYING)?;
            let stage = tempfile::tempdir_in(group).step(COPYING)?;
            let copy = BuildOutput::copy_of(output.directory.path(), stage.path())?;
            _ = fs::remove_dir_all(&self.0);
            fs::write(stage.path().join(SUMMARY), format!("{} {}", copy.digest, copy.bytes))
                .and_then(|()| fs::rename(&copy.directory, stage.path().join(OUTPUT)))
                .and_then(|()| fs::rename(&stage, &self.0))
                .step(COPYING)
        };
        _ = write().inspect_err(|error: &Error| tracing::debug!(%error, "a build was not kept"));
        evict(group, MAX_BYTES);
    }
}

fn summary(entry: &Path) -> Option<(String, u64)> {
    let text = fs::read_to_string(entry.join(SUMMARY)).ok()?;
    let (digest, bytes) = text.split_once(' ')?;
    Some((digest.to_owned(), bytes.parse().ok()?))
}

/// Removes the least recently used, and with them what a killed writer left. The newest stays.
fn evict(group: &Path, max_bytes: u64) {
    let mut entries: Vec<_> = fs::read_dir(group).into_iter().flatten().flatten().collect();
    entries.sort_by_cached_key(|entry| {
        let file = entry.path().join(SUMMARY).metadata().or_else(|_| entry.metadata());
        Reverse(file.and_then(|it| it.modified()).ok())
    });
    let mut total = 0_u64;
    for (index, entry) in entries.iter().enumerate() {
        total = total.saturating_add(summary(&entry.path()).map_or(0, |(_, bytes)| bytes));
        if index > 0 && (total > max_bytes || index >= MAX_ENTRIES) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;
    use std::time::Duration;

    use super::*;

    fn collect(from: &Path, max_bytes: u64, into: &Path) -> Result<BuildOutput> {
        BuildOutput::collect(&SafeDir::open(from, from)?, max_bytes, into)
    }

    #[test]
    fn output_is_bounded_and_follows_no_link() {
        let [made, into] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::write(made.path().join("program"), "12345").unwrap();
        assert!(collect(made.path(), 5, into.path()).is_ok());
        assert!(matches!(collect(made.path(), 4, into.path()), Err(Error::Invalid(_))));
        symlink("program", made.path().join("link")).unwrap();
        assert!(matches!(collect(made.path(), 99, into.path()), Err(Error::Invalid(_))));
    }

    #[test]
    fn damaged_and_unused_entries_are_forgotten() {
        let [made, top] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        fs::write(made.path().join("program"), "12345").unwrap();
        let output = collect(made.path(), 5, top.path()).unwrap();
        let store = Store::unopened(top.path()).unwrap();
        let entries = [0, 1, 2].map(|byte| CachedBuild::of(&store, [byte; 32].into()));
        let are_kept = || entries.each_ref().map(|it| it.recall(top.path()).is_some());
        for (entry, age) in entries.iter().zip([30, 20, 10]) {
            entry.keep(&output);
            let file = File::open(entry.0.join(SUMMARY)).unwrap();
            file.set_modified(SystemTime::now() - Duration::from_secs(age)).unwrap();
        }
        entries[0].recall(top.path()).unwrap();
        evict(entries[0].0.parent().unwrap(), 10);
        assert_eq!(are_kept(), [true, false, true]);

        fs::write(entries[0].0.join("output/program"), "54321").unwrap();
        assert_eq!(are_kept(), [false, false, true]);
        entries[0].keep(&output);
        assert_eq!(are_kept(), [true, false, true]);
    }
}
