//! The files outside a task that its jails can read, and that can change a score: a policy's
//! mounts, editable packages and public artifacts.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use parlatory_common::Result;
use parlatory_common::files::own_output;
use parlatory_record::{Conditions, Policy, Roles, ScoringLimits};
use parlatory_runtime::Interpreter;
use parlatory_store::{Candidates, HashCache, Store};

use crate::changes;
use crate::changes::ChangeDetector;

/// How much of each of the three is read, smallest files first.
const MAX_HASHED_BYTES: u64 = 4 << 30;
const MAX_HASHED_FILES: usize = 20_000;

/// Each digest is `None` if there are no such files.
#[derive(Default)]
pub struct Inputs {
    pub(crate) mounts: Option<String>,
    pub(crate) editable_packages: Option<String>,
    pub(crate) public_artifacts: Option<String>,
    /// Covers the times of the files that were not read.
    pub(crate) unhashed: Option<String>,
    /// The candidates among them, which each role must not see.
    pub(crate) hidden: Roles<Vec<PathBuf>>,
    stamp: ChangeDetector,
}

/// A file, with what its digest calls it.
type Listed = (PathBuf, PathBuf, Metadata);

impl Inputs {
    /// `artifacts` is a task's bundle. No jail sees the canonical paths `private`.
    pub fn survey(
        store: &Store,
        policy: &Policy,
        interpreter: Option<&Interpreter>,
        artifacts: Option<&Path>,
        private: &[PathBuf],
    ) -> Self {
        let mut skipped: HashSet<_> = private.iter().cloned().chain(own_output()).collect();
        skipped.insert(store.dir().to_owned());
        let real = |paths: &[PathBuf]| -> Vec<PathBuf> {
            let paths = paths.iter().flat_map(fs::canonicalize);
            // Its files are the kernel's, and change as they are read.
            paths.filter(|path| !path.starts_with("/sys")).collect()
        };
        let editable = interpreter.map(|it| it.editable_packages(private));
        let editable = real(&editable.unwrap_or_default());
        let mounts = [&policy.evaluator, &policy.candidate].map(|role| real(&role.mounts));
        let artifacts: Vec<PathBuf> = artifacts.into_iter().map(Into::into).collect();

        let languages = policy.languages();
        let known = Candidates::in_store(store.dir());
        let (mut in_mounts, mut in_packages) = (Vec::new(), Vec::new());
        let without_candidates = |found: &mut Vec<PathBuf>, path: &Path| {
            let is_candidate =
                (languages.of_file(path).is_some() || path.is_dir()) && known.has_path(path);
            found.extend(is_candidate.then(|| path.to_owned()));
            is_candidate || skipped.contains(path)
        };
        let mut mounted = list(&mounts[0], 1, |it| without_candidates(&mut in_mounts, it));
        mounted.extend(list(&mounts[1], 1, |it| skipped.contains(it)));
        let packages = list(&editable, 1, |it| without_candidates(&mut in_packages, it));
        let bundle = list(&artifacts, 0, |_| false);

        // Taken before any file is read, so that no change falls between the two.
        skipped.extend(in_mounts.iter().chain(&in_packages).cloned());
        let stamp = ChangeDetector::take([mounts.concat(), editable, artifacts].concat(), skipped);
        let (hash_cache, mut times) =
            (HashCache::in_store(store.dir().into()), blake3::Hasher::new());
        in_mounts.extend_from_slice(&in_packages);
        Self {
            mounts: digest(&mounted, &hash_cache, &mut times),
            editable_packages: digest(&packages, &hash_cache, &mut times),
            public_artifacts: digest(&bundle, &hash_cache, &mut times),
            unhashed: (times.count() > 0).then(|| parlatory_record::label(times.finalize())),
            hidden: Roles { evaluator: in_mounts, candidate: in_packages },
            stamp,
        }
    }

    /// The conditions of a run that can read these files. `evaluator` and `data` are digests.
    /// Without an `interpreter`, no run has these conditions.
    pub fn conditions(
        &self,
        evaluator: &str,
        data: &str,
        limits: &ScoringLimits,
        interpreter: Option<&Interpreter>,
    ) -> Conditions {
        let conditions = Conditions {
            digest: String::new(),
            evaluator: evaluator.to_owned(),
            data: data.to_owned(),
            limits: limits.digest(),
            interpreter: interpreter.map(|it| it.digest.clone()).unwrap_or_default(),
            packages: interpreter.map(Interpreter::packages_digest).unwrap_or_default(),
            mounts: self.mounts.clone(),
            editable_packages: self.editable_packages.clone(),
            public_artifacts: self.public_artifacts.clone(),
            unhashed: self.unhashed.clone(),
        };
        conditions.with_digest()
    }

    /// For a single run, beside which other commands are expected to write.
    pub fn unwatched(self) -> Self {
        let stamp = ChangeDetector::default();
        Self { stamp, ..self }
    }

    /// Fails if a file has changed since the survey.
    pub(crate) fn check(&self) -> Result<()> {
        self.stamp.check()
    }
}

/// A name starts with the last `kept` parts of its tree's path, so that a tree can be moved.
fn list(trees: &[PathBuf], kept: usize, mut skip: impl FnMut(&Path) -> bool) -> Vec<Listed> {
    let mut listed = Vec::new();
    for tree in trees {
        let above = tree.iter().count().saturating_sub(kept);
        let named = |(path, file): (PathBuf, _)| (path.iter().skip(above).collect(), path, file);
        listed.extend(changes::files(tree, &mut skip).map(named));
    }
    listed
}

/// A file that is not read counts by its size and its times, which also go to `times`. Tools keep
/// the time of writing as they copy other content, but no call can set the time of change.
fn digest(files: &[Listed], hash_cache: &HashCache, times: &mut blake3::Hasher) -> Option<String> {
    let mut by_size: Vec<_> = files.iter().collect();
    by_size.sort_by_key(|(_, _, file)| file.len());
    let (mut digest, mut total) = (blake3::Hasher::new(), 0_u64);
    for (index, (name, path, file)) in by_size.into_iter().enumerate() {
        total = total.saturating_add(file.len());
        let content = if file.is_symlink() {
            fs::read_link(path).ok().map(|it| blake3::hash(it.as_os_str().as_bytes()))
        } else if index < MAX_HASHED_FILES && total <= MAX_HASHED_BYTES {
            hash_cache.hash_file(path).ok()
        } else {
            None
        };
        digest.update(name.as_os_str().as_bytes());
        digest.update(format!("\0{}\0", file.len()).as_bytes());
        digest.update(content.unwrap_or([0; 32].into()).as_bytes());
        if content.is_none() {
            let written = [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()];
            let written = written.map(i64::to_le_bytes);
            digest.update(written.as_flattened());
            times.update(written.as_flattened());
        }
    }
    (!files.is_empty()).then(|| parlatory_record::label(digest.finalize()))
}
