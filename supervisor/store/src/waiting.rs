//! Waits for another process's lock, aloud, and no longer than the user wants.

use std::cell::Cell;
use std::fs::{File, TryLockError};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};
use std::time::{Duration, Instant};
use std::{io, thread};

use parlatory_common::signals;

/// Another supervisor's transaction holds at most a few frames.
const DATABASE_PATIENCE: Duration = Duration::from_secs(120);
/// An ordinary wait is shorter. So even after a signal it is seen through, to record the run.
const ORDINARY: Duration = Duration::from_secs(1);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);

static TELL: OnceLock<fn(&str)> = OnceLock::new();
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

/// Sets where the first long wait is announced.
pub fn announce_with(tell: fn(&str)) {
    _ = TELL.set(tell);
}

/// `File::lock`, which a signal with a handler would not end.
pub fn lock(file: File) -> io::Result<File> {
    let began = Instant::now();
    loop {
        match file.try_lock() {
            Err(TryLockError::WouldBlock) if pause(began) => {}
            Err(TryLockError::WouldBlock) => {
                return Err(io::Error::other("a signal ended the wait for it"));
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
    BEGAN.get().elapsed() < DATABASE_PATIENCE && pause(BEGAN.get())
}

/// Whether to try again.
fn pause(began: Instant) -> bool {
    static TOLD: Once = Once::new();
    let waited = began.elapsed();
    if waited > ORDINARY {
        HAS_GIVEN_UP.fetch_or(signals::received().is_some(), Ordering::Relaxed);
        let message = "Another process has the store locked. Waiting for it; Ctrl-C gives up.";
        TOLD.call_once(|| TELL.get().into_iter().for_each(|tell| tell(message)));
    }
    thread::sleep((waited / 4).clamp(Duration::from_micros(200), LONGEST_SLEEP));
    !HAS_GIVEN_UP.load(Ordering::Relaxed)
}
