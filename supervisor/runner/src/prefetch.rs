//! One thread that builds a run's candidate jails and one that tears them down, beside the broker.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parlatory_common::{Result, Step};
use parlatory_jail::{Cgroups, Ending};
use parlatory_runtime::Server;

use crate::log::Log;
use crate::logged_jail::LoggedJail;

/// Its jails are confined and checked. They load the program only once they are released.
pub struct JailPrefetcher {
    requests: mpsc::Sender<()>,
    /// Unmounting waits for the kernel, which must not delay the next jail. The queue is short,
    /// since each jail in it holds its scratch space.
    discarded: mpsc::SyncSender<LoggedJail>,
    /// Whether one has been requested and not taken.
    is_requested: bool,
    /// After the senders, whose closing ends the threads.
    _threads: [Joined; 2],
    built: mpsc::Receiver<Result<LoggedJail>>,
    /// After the jails in `built`.
    server: Arc<Server>,
}

impl JailPrefetcher {
    pub fn start(
        server: Arc<Server>,
        program: Option<PathBuf>,
        cgroups: Option<Arc<Cgroups>>,
        log: &Log,
    ) -> Result<Self> {
        let ((requests, pending), (done, built)) = (mpsc::channel(), mpsc::channel());
        let (shared, log) = (Arc::clone(&server), log.clone());
        let build = move || {
            LoggedJail::build(&shared.builder, program.as_deref(), cgroups.as_deref(), &log)
                .inspect_err(|_| shared.retire())
        };
        let (discarded, ended) = mpsc::sync_channel(1);
        let threads = [
            spawn("prefetcher", move || pending.iter().for_each(|()| _ = done.send(build())))?,
            spawn("teardown", move || ended.iter().for_each(drop))?,
        ];
        let _threads = threads.map(|thread| Joined(Some(thread)));
        Ok(Self { requests, discarded, is_requested: false, _threads, built, server })
    }

    /// Starts to build one for a later [`Self::take`], unless that has been done.
    pub fn prefetch(&mut self) {
        if !std::mem::replace(&mut self.is_requested, true) {
            _ = self.requests.send(());
        }
    }

    pub fn take(&mut self) -> Result<LoggedJail> {
        self.prefetch();
        self.is_requested = false;
        self.built.recv().expect("the prefetcher's thread has not panicked")
    }

    /// Ends a jail now, and frees its scratch space and its cgroup later.
    pub fn discard(&self, mut jailed: LoggedJail) -> Result<Ending> {
        let ending = jailed.end().inspect_err(|_| self.server.retire());
        _ = self.discarded.send(jailed);
        ending
    }
}

/// A thread that is waited for when this is dropped.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        _ = self.0.take().map(JoinHandle::join);
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work).step("start a thread for a run's jails")
}
