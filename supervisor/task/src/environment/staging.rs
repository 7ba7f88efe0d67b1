//! The temporary directory where `prepare` works until every step has succeeded.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::Duration;
use std::{io, thread};

use parlatory_common::{Error, Result, Step, signals};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;

/// A dot-entry, so that no jail sees it.
const NAME: &str = ".preparing";
const POLL: Duration = Duration::from_millis(20);

/// Removed on drop. If a command is killed, the next one clears what it left.
pub(super) struct StagingDirectory {
    top: PathBuf,
    lock: Option<File>,
}

impl StagingDirectory {
    /// It is in `parent`, so that what is made in it can be renamed into place.
    pub fn new(parent: &Path) -> Result<Self> {
        let unwritable = |error| Error::invalid(parent, format!("cannot be written: {error}"));
        let top = std::path::absolute(parent.join(NAME)).map_err(unwritable)?;
        let lock = fs::create_dir_all(&top).and_then(|()| File::create(top.join("lock")));
        let lock = lock.map_err(unwritable)?;
        // Some cluster file systems have no locks, which is no reason to refuse.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            let message = "is in use by another `prepare`; wait for it to end";
            return Err(Error::invalid(parent, message));
        }
        let staging = Self { top, lock: Some(lock) };
        let work = staging.path("");
        if work.exists() {
            fs::remove_dir_all(&work).step_on("remove", &work)?;
        }
        fs::create_dir(work).map_err(unwritable)?;
        Ok(staging)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.top.join("work").join(name)
    }

    /// A new, empty directory.
    pub fn directory(&self, name: &str) -> Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir(&path).step_on("make", &path)?;
        Ok(path)
    }

    /// Runs a command, with all its output on our standard error. A signal to us ends it.
    pub fn run(&self, command: &mut Command) -> Result<ExitStatus> {
        let step = format!("run {}", command.get_program().display());
        signals::catch()?;
        let mut child = command.stdout(io::stderr()).spawn().step(&step)?;
        loop {
            let status = child.try_wait().step(&step)?;
            if signals::received().is_some() {
                child.kill().and_then(|()| child.wait()).step(&step)?;
                return Err(Error::Interrupted);
            }
            match status {
                Some(status) => return Ok(status),
                None => thread::sleep(POLL),
            }
        }
    }

    /// Puts the directory `new` at `place`. Whatever was there is removed with this directory.
    pub fn replace(&self, place: &Path, new: &Path) -> io::Result<()> {
        match renameat_with(CWD, new, CWD, place, RenameFlags::EXCHANGE) {
            Err(Errno::NOENT) => fs::rename(new, place),
            // NFS cannot exchange two names.
            Err(Errno::INVAL) => {
                let old = self.path("old");
                fs::rename(place, &old)?;
                fs::rename(new, place).inspect_err(|_| _ = fs::rename(&old, place))
            }
            exchanged => Ok(exchanged?),
        }
    }
}

impl Drop for StagingDirectory {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.top);
        // NFS keeps a name for a file while it is open.
        drop(self.lock.take());
        _ = fs::remove_dir(&self.top);
    }
}
