//! How long this process has been stopped, as by Ctrl-Z or a scheduler's suspension.
//!
//! No signal reports a frozen cgroup, or when a stop began. So a thread wakes at short intervals,
//! and counts as a stop whatever part of a long delay it did not spend waiting for a core.

use std::sync::LazyLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::procfs::Schedstat;

const INTERVAL: Duration = Duration::from_millis(20);
const MIN_STOP: Duration = Duration::from_millis(60);
/// How often a builder checks whether its supervisor is stopped, and so how late its jails resume.
pub(crate) const STOP_CHECK_INTERVAL: Duration = Duration::from_millis(25);

/// In nanoseconds: when the thread last woke, and all the stops up to then.
static WOKE: AtomicU64 = AtomicU64::new(0);
static STOPPED: AtomicU64 = AtomicU64::new(0);
static IS_RUNNING: AtomicBool = AtomicBool::new(false);
static START: LazyLock<Instant> = LazyLock::new(|| {
    let start = Instant::now();
    let thread = thread::Builder::new().name("heartbeat".into());
    IS_RUNNING.store(thread.spawn(move || detect_stops(start)).is_ok(), SeqCst);
    start
});

/// The total since the first call.
pub fn time_stopped() -> Duration {
    let now = START.elapsed();
    // Just after a stop, the thread has yet to account for it.
    while IS_RUNNING.load(SeqCst) && now > Duration::from_nanos(WOKE.load(SeqCst)) + MIN_STOP {
        thread::sleep(Duration::from_millis(1));
    }
    Duration::from_nanos(STOPPED.load(SeqCst))
}

/// How long the calling thread has waited for a core.
pub fn time_queued() -> Duration {
    let text = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    Duration::from_secs_f64(Schedstat::parse(&text).map_or(0.0, |it| it.queued))
}

fn detect_stops(start: Instant) {
    let mut woke = start.elapsed();
    let mut queued = time_queued();
    loop {
        thread::sleep(INTERVAL);
        // In this order, so that no wait for a core is in the delay and not in the reading.
        let now = start.elapsed();
        let now_queued = time_queued();
        let delay = (now - woke).saturating_sub(now_queued.saturating_sub(queued));
        if delay > MIN_STOP {
            STOPPED.fetch_add((delay + STOP_CHECK_INTERVAL).as_nanos() as u64, SeqCst);
        }
        // A wait after the clock was read belongs to the next delay too.
        let carried = start.elapsed() - now;
        (woke, queued) = (now, now_queued.saturating_sub(carried));
        WOKE.store(now.as_nanos() as u64, SeqCst);
    }
}
