//! A thread that ends a jail which has passed its memory limit.
//!
//! A cgroup enforces the limit itself, but may kill only a child and leave its parent waiting.
//! Without a cgroup this is the only bound there is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Cgroup, Estimate};
use crate::error::{Layer, Result, Step};

const CGROUP_INTERVAL: Duration = Duration::from_millis(50);
const ESTIMATE_INTERVAL: Duration = Duration::from_millis(10);

struct Sample {
    bytes: u64,
    over_limit: bool,
}

#[derive(Default)]
struct Seen {
    peak_bytes: AtomicU64,
    tripped: AtomicBool,
}

pub struct Watcher {
    seen: Arc<Seen>,
    stop: mpsc::Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Watcher {
    pub fn of_cgroup(cgroup: Arc<Cgroup>, end: impl FnOnce() + Send + 'static) -> Result<Self> {
        let sample = move || Sample {
            bytes: cgroup.current_bytes().unwrap_or(0),
            over_limit: cgroup.out_of_memory(),
        };
        Self::start(CGROUP_INTERVAL, sample, end)
    }

    pub fn of_estimate(
        estimate: Estimate,
        limit: u64,
        end: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let sample = move || {
            let bytes = estimate.bytes(limit);
            Sample {
                bytes,
                over_limit: bytes > limit,
            }
        };
        Self::start(ESTIMATE_INTERVAL, sample, end)
    }

    fn start(
        interval: Duration,
        sample: impl Fn() -> Sample + Send + 'static,
        end: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let seen = Arc::new(Seen::default());
        let (stop, stopped) = mpsc::channel();
        let shared = Arc::clone(&seen);
        let watch = move || {
            let mut pause = interval;
            while stopped.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let began = Instant::now();
                let Sample { bytes, over_limit } = sample();
                shared.peak_bytes.fetch_max(bytes, Ordering::Relaxed);
                if over_limit {
                    shared.tripped.store(true, Ordering::SeqCst);
                    return end();
                }
                // A jail with many processes must not cost the host a whole core.
                pause = interval.max(4 * began.elapsed());
            }
        };
        let thread = thread::Builder::new().name("watcher".into()).spawn(watch);
        Ok(Self {
            seen,
            stop,
            thread: Some(thread.step(Layer::Process, "start the memory watcher")?),
        })
    }

    pub fn tripped(&self) -> bool {
        self.seen.tripped.load(Ordering::SeqCst)
    }

    pub fn peak_bytes(&self) -> u64 {
        self.seen.peak_bytes.load(Ordering::Relaxed)
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        _ = self.stop.send(());
        _ = self.thread.take().map(JoinHandle::join);
    }
}
