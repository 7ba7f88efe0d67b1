//! How the builder and init wait: on descriptors alone, with no signal handler.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use rustix::event::{PollFd, PollFlags, poll};

use crate::error::{Layer, Result, Step};

/// A descriptor that becomes readable when a child ends.
pub fn child_signals() -> Result<SignalFd> {
    let signals = SigSet::from(Signal::SIGCHLD);
    signals
        .thread_block()
        .and_then(|()| {
            SignalFd::with_flags(&signals, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
        })
        .step(Layer::Process, "watch for children")
}

/// Waits until some of `fds` are readable or closed, and says which.
pub fn readable(fds: &[BorrowedFd<'_>]) -> Result<Vec<bool>> {
    await_any(fds.iter().map(|&fd| (fd, PollFlags::IN)), None)
}

pub fn await_any<'a>(
    events: impl Iterator<Item = (BorrowedFd<'a>, PollFlags)>,
    timeout: Option<Duration>,
) -> Result<Vec<bool>> {
    let mut polled: Vec<_> =
        events.map(|(fd, event)| PollFd::from_borrowed_fd(fd, event)).collect();
    // No handler is installed, so the kernel restarts this by itself after a signal.
    poll(&mut polled, timeout.and_then(|it| it.try_into().ok()).as_ref())
        .step(Layer::Process, "wait for an event")?;
    Ok(polled.iter().map(|fd| !fd.revents().is_empty()).collect())
}
