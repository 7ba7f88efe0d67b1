//! The jails' meters, as the broker reads them.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parlatory_broker::{Clock, Reading};
use parlatory_jail::{Meter, Times, cores, time_queued, time_stopped};

/// The time of a series of jails, of which one runs at a time: a run's episodes, or its executions.
pub struct CandidateClock {
    jails: RefCell<Series>,
    /// A GPU works on while every thread sleeps.
    pub has_gpu: bool,
}

#[derive(Default)]
struct Series {
    ended: Times,
    live: Option<Arc<Meter>>,
}

impl CandidateClock {
    pub fn new(has_gpu: bool) -> Rc<Self> {
        Rc::new(Self { jails: RefCell::default(), has_gpu })
    }

    /// Goes on with the `next` jail, if any. Changing over took the host `overhead`.
    pub fn switch(&self, next: Option<Arc<Meter>>, overhead: Duration) {
        let mut ended = self.times(false);
        ended.waited += overhead;
        self.jails.replace(Series { ended, live: next });
    }

    fn times(&self, exact: bool) -> Times {
        let Series { ended, live } = &*self.jails.borrow();
        *ended + live.as_ref().map(|it| it.times(exact)).unwrap_or_default()
    }
}

impl Clock for CandidateClock {
    fn read(&self, exact: bool) -> Reading {
        let Times { cpu, waited, contended } = self.times(exact);
        Reading { cpu, waited, contended, stopped: time_stopped() }
    }

    fn stopped(&self) -> Duration {
        time_stopped()
    }

    fn unseen_cpu(&self) -> Duration {
        self.jails.borrow().live.as_ref().map(|it| it.unseen_cpu()).unwrap_or_default()
    }

    fn idle_mark(&self) -> Option<String> {
        match &self.jails.borrow().live {
            Some(meter) => meter.idle_mark().filter(|_| !self.has_gpu),
            None => Some(String::new()),
        }
    }
}

/// A run's wall clock. The evaluator, the broker and the candidate take turns, so their waits add up.
pub struct RunClock {
    evaluator: Arc<Meter>,
    candidate: [Rc<CandidateClock>; 2],
    began: Instant,
    /// The broker's totals by then.
    queued: Duration,
    stopped: Duration,
}

impl RunClock {
    /// Make it, and read it, on the broker's thread.
    pub fn new(evaluator: Arc<Meter>, candidate: [Rc<CandidateClock>; 2]) -> Self {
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
        let [episodes, executions] = self.candidate.each_ref().map(|it| it.times(exact));
        let Times { cpu, waited, contended } = self.evaluator.times(exact) + episodes + executions;
        let (waited, stopped) =
            (waited + time_queued().saturating_sub(self.queued), time_stopped());
        // Where they wait at once, or for each other, the run still had the time that its work needs.
        let needed = cpu.div_f64(cores()) + (stopped - self.stopped);
        let waited = waited.min(self.began.elapsed().saturating_sub(needed));
        Reading { cpu, waited, contended, stopped }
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
