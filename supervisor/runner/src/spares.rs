//! Jails that a resident pool builds between requests, for whichever run next uses their server.
//!
//! A spare has run nothing of a user's, and mounts an empty directory. The run that takes it links
//! its files there.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use parlatory_jail::Cgroups;
use parlatory_runtime::Server;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use walkdir::WalkDir;

use crate::log::Log;
use crate::logged_jail::LoggedJail;
use crate::run_files::{new_entry, open_to_all};

/// The default keeps none.
#[derive(Default)]
pub struct Spares {
    capacity: usize,
    /// The oldest is first.
    kept: Mutex<Vec<Spare>>,
}

struct Spare {
    building: Option<JoinHandle<Option<LoggedJail>>>,
    /// After the jail, whose end its builder reports.
    server: Arc<Server>,
}

impl Spare {
    fn wait(&mut self) -> Option<LoggedJail> {
        self.building.take()?.join().ok()?
    }
}

impl Drop for Spare {
    fn drop(&mut self) {
        self.wait();
    }
}

impl Spares {
    pub fn up_to(capacity: usize) -> Self {
        Self { capacity, ..Self::default() }
    }

    /// Starts to build a jail of `server`, which mounts a new directory in `parent`. With
    /// `early_arguments`, its command starts at once.
    pub fn build(
        &self,
        server: &Arc<Server>,
        parent: Option<PathBuf>,
        early_arguments: Option<Vec<String>>,
        cgroups: &Option<Arc<Cgroups>>,
    ) {
        if self.capacity == 0 {
            return;
        }
        let (server, shared, cgroups) = (Arc::clone(server), Arc::clone(server), cgroups.clone());
        // If this fails, the next run builds its own jail, and reports the cause.
        let build = move || {
            let entry = parent.as_deref().map(new_entry).transpose().ok()?;
            let mut jailed = LoggedJail::spare(&shared.builder, entry, cgroups.as_deref()).ok()?;
            match early_arguments {
                Some(arguments) => jailed.jail.start_early(&arguments).ok()?,
                None => jailed.jail.warm_up(),
            }
            Some(jailed)
        };
        let building = thread::Builder::new().name("spare".into()).spawn(build).ok();
        let _evicted = {
            let mut kept = self.lock();
            kept.push(Spare { building, server });
            (kept.len() > self.capacity).then(|| kept.remove(0))
        };
    }

    /// A jail of `server` that has the `files` and prints into `log`.
    pub fn take(
        &self,
        server: &Arc<Server>,
        files: Option<&Path>,
        log: &Log,
    ) -> Option<LoggedJail> {
        let mut spare = {
            let mut kept = self.lock();
            let index = kept.iter().position(|it| Arc::ptr_eq(&it.server, server))?;
            kept.remove(index)
        };
        // An idle jail is the first that the host kills for memory, which is not the next run's fault.
        let mut jailed = spare.wait().filter(is_alive)?;
        if let Some((from, to)) = files.zip(jailed.assign(log).ok()?) {
            link_tree(from, to).ok()?;
        }
        Some(jailed)
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Spare>> {
        self.kept.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn is_alive(jailed: &LoggedJail) -> bool {
    let mut worker = [PollFd::from_borrowed_fd(jailed.jail.worker(), PollFlags::IN)];
    poll(&mut worker, Some(&Timespec::default())) == Ok(0) && !jailed.jail.out_of_memory()
}

fn link_tree(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).min_depth(1) {
        let entry = entry?;
        let link = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() {
            fs::create_dir(&link).and_then(|()| open_to_all(&link))?;
        } else {
            fs::hard_link(entry.path(), link)?;
        }
    }
    Ok(())
}
