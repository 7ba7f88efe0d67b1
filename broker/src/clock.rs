//! Time limits that leave out the time in which the host kept a program from running.

use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

/// However little time a program gets, a wait ends after this many times its limit, or after
/// `MIN_DEADLINE` if that is longer.
const DEADLINE_FACTOR: u32 = 20;
const MIN_DEADLINE: Duration = Duration::from_secs(5);
const MIN_SLEEP: Duration = Duration::from_millis(5);
/// How often, and for how long, a program is left to fall asleep after its reply.
const SETTLE_PAUSES: (u32, Duration) = (3, Duration::from_micros(30));
/// More than it takes to wake a worker with a question, and to get its answer.
const ROUND_TRIP: Duration = Duration::from_millis(1);
/// The kernel's count for a running thread is behind by a tick, which is at most this long.
const TICK: Duration = Duration::from_millis(10);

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

    /// The `stopped` of a reading, for less than a whole one costs.
    fn stopped(&self) -> Duration {
        self.read(false).stopped
    }

    /// A bound on the CPU time that exact readings have missed since this was last asked.
    fn unseen_cpu(&self) -> Duration {
        Duration::ZERO
    }

    /// `None` unless the program is asleep. If two marks are equal, it did no work between them.
    fn idle_mark(&self) -> Option<String> {
        None
    }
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
    /// Known only once a whole process has ended.
    pub peak_memory_bytes: Option<u64>,
}

/// The host was too busy to give a program its time limit.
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
    /// Its reading at its start.
    carried: Cost,
    /// The time that reading the clock and taking marks has taken. A program may have run then, so
    /// it is left out only as far as the program's CPU time allows.
    overhead: Duration,
    /// Whether it started at the program's start or at an exact lap, and so since `unseen_cpu`.
    is_exact: bool,
}

impl Stopwatch {
    pub fn start(clock: Rc<dyn Clock>) -> Self {
        let (base, began) = (clock.read(false), Instant::now());
        Self {
            clock,
            began,
            base,
            carried: Cost::default(),
            overhead: Duration::ZERO,
            is_exact: true,
        }
    }

    /// Returns its reading, and restarts from zero.
    pub fn lap(&mut self) -> Cost {
        let now = Instant::now();
        let reading = self.clock.read(false);
        let cost = self.cost(now, reading);
        self.restart(now, reading);
        cost
    }

    /// The same, for a time that an evaluator may score. No program can make it less than its work.
    pub fn exact_lap(&mut self) -> Cost {
        let stop = Instant::now();
        let is_asleep = self.await_sleep().is_some();
        self.exact_lap_at(stop, if is_asleep { Duration::ZERO } else { TICK })
    }

    /// The same, for a program that `end` stops for good. Only the work that it does until then counts.
    pub fn exact_lap_after<T>(&mut self, end: impl FnOnce() -> T) -> (T, Cost) {
        let stop = Instant::now();
        // Its waits can be seen only while it exists.
        self.clock.read(true);
        (end(), self.exact_lap_at(stop, Duration::ZERO))
    }

    /// `lag` bounds the CPU time that the kernel has yet to count.
    fn exact_lap_at(&mut self, stop: Instant, lag: Duration) -> Cost {
        let reading = self.clock.read(true);
        let unseen = self.clock.unseen_cpu() * u32::from(self.is_exact);
        let now = Instant::now();
        let mut cost = self.cost(stop, reading);
        let passed = self.carried.wall + self.passed(now, reading);
        cost.wall = cost.wall.saturating_sub(self.overhead);
        cost.cpu = cost.cpu.max(passed.min(cost.cpu + lag + unseen));
        // Whatever is excused, a program had the time in which it computed.
        cost.wall = cost.wall.max(cost.cpu.min(passed));
        self.restart(stop, reading);
        (self.overhead, self.is_exact) = (now - stop, true);
        cost
    }

    fn restart(&mut self, now: Instant, reading: Reading) {
        (self.began, self.base) = (now, reading);
        (self.carried, self.overhead, self.is_exact) = Default::default();
    }

    /// Restarts from the work that was done since the last lap, which counts towards the next.
    pub fn carry_work(&mut self, exact: bool) -> Cost {
        let lap =
            if exact { self.exact_lap_at(Instant::now(), Duration::ZERO) } else { self.lap() };
        self.carried = Cost { wall: lap.wall.min(lap.cpu), ..lap };
        self.carried
    }

    /// The same, after a question of our own. The program has also had any time that it kept us waiting.
    pub(crate) fn carry_exchange(&mut self) -> Cost {
        let lap = self.exact_lap_at(Instant::now(), Duration::ZERO);
        let wall = lap.wall.min(lap.cpu).max(lap.wall.saturating_sub(ROUND_TRIP));
        self.carried = Cost { wall, ..lap };
        self.carried
    }

    /// Copies a request to where the program can read it. If it slept throughout, the time starts
    /// afterwards. `copy` is told whether it is asleep at first.
    pub(crate) fn copy_in<T>(&mut self, copy: impl FnOnce(bool) -> T) -> T {
        let (before, settling) = timed(|| self.await_sleep());
        let (copied, taken) = self.timed_unless_stopped(|| copy(before.is_some()));
        let (after, checking) = timed(|| self.clock.idle_mark());
        self.overhead += settling;
        if before.is_some() && before == after {
            self.began += taken;
            self.overhead += checking;
        }
        copied
    }

    /// Copies a reply out of the program's reach. If it slept throughout, the time stops when the
    /// reply's line `arrived`.
    pub(crate) fn copy_out<T>(&mut self, arrived: Instant, copy: impl FnOnce() -> T) -> T {
        let before = self.await_sleep();
        let settling = arrived.elapsed();
        let (copied, taken) = self.timed_unless_stopped(copy);
        let (after, checking) = timed(|| self.clock.idle_mark());
        self.overhead += checking;
        if before.is_some() && before == after {
            self.began += taken;
            self.overhead += settling;
        }
        copied
    }

    /// Leaves out a stop, which every lap leaves out by itself.
    fn timed_unless_stopped<T>(&self, work: impl FnOnce() -> T) -> (T, Duration) {
        let before = self.clock.stopped();
        let (done, taken) = timed(work);
        (done, taken.saturating_sub(self.clock.stopped() - before))
    }

    fn await_sleep(&self) -> Option<String> {
        for _ in 0..SETTLE_PAUSES.0 {
            if let Some(mark) = self.clock.idle_mark() {
                return Some(mark);
            }
            // It may need this very core to get there, which a yield does not always give it.
            std::thread::sleep(SETTLE_PAUSES.1);
        }
        self.clock.idle_mark()
    }

    fn passed(&self, now: Instant, reading: Reading) -> Duration {
        (now - self.began).saturating_sub(reading.stopped.saturating_sub(self.base.stopped))
    }

    fn cost(&self, now: Instant, reading: Reading) -> Cost {
        let waited = reading.waited.saturating_sub(self.base.waited);
        Cost {
            cpu: self.carried.cpu + reading.cpu.saturating_sub(self.base.cpu),
            wall: self.carried.wall + self.passed(now, reading).saturating_sub(waited),
            peak_memory_bytes: None,
        }
    }

    /// Resolves once it reads `limit`. If that takes too long, the host is blamed only on evidence.
    pub async fn reach(&self, limit: Duration) -> Result<(), Starved> {
        let deadline = limit.saturating_mul(DEADLINE_FACTOR).max(MIN_DEADLINE);
        let mut left = limit.saturating_sub(self.carried.wall);
        loop {
            sleep(left).await;
            // The time first: a stop between the two then counts in the program's favour.
            let now = Instant::now();
            let reading = self.clock.read(true);
            let passed = self.passed(now, reading);
            let had = self.cost(now, reading).wall;
            let contended = reading.contended.saturating_sub(self.base.contended);
            if had < limit && passed < deadline {
                left = (limit - had).max(MIN_SLEEP);
            } else if had < limit && contended > passed / 2 {
                return Err(Starved { passed, had, limit });
            } else {
                return Ok(());
            }
        }
    }
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let began = Instant::now();
    (work(), began.elapsed())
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

    /// A program that sleeps, and how long the supervisor has been stopped.
    struct Asleep(std::cell::Cell<Duration>);

    impl Clock for Asleep {
        fn read(&self, _: bool) -> Reading {
            Reading { stopped: self.0.get(), ..Reading::default() }
        }

        fn idle_mark(&self) -> Option<String> {
            Some(String::new())
        }
    }

    #[tokio::test]
    async fn a_stop_during_a_copy_is_left_out_once() {
        let (clock, pause) = (Rc::new(Asleep(Default::default())), Duration::from_millis(20));
        let mut watch = Stopwatch::start(clock.clone());
        watch.copy_in(|_| {
            std::thread::sleep(pause);
            clock.0.set(pause);
        });
        std::thread::sleep(pause);
        assert!(watch.lap().wall >= pause);
    }

    #[tokio::test(start_paused = true)]
    async fn a_sleep_counts_during_our_own_question_and_not_between_calls() {
        let mut watch = Stopwatch::start(Rc::new(WallClock));
        sleep(Duration::from_secs(5)).await;
        assert_eq!(watch.carry_work(true).wall, Duration::ZERO);
        sleep(Duration::from_secs(1)).await;
        assert_eq!(watch.carry_exchange().wall, Duration::from_secs(1) - ROUND_TRIP);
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
            assert_eq!((began.elapsed().as_secs(), reached.is_err()), (seconds, is_starved));
        }
    }
}
