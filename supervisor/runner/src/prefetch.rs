//! One thread that builds a run's candidate jails and one that tears them down, beside the broker.

use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parlatory_common::{Result, Step};
use parlatory_jail::{Cgroups, Ending};
use parlatory_runtime::Server;

use crate::log::Log;
use crate::logged_jail::LoggedJail;

/// How many jails may be on their way. With two, one's init sets up while the other's worker does.
const AT_ONCE: u64 = 2;

/// About as long as a reset takes. Linux often queues a thread that wakes behind the worker, or the
/// worker behind it, so work that is not urgent lets the reset pass first.
const PAUSE: Duration = Duration::from_millis(2);

/// What a run is likely to need.
#[derive(Clone, Copy)]
pub struct Forecast {
    /// For its episodes and executions together.
    pub jails: u64,
    /// How many to build ahead from its first episode on, at the risk of wasting them.
    pub ahead: u64,
}

/// Its jails are confined and checked. They load the program only once they are released.
pub struct JailPrefetcher {
    /// Whether each is likely to be for an episode.
    requests: mpsc::Sender<bool>,
    /// Unmounting waits for the kernel, which must not delay the next jail. The queue is short,
    /// since each jail in it holds its scratch space.
    discarded: mpsc::SyncSender<LoggedJail>,
    /// Without it, each jail is built on demand.
    forecast: Option<Forecast>,
    requested: u64,
    progress: Arc<Progress>,
    /// After the senders, whose closing ends the threads.
    _threads: [Joined; 2],
    built: mpsc::Receiver<Result<LoggedJail>>,
    /// After the jails in `built`.
    server: Arc<Server>,
}

#[derive(Default)]
struct Progress {
    /// It counts the jail that is being waited for.
    taken: AtomicU64,
    is_over: AtomicBool,
}

impl Progress {
    /// A thread's next piece of work. If it had none waiting, it pauses unless that `is_urgent`.
    fn next<T>(&self, work: &mpsc::Receiver<T>, is_urgent: impl Fn() -> bool) -> Option<T> {
        let pause = |_: &T| {
            if !is_urgent() && !self.is_over.load(Relaxed) {
                thread::park_timeout(PAUSE);
            }
        };
        work.try_recv().or_else(|_| work.recv().inspect(pause)).ok()
    }
}

impl JailPrefetcher {
    /// Begins to build the first jail, unless it is given.
    pub fn start(
        server: Arc<Server>,
        first: Option<LoggedJail>,
        program: Option<PathBuf>,
        cgroups: Option<Arc<Cgroups>>,
        log: &Log,
        forecast: Option<Forecast>,
    ) -> Result<Self> {
        let ((requests, pending), (done, built)) = (mpsc::channel(), mpsc::channel());
        let requested = u64::from(first.is_some());
        if let Some(first) = first {
            _ = done.send(Ok(first));
        }
        let (shared, log) = (Arc::clone(&server), log.clone());
        let progress = Arc::new(Progress::default());
        let run = Arc::clone(&progress);
        let build = move || {
            let (builder, program) = (&shared.builder, program.as_deref());
            let request = |is_episode: bool| {
                let is_wanted = !run.is_over.load(Relaxed);
                is_wanted.then(|| {
                    (LoggedJail::request(builder, program, cgroups.as_deref(), &log), is_episode)
                })
            };
            let mut next = None;
            for number in requested + 1.. {
                let is_urgent = || number < run.taken.load(Relaxed) + AT_ONCE;
                let oldest = next.take().or_else(|| request(run.next(&pending, is_urgent)?));
                let Some((oldest, is_episode)) = oldest else { break };
                // A jail that is further ahead should leave a core to the run itself.
                if is_urgent() {
                    next = pending.try_recv().ok().and_then(request);
                }
                let jailed = oldest.and_then(|it| it.adopt(builder));
                match &jailed {
                    Ok(it) if is_episode && number > run.taken.load(Relaxed) => it.jail.warm_up(),
                    Ok(_) => {}
                    Err(_) => shared.retire(),
                }
                _ = done.send(jailed);
            }
        };
        let (discarded, ended) = mpsc::sync_channel(1);
        let run = Arc::clone(&progress);
        let tear_down = move || std::iter::from_fn(|| run.next(&ended, || false)).for_each(drop);
        let threads = [spawn("prefetcher", build)?, spawn("teardown", tear_down)?];
        let _threads = threads.map(|thread| Joined(Some(thread)));
        let mut prefetcher =
            Self { requests, discarded, forecast, requested, progress, _threads, built, server };
        prefetcher.request_up_to(1, false);
        Ok(prefetcher)
    }

    /// Waits for the next jail.
    pub fn take(&mut self) -> Result<LoggedJail> {
        let taken = self.progress.taken.fetch_add(1, Relaxed) + 1;
        self.request_up_to(taken, false);
        self.built.recv().expect("the prefetcher's thread has not panicked")
    }

    /// Starts to build the jails that are likely to be taken next, for episodes or for executions.
    pub fn prefetch(&mut self, is_episode: bool) {
        let taken = self.progress.taken.load(Relaxed);
        let Some(forecast) = self.forecast else { return };
        // A run that has passed its forecast, as one that executes its program does, may go on.
        let left = forecast.jails.checked_sub(taken).unwrap_or(u64::MAX);
        // The limit of a run's resets is no promise, so a short run gets only one to spare.
        let ahead = taken.div_ceil(2).min(AT_ONCE).max(forecast.ahead);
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

impl Drop for JailPrefetcher {
    fn drop(&mut self) {
        self.progress.is_over.store(true, Relaxed);
    }
}

/// A thread that is waited for when this is dropped.
struct Joined(Option<JoinHandle<()>>);

impl Drop for Joined {
    fn drop(&mut self) {
        if let Some(thread) = self.0.take() {
            thread.thread().unpark();
            _ = thread.join();
        }
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    thread::Builder::new().name(name.into()).spawn(work).step("start a thread for a run's jails")
}
