//! Time limits that count the time that a program had, and not the time that passed.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// A wait is given up after this many times its limit, and after no less than `LEAST_PATIENCE`.
const PATIENCE: u32 = 20;
const LEAST_PATIENCE: Duration = Duration::from_secs(5);
const SHORTEST_SLEEP: Duration = Duration::from_millis(5);

/// Totals, of which only differences mean anything.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    pub cpu: Duration,
    /// The time lost to the host's other work.
    pub waited: Duration,
    /// The time for which such work was seen from outside the jail.
    pub contended: Duration,
    /// The time for which the supervisor was stopped.
    pub stopped: Duration,
}

pub trait Clock {
    /// Read twice a call, so it must be cheap unless it is to be `exact`.
    fn read(&self, exact: bool) -> Reading;
}

/// Counts all the time that passes.
pub struct WallClock;

impl Clock for WallClock {
    fn read(&self, _: bool) -> Reading {
        Reading::default()
    }
}

/// What a call took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub cpu: Duration,
    /// The time that counts against its limit.
    pub wall: Duration,
}

/// The host had too little time to give for a limit to be reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "the host is too busy: in {:.1} s it gave only {:.2} s of a time limit of {} s; run again with \
     --resume when it is quieter, or with fewer --jobs",
    passed.as_secs_f64(), had.as_secs_f64(), limit.as_secs_f64()
)]
pub struct Starved {
    passed: Duration,
    had: Duration,
    limit: Duration,
}

#[derive(Clone)]
pub struct Stopwatch {
    clock: Rc<dyn Clock>,
    began: Instant,
    base: Reading,
    /// What it shows at its start.
    carried: Cost,
}

impl Stopwatch {
    pub fn start(clock: Rc<dyn Clock>) -> Self {
        Self {
            base: clock.read(false),
            began: Instant::now(),
            clock,
            carried: Cost::default(),
        }
    }

    /// Gives what it shows, and starts again from nothing.
    pub(crate) fn lap(&mut self) -> Cost {
        let (now, reading) = (Instant::now(), self.clock.read(false));
        let cost = self.cost(now, reading);
        (self.began, self.base, self.carried) = (now, reading, Cost::default());
        cost
    }

    /// Starts again from the work that was done since the last lap, which the next must pay for.
    pub(crate) fn carry_work(&mut self) -> Cost {
        let Cost { cpu, wall } = self.lap();
        self.carried = Cost {
            cpu,
            wall: wall.min(cpu),
        };
        self.carried
    }

    fn passed(&self, now: Instant, reading: Reading) -> Duration {
        (now - self.began).saturating_sub(reading.stopped.saturating_sub(self.base.stopped))
    }

    fn cost(&self, now: Instant, reading: Reading) -> Cost {
        let waited = reading.waited.saturating_sub(self.base.waited);
        Cost {
            cpu: self.carried.cpu + reading.cpu.saturating_sub(self.base.cpu),
            wall: self.carried.wall + self.passed(now, reading).saturating_sub(waited),
        }
    }

    /// Resolves once it shows `limit`. If that takes too long, the host is blamed only on evidence.
    pub async fn reach(&self, limit: Duration) -> Result<(), Starved> {
        let patience = limit.saturating_mul(PATIENCE).max(LEAST_PATIENCE);
        let mut left = limit.saturating_sub(self.carried.wall);
        loop {
            sleep(left).await;
            // The time first: a stop between the two then counts in the program's favour.
            let (now, reading) = (Instant::now(), self.clock.read(true));
            let (passed, had) = (self.passed(now, reading), self.cost(now, reading).wall);
            let contended = reading.contended.saturating_sub(self.base.contended);
            if had < limit && passed < patience {
                left = (limit - had).max(SHORTEST_SLEEP);
            } else if had < limit && contended > passed / 2 {
                return Err(Starved { passed, had, limit });
            } else {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A program that waits for this share of the time, and whether others are seen to run.
    struct Busy(Instant, f64, bool);

    impl Clock for Busy {
        fn read(&self, _: bool) -> Reading {
            let passed = self.0.elapsed();
            Reading {
                waited: passed.mul_f64(self.1),
                contended: passed * u32::from(self.2),
                ..Reading::default()
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_host_is_blamed_only_late_and_on_evidence() {
        for (share, is_seen, seconds, is_starved) in [
            (0.0, false, 1, false),
            (0.9, true, 10, false),
            (0.99, true, 20, true),
            (0.99, false, 20, false),
        ] {
            let began = Instant::now();
            let watch = Stopwatch::start(Rc::new(Busy(began, share, is_seen)));
            let reached = watch.reach(Duration::from_secs(1)).await;
            assert_eq!(
                (began.elapsed().as_secs(), reached.is_err()),
                (seconds, is_starved)
            );
        }
    }
}
