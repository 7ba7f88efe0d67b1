//! The signals that ask a supervisor to stop.

use std::future::Future;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::{flag, low_level};

static SIGNAL: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);

/// Whether a signal has asked this process to stop.
pub fn has_come() -> bool {
    SIGNAL.load(Ordering::SeqCst) != 0
}

/// Makes a write past `ulimit -f` an error that can be reported, and not a silent death. The flag
/// is set once there has been one.
pub fn survive_file_size_limit() -> Arc<AtomicBool> {
    let is_reached = Arc::default();
    _ = flag::register(SIGXFSZ, Arc::clone(&is_reached));
    is_reached
}

pub struct Interrupt {
    armed: AtomicBool,
    /// Never read, so that once a signal has come, every later wait ends at once.
    wake: UnixStream,
    waker: UnixStream,
}

impl Interrupt {
    pub fn new() -> io::Result<Self> {
        let (wake, waker) = UnixStream::pair()?;
        wake.set_nonblocking(true)?;
        Ok(Self {
            armed: AtomicBool::new(false),
            wake,
            waker,
        })
    }

    /// Takes the signals over. Until there is a run to record, their default action is quicker.
    pub fn arm(&self) -> io::Result<()> {
        if self.armed.swap(true, Ordering::SeqCst) {
            return Ok(());
        }
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            // `nohup` asks for a run that outlives its terminal.
            if signal != SIGHUP || !parlatory_jail::signal_is_ignored(signal) {
                flag::register_usize(signal, Arc::clone(&SIGNAL), signal as usize)?;
                low_level::pipe::register(signal, self.waker.try_clone()?)?;
            }
        }
        Ok(())
    }

    /// The name of the signal that came, if one has.
    pub fn signal(&self) -> Option<&'static str> {
        low_level::signal_name(SIGNAL.load(Ordering::SeqCst) as i32)
    }

    pub fn raised(&self) -> io::Result<impl Future<Output = ()> + use<>> {
        let wake = tokio::net::UnixStream::from_std(self.wake.try_clone()?)?;
        Ok(async move { _ = wake.readable().await })
    }
}
