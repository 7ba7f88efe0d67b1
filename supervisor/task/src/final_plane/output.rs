//! The directory that `--out` names for a final run.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use parlatory_common::files::private_directory;
use parlatory_common::{Error, Result};
use parlatory_store::Program;
use parlatory_store::directory::EVALUATOR_LOG;

/// If this command created it and it is still empty, it is removed on drop.
pub(super) struct OutputDirectory<'a> {
    path: &'a Path,
    made: bool,
}

impl<'a> OutputDirectory<'a> {
    /// Creates it for its owner alone, or checks an existing one by the upstream harness's rules.
    pub fn prepare(path: &'a Path, task: &Path) -> Result<Self> {
        Program::keep_out(path)?;
        let refuse = |problem: &str| Err(Error::invalid(path, problem));
        let Ok(found) = path.symlink_metadata() else {
            return match private_directory(path) {
                Ok(()) => Ok(Self { path, made: true }),
                Err(error) => refuse(&format!("cannot be made: {error}; name another --out")),
            };
        };
        // Hiding them from the evaluator would make it another evaluator, with an attempt of its own.
        let has_task_files = || {
            path.canonicalize().is_ok_and(|real| real.starts_with(task))
                && fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_some())
                && !path.join(EVALUATOR_LOG).exists()
        };
        if !found.is_dir() {
            refuse("is a link or a file; name a directory for --out")
        } else if found.uid() != rustix::process::geteuid().as_raw() {
            refuse("belongs to another user; name another --out")
        } else if found.mode() & 0o022 != 0 {
            refuse("is writable by others; run `chmod go-w` on it, or name a new --out")
        } else if has_task_files() {
            refuse("holds files of the task; name another --out")
        } else {
            Ok(Self { path, made: false })
        }
    }
}

impl Drop for OutputDirectory<'_> {
    fn drop(&mut self) {
        if self.made {
            _ = fs::remove_dir(self.path);
        }
    }
}
