//! A thread that ends a jail which has passed its memory limit, and keeps its [`Meter`] up to date.
//!
//! A cgroup enforces the limit itself, but may kill only a child and leave its parent waiting.
//! Without a cgroup this is the only bound there is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use super::meter::thread_cpu_time;
use super::{Cgroup, MemoryEstimator, Meter};
use crate::error::{Layer, Result, Step};

const INTERVAL: Duration = Duration::from_millis(10);
/// A slow sample is followed by a longer pause, but not so long that 100 ms could pass unseen.
const MAX_INTERVAL: Duration = Duration::from_millis(30);

struct Sample {
    bytes: u64,
    over_limit: bool,
}

#[derive(Default)]
struct Observations {
    peak_bytes: AtomicU64,
    tripped: AtomicBool,
}

pub struct MemoryWatcher {
    seen: Arc<Observations>,
    /// A message begins the watch, and closing ends it.
    switch: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl MemoryWatcher {
    pub fn of_cgroup(
        cgroup: Arc<Cgroup>,
        meter: Arc<Meter>,
        end: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let sample = move || Sample {
            bytes: cgroup.current_bytes().unwrap_or(0),
            over_limit: cgroup.out_of_memory(),
        };
        Self::start(meter, sample, end)
    }

    pub fn of_estimate(
        mut estimate: MemoryEstimator,
        limit: u64,
        meter: Arc<Meter>,
        end: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let sample = move || {
            let bytes = estimate.bytes(limit);
            Sample { bytes, over_limit: bytes > limit }
        };
        Self::start(meter, sample, end)
    }

    fn start(
        meter: Arc<Meter>,
        mut sample: impl FnMut() -> Sample + Send + 'static,
        end: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let seen = Arc::new(Observations::default());
        let (switch, switched) = mpsc::channel();
        let shared = Arc::clone(&seen);
        let watch = move || {
            _ = switched.recv();
            let mut pause = INTERVAL;
            while switched.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                let began = thread_cpu_time();
                let Sample { bytes, over_limit } = sample();
                shared.peak_bytes.fetch_max(bytes, Ordering::Relaxed);
                if over_limit {
                    shared.tripped.store(true, Ordering::SeqCst);
                    return end();
                }
                pause = (4 * thread_cpu_time().saturating_sub(began)).clamp(INTERVAL, MAX_INTERVAL);
                meter.times(false);
            }
        };
        let thread = thread::Builder::new().name("watcher".into()).spawn(watch);
        Ok(Self {
            seen,
            switch: Some(switch),
            thread: Some(thread.step(Layer::Process, "start the memory watcher")?),
        })
    }

    /// Call it once, before any jailed code runs. Until then a jail that is built ahead costs nothing.
    pub fn begin(&self) {
        _ = self.switch.as_ref().map(|it| it.send(()));
    }

    pub fn tripped(&self) -> bool {
        self.seen.tripped.load(Ordering::SeqCst)
    }

    pub fn peak_bytes(&self) -> u64 {
        self.seen.peak_bytes.load(Ordering::Relaxed)
    }
}

impl Drop for MemoryWatcher {
    fn drop(&mut self) {
        self.switch = None;
        _ = self.thread.take().map(JoinHandle::join);
    }
}
