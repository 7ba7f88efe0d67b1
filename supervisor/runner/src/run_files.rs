//! The files of an evaluator's jail that differ from run to run, and so cannot be in its tree.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parlatory_common::{Result, Step};
use parlatory_store::StoreSession;
use tempfile::TempDir;

use crate::spec::RunSpec;

/// Where they are, unless the evaluator names another place.
pub const RUN_FILES: &str = "/run-files";
/// The text of the program's entrypoint, for an evaluator that reads it.
const SOURCE: &str = ".program";

/// Contents, by relative path.
pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub struct RunFiles {
    pub at: &'static str,
    pub files: Files,
}

impl Default for RunFiles {
    fn default() -> Self {
        Self { at: RUN_FILES, files: Files::new() }
    }
}

pub fn has_any(spec: &RunSpec<'_>) -> bool {
    spec.evaluator.reads_source || !spec.evaluator.run_files.files.is_empty()
}

/// Writes them into a new directory of the session.
pub fn stage(spec: &RunSpec<'_>, session: &StoreSession) -> Result<Option<TempDir>> {
    let stage = || -> io::Result<_> {
        let directory = new_entry(&session.run_files())?;
        for (name, bytes) in &spec.evaluator.run_files.files {
            write(directory.path(), name, bytes)?;
        }
        if spec.evaluator.reads_source {
            let source = spec.snapshot.directory.path().join(&spec.snapshot.entrypoint);
            write(directory.path(), SOURCE.as_ref(), &fs::read(source)?)?;
        }
        Ok(directory)
    };
    has_any(spec).then(stage).transpose().step("write the run's files into the store")
}

fn write(directory: &Path, name: &Path, bytes: &[u8]) -> io::Result<()> {
    let file = directory.join(name);
    fs::create_dir_all(file.parent().unwrap_or(directory))?;
    fs::write(&file, bytes)?;
    fs::set_permissions(&file, Permissions::from_mode(0o644))?;
    name.ancestors().skip(1).try_for_each(|parent| open_to_all(&directory.join(parent)))
}

/// An empty directory in `parent`, for a jail to mount.
pub fn new_entry(parent: &Path) -> io::Result<TempDir> {
    let entry = tempfile::Builder::new().rand_bytes(16).tempdir_in(parent)?;
    open_to_all(entry.path()).map(|()| entry)
}

/// The jail may have a uid of its own, whatever the umask is. The session's directory is private.
pub fn open_to_all(directory: &Path) -> io::Result<()> {
    fs::set_permissions(directory, Permissions::from_mode(0o755))
}
