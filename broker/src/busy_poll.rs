//! Polls for a moment, instead of sleeping, when the broker begins to wait.
//!
//! Waking an idle core takes longer than a quick candidate takes to answer. A relay that sleeps pays
//! for that twice a call.

use std::convert::Infallible;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_micros(150);
/// After polling without result it does not poll for this many times as long. That bounds the CPU
/// time that it wastes on slow calls and on a busy host.
const BACKOFF_FACTOR: u32 = 5;

pub(crate) struct BusyPoll {
    paused_until: Instant,
}

impl BusyPoll {
    pub fn new() -> Self {
        Self { paused_until: Instant::now() }
    }

    /// Makes the runtime poll, and not sleep, while this is raced against what is awaited.
    pub async fn spin(&mut self) -> Infallible {
        let began = Instant::now();
        while began >= self.paused_until {
            // The process that must answer may be waiting for this very core.
            std::thread::yield_now();
            match began.elapsed() {
                spent if spent < WINDOW => tokio::task::yield_now().await,
                spent => self.paused_until = began + spent * (1 + BACKOFF_FACTOR),
            }
        }
        std::future::pending().await
    }
}
