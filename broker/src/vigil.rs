//! Keeps the broker awake for a moment when it begins to wait.
//!
//! Waking an idle core takes longer than a quick candidate takes to answer. A relay that sleeps pays
//! for that twice a call.

use std::convert::Infallible;
use std::time::{Duration, Instant};

const WINDOW: Duration = Duration::from_micros(150);
/// After watching in vain it does not watch for this many times as long. That bounds what slow
/// calls and a busy host can lose by it.
const REST: u32 = 5;

pub(crate) struct Vigil {
    rests_until: Instant,
}

impl Vigil {
    pub fn new() -> Self {
        Self {
            rests_until: Instant::now(),
        }
    }

    /// Makes the runtime poll, and not sleep, while this is raced against what is awaited.
    pub async fn keep(&mut self) -> Infallible {
        let began = Instant::now();
        while began >= self.rests_until {
            // The process that must answer may be waiting for this very core.
            std::thread::yield_now();
            match began.elapsed() {
                spent if spent < WINDOW => tokio::task::yield_now().await,
                spent => self.rests_until = began + spent * (1 + REST),
            }
        }
        std::future::pending().await
    }
}
