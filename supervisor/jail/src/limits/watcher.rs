//! A thread that ends a jail which has passed its memory limit.
//!
//! A cgroup enforces the limit itself, but may kill only a child and leave its parent waiting.
//! Without a cgroup this is the only bound there is.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::fs::{Dir, Mode, OFlags};

use super::Cgroup;
use crate::error::{Layer, Result, Step};
use crate::procfs::field;

const CGROUP_INTERVAL: Duration = Duration::from_millis(50);
const PROCESS_INTERVAL: Duration = Duration::from_millis(10);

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

    /// Watches the processes listed in the jail's own `proc`, and its scratch files.
    pub fn of_processes(
        proc: OwnedFd,
        scratch: Vec<Arc<OwnedFd>>,
        limit: u64,
        end: impl FnOnce() + Send + 'static,
    ) -> Result<Self> {
        let sample = move || {
            let used = |size: rustix::fs::StatVfs| (size.f_blocks - size.f_bfree) * size.f_frsize;
            let files: u64 = scratch
                .iter()
                .filter_map(|fd| rustix::fs::fstatvfs(fd).ok())
                .map(used)
                .sum();
            // A mapped scratch file shows in both, so shared memory counts as the larger of the two.
            let total = |(private, shared): (u64, u64)| private + shared.max(files);
            let mut bytes = total(sum(&proc, "status", "RssAnon:", "RssShmem:"));
            if bytes > limit {
                // That counted a page once for each fork that shares it. This is exact, and slow.
                bytes = total(sum(&proc, "smaps_rollup", "Pss_Anon:", "Pss_Shmem:"));
            }
            Sample {
                bytes,
                over_limit: bytes > limit,
            }
        };
        Self::start(PROCESS_INTERVAL, sample, end)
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

/// The private and shared bytes that `file` reports, over every process but init.
fn sum(proc: &OwnedFd, file: &str, private: &str, shared: &str) -> (u64, u64) {
    let sizes = |directory: &str| {
        let path = format!("{directory}/{file}");
        let fd =
            rustix::fs::openat(proc, path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?;
        // A process chooses its own name, which need not be UTF-8.
        let mut bytes = Vec::new();
        File::from(fd).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        Some((field(&text, private)? << 10, field(&text, shared)? << 10))
    };
    // A process whose first thread has exited reports its memory only under the others.
    let through_threads = |pid: u32| {
        let threads = format!("{pid}/task");
        numbered(proc, &threads).find_map(|thread| sizes(&format!("{threads}/{thread}")))
    };
    numbered(proc, ".")
        .filter(|&pid| pid != 1)
        .filter_map(|pid| sizes(&pid.to_string()).or_else(|| through_threads(pid)))
        .fold((0, 0), |total, sizes| {
            (total.0 + sizes.0, total.1 + sizes.1)
        })
}

fn numbered(proc: &OwnedFd, directory: &str) -> impl Iterator<Item = u32> + use<> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let entries = rustix::fs::openat(proc, directory, flags, Mode::empty()).and_then(Dir::new);
    entries
        .into_iter()
        .flatten()
        .map_while(|entry| entry.ok())
        .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
}
