//! The jails' meters, as the broker reads them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parlatory_broker::{Clock, Reading};
use parlatory_jail::{Meter, Times, cores, time_queued, time_stopped};

/// The candidate's time, over all the episodes of a run.
#[derive(Default)]
pub struct CandidateClock(RefCell<Episodes>);

#[derive(Default)]
struct Episodes {
    ended: Times,
    live: Option<Arc<Meter>>,
}

impl CandidateClock {
    /// Goes on with the `next` episode, if any. Changing over took the host `overhead`.
    pub fn switch(&self, next: Option<Arc<Meter>>, overhead: Duration) {
        let mut ended = self.times(false);
        ended.waited += overhead;
        self.0.replace(Episodes { ended, live: next });
    }

    fn times(&self, exact: bool) -> Times {
        let Episodes { ended, live } = &*self.0.borrow();
        let live = live.as_ref().map(|it| it.times(exact)).unwrap_or_default();
        Times {
            cpu: ended.cpu + live.cpu,
            waited: ended.waited + live.waited,
            contended: ended.contended + live.contended,
        }
    }
}

impl Clock for CandidateClock {
    fn read(&self, exact: bool) -> Reading {
        let Times { cpu, waited, contended } = self.times(exact);
        Reading { cpu, waited, contended, stopped: time_stopped() }
    }
}

/// A run's wall clock. The evaluator, the broker and the candidate take turns, so their waits add up.
pub struct RunClock {
    evaluator: Arc<Meter>,
    candidate: Rc<CandidateClock>,
    began: Instant,
    /// The broker's totals by then.
    queued: Duration,
    stopped: Duration,
}

impl RunClock {
    /// Make it, and read it, on the broker's thread.
    pub fn new(evaluator: Arc<Meter>, candidate: Rc<CandidateClock>) -> Self {
        Self {
            evaluator,
            candidate,
            stopped: time_stopped(),
            queued: time_queued(),
            began: Instant::now(),
        }
    }
}

impl Clock for RunClock {
    fn read(&self, exact: bool) -> Reading {
        let (evaluator, candidate) = (self.evaluator.times(exact), self.candidate.read(exact));
        let cpu = evaluator.cpu + candidate.cpu;
        let waited =
            evaluator.waited + candidate.waited + time_queued().saturating_sub(self.queued);
        // Where they wait at once, or for each other, the run still had the time that its work needs.
        let needed = cpu.div_f64(cores()) + (candidate.stopped - self.stopped);
        Reading {
            cpu,
            waited: waited.min(self.began.elapsed().saturating_sub(needed)),
            contended: evaluator.contended + candidate.contended,
            stopped: candidate.stopped,
        }
    }
}

/// Times work that is the host's. A stop is counted elsewhere.
pub struct Overhead(Instant, Duration);

impl Overhead {
    pub fn begin() -> Self {
        let stopped = time_stopped();
        Self(Instant::now(), stopped)
    }

    pub fn end(self) -> Duration {
        self.0.elapsed().saturating_sub(time_stopped() - self.1)
    }
}
