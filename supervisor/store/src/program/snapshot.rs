//! Copies a program, so that what runs is what was hashed.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use parlatory_common::safe_dir::{OpenFile, SafeDir};
use parlatory_common::{Error, Invalid, Problem};
use parlatory_record::TreeDigest;

use super::{DEFAULT_ENTRYPOINT, Program, list, parent};

/// Why a program could not be copied.
#[derive(Debug, thiserror::Error)]
pub enum SnapshotError {
    /// The program is at fault.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// The destination is at fault.
    #[error("cannot write the program's snapshot: {0}")]
    Io(#[from] io::Error),
}

impl From<Problem> for SnapshotError {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem.into())
    }
}

impl From<SnapshotError> for Error {
    fn from(error: SnapshotError) -> Self {
        match error {
            SnapshotError::Invalid(invalid) => invalid.into(),
            SnapshotError::Io(error) => Self::host("copy the program into the store", error),
        }
    }
}

impl Program {
    /// Copies the program into the empty directory `into`, readable by all, and returns the
    /// upstream harness's digest of the bytes that were copied.
    ///
    /// A single file becomes `src/program.py`, so that its digest does not depend on its name.
    pub fn snapshot(&self, into: &Path) -> Result<String, SnapshotError> {
        fs::set_permissions(into, permissions(true))?;
        let mut snapshot = SnapshotWriter { root: into, digest: TreeDigest::default() };
        if let Some(name) = &self.file_name {
            snapshot.directory("src")?;
            snapshot.file(DEFAULT_ENTRYPOINT, parent(&self.source)?.file(name)?)?;
        } else {
            let tree = SafeDir::open(&self.source, &self.source)?;
            for item in list(&tree, self.skip)?.items {
                if item.is_directory {
                    snapshot.directory(&item.path)?;
                } else {
                    snapshot.file(&item.path, tree.file(&item.path)?)?;
                }
            }
        }
        Ok(snapshot.digest.finish())
    }

    /// The digest of a snapshot's current content.
    pub(crate) fn digest_of_snapshot(directory: &Path) -> Result<String, Invalid> {
        Self::digest_of_directory(directory, |_| false)
    }

    /// The digest that a snapshot would have, without making one.
    pub fn digest(&self) -> Result<String, Invalid> {
        let Some(name) = &self.file_name else {
            return Self::digest_of_directory(&self.source, self.skip);
        };
        let mut digest = TreeDigest::default();
        digest.directory("src");
        add_file(&mut digest, DEFAULT_ENTRYPOINT, parent(&self.source)?.file(name)?)?;
        Ok(digest.finish())
    }

    fn digest_of_directory(directory: &Path, skip: fn(&str) -> bool) -> Result<String, Invalid> {
        let tree = SafeDir::open(directory, directory)?;
        let mut digest = TreeDigest::default();
        for item in list(&tree, skip)?.items {
            if item.is_directory {
                digest.directory(&item.path);
            } else {
                add_file(&mut digest, &item.path, tree.file(&item.path)?)?;
            }
        }
        Ok(digest.finish())
    }

    /// The digest that a single file with this content has as a program.
    pub fn digest_of_file(content: &[u8]) -> String {
        let mut digest = TreeDigest::default();
        digest.directory("src");
        digest.file(DEFAULT_ENTRYPOINT, content.len() as u64);
        digest.content(content);
        digest.finish()
    }
}

fn add_file(digest: &mut TreeDigest, path: &str, source: OpenFile) -> Result<(), Problem> {
    digest.file(path, source.size);
    source.stream(|chunk| {
        digest.content(chunk);
        Ok(())
    })
}

struct SnapshotWriter<'a> {
    root: &'a Path,
    digest: TreeDigest,
}

impl SnapshotWriter<'_> {
    fn directory(&mut self, path: &str) -> io::Result<()> {
        self.digest.directory(path);
        let copy = self.root.join(path);
        fs::create_dir(&copy)?;
        fs::set_permissions(&copy, permissions(true))
    }

    fn file(&mut self, path: &str, source: OpenFile) -> Result<(), SnapshotError> {
        self.digest.file(path, source.size);
        let mut copy = File::create_new(self.root.join(path))?;
        copy.set_permissions(permissions(source.executable))?;
        source.stream(|chunk| {
            self.digest.content(chunk);
            Ok(copy.write_all(chunk)?)
        })
    }
}

/// Set after creation, so that the umask has no say.
fn permissions(executable: bool) -> Permissions {
    Permissions::from_mode(if executable { 0o755 } else { 0o644 })
}
