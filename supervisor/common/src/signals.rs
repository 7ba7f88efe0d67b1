//! The signals that ask a supervisor to stop. They are the whole process's.

use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{flag, low_level};

use crate::error::{Result, Step};

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static WAKE: LazyLock<io::Result<UnixStream>> = LazyLock::new(install_handlers);

/// Catches the signals from now on. Until there is a run to record, their default action is quicker.
///
/// The socket becomes readable at the first signal. Nobody reads it, so it then stays readable.
pub fn catch() -> Result<&'static UnixStream> {
    WAKE.as_ref().step("watch for signals")
}

/// The name of the signal that was received, if any.
pub fn received() -> Option<&'static str> {
    low_level::signal_name(RECEIVED.load(Ordering::SeqCst) as i32)
}

/// Makes a write past `ulimit -f` an error that can be reported, and not a silent death. The flag
/// is set once there has been one.
pub fn survive_file_size_limit() -> Arc<AtomicBool> {
    let is_reached = Arc::default();
    _ = flag::register(SIGXFSZ, Arc::clone(&is_reached));
    is_reached
}

fn install_handlers() -> io::Result<UnixStream> {
    let (wake, waker) = UnixStream::pair()?;
    wake.set_nonblocking(true)?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        // `nohup` asks for a run that outlives its terminal.
        if signal != SIGHUP || !parlatory_jail::signal_is_ignored(signal) {
            flag::register_usize(signal, Arc::clone(&RECEIVED), signal as usize)?;
            low_level::pipe::register(signal, waker.try_clone()?)?;
        }
    }
    Ok(wake)
}
