//! One thread that builds a run's candidate jails and one that tears them down, beside the broker.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parlatory_common::{Result, Step};
use parlatory_jail::{Cgroups, Ending};
use parlatory_runtime::Server;

use crate::log::Log;
use crate::logged_jail::LoggedJail;

/// How many jails may be built ahead. With two, one's init sets up while the other's worker does.
const MAX_AHEAD: u64 = 2;

/// Its jails are confined and checked. They load the program only once they are released.
pub struct JailPrefetcher {
    /// Whether each is likely to be for an episode.
    requests: mpsc::Sender<bool>,
    /// Unmounting waits for the kernel, which must not delay the next jail. The queue is short,
    /// since each jail in it holds its scratch space.
    discarded: mpsc::SyncSender<LoggedJail>,
    /// How many jails the run is likely to take in all. Without it, each is built on demand.
    expected: Option<u64>,
    requested: u64,
    /// It counts the one that is being waited for.
    taken: Arc<AtomicU64>,
    /// After the senders, whose closing ends the threads.
    _threads: [Joined; 2],
    built: mpsc::Receiver<Result<LoggedJail>>,
    /// After the jails in `built`.
    server: Arc<Server>,
}

impl JailPrefetcher {
    /// Begins to build the first jail.
    pub fn start(
        server: Arc<Server>,
        program: Option<PathBuf>,
        cgroups: Option<Arc<Cgroups>>,
        log: &Log,
        expected: Option<u64>,
    ) -> Result<Self> {
        let ((requests, pending), (done, built)) = (mpsc::channel(), mpsc::channel());
        let (shared, log) = (Arc::clone(&server), log.clone());
        let taken = Arc::new(AtomicU64::new(0));
        let awaited = Arc::clone(&taken);
        let build = move || {
            let (builder, mut started) = (&shared.builder, VecDeque::new());
            let request = |is_episode| {
                (
                    LoggedJail::request(builder, program.as_deref(), cgroups.as_deref(), &log),
                    is_episode,
                )
            };
            for number in 1.. {
                let oldest = started.pop_front().or_else(|| pending.recv().ok().map(request));
                let Some((oldest, is_episode)) = oldest else { break };
                started.extend(pending.try_iter().map(request));
                let jailed = oldest.and_then(|it| it.adopt(builder));
                match &jailed {
                    Ok(it) if is_episode && number > awaited.load(Relaxed) => it.jail.warm_up(),
                    Ok(_) => {}
                    Err(_) => shared.retire(),
                }
                _ = done.send(jailed);
            }
        };
        let (discarded, ended) = mpsc::sync_channel(1);
        let threads =
            [spawn("prefetcher", build)?, spawn("teardown", move || ended.iter().for_each(drop))?];
        let _threads = threads.map(|thread| Joined(Some(thread)));
        let mut prefetcher =
            Self { requests, discarded, expected, requested: 0, taken, _threads, built, server };
        prefetcher.request_up_to(1, false);
        Ok(prefetcher)
    }

    /// Waits for the next jail.
    pub fn take(&mut self) -> Result<LoggedJail> {
        let taken = self.taken.fetch_add(1, Relaxed) + 1;
        self.request_up_to(taken, false);
        self.built.recv().expect("the prefetcher's thread has not panicked")
    }

    /// Starts to build the jails that are likely to be taken next, for episodes or for executions.
    pub fn prefetch(&mut self, is_episode: bool) {
        let taken = self.taken.load(Relaxed);
        let Some(expected) = self.expected else { return };
        // A run that has passed its estimate, as one that executes its program does, may go on.
        let left = expected.checked_sub(taken).unwrap_or(u64::MAX);
        // The limit of a run's resets is no promise, so a short run gets only one to spare.
        let ahead = taken.div_ceil(2).min(MAX_AHEAD);
        self.request_up_to(taken + ahead.min(left), is_episode);
    }

    fn request_up_to(&mut self, total: u64, is_episode: bool) {
        while self.requested < total {
            self.requested += 1;
            _ = self.requests.send(is_episode);
        }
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
