//! Waits for another process's lock. A long wait is announced, and a signal ends it.

use std::cell::Cell;
use std::fs::{File, TryLockError};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use parlatory_common::signals;

/// Another supervisor's transaction holds at most a few frames.
const DATABASE_TIMEOUT: Duration = Duration::from_secs(120);
/// A wait shorter than this continues even after a signal, so that the run can still be recorded.
const NORMAL_WAIT: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

static ANNOUNCER: OnceLock<fn(&str)> = OnceLock::new();
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// Sets where the first long wait is announced.
pub fn announce_with(announce: fn(&str)) {
    _ = ANNOUNCER.set(announce);
}

/// Like `File::lock`, but a signal that we catch ends the wait.
pub fn lock(file: File) -> io::Result<File> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if pause(began) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("interrupted while waiting for the lock"));
            }
            taken => return taken.map(|()| file).map_err(Into::into),
        }
    }
}

/// SQLite's busy handler.
pub fn for_database(tries: i32) -> bool {
    thread_local!(static BEGAN: Cell<Instant> = Cell::new(Instant::now()));
    if tries == 0 {
        BEGAN.set(Instant::now());
    }
    BEGAN.get().elapsed() < DATABASE_TIMEOUT && pause(BEGAN.get())
}

/// Whether to try again.
fn pause(began: Instant) -> bool {
    static ANNOUNCED: Once = Once::new();
    let waited = began.elapsed();
    if waited > NORMAL_WAIT {
        HAS_GIVEN_UP.fetch_or(signals::received().is_some(), Ordering::Relaxed);
        let message = "Another process has the store locked. Waiting for it; Ctrl-C gives up.";
        ANNOUNCED.call_once(|| ANNOUNCER.get().into_iter().for_each(|announce| announce(message)));
    }
    thread::sleep((waited / 4).clamp(Duration::from_micros(200), LONGEST_SLEEP));
    !HAS_GIVEN_UP.load(Ordering::Relaxed)
}
