//! Measures a jail's CPU time, and the time that the host kept it waiting for a core.
//!
//! The kernel counts each thread's time on a run queue. That is blamed on the host only as far as
//! the jail would have got its work done sooner with the cores to itself.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Add;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

use super::{Cgroup, idle, time_stopped};
use crate::message::Socket;
use crate::procfs::{self, HostThreads, INIT, Proc, Schedstat, Stat, WORKER};

/// A sample is reused for at least this long, and for a multiple of what it cost.
const MIN_INTERVAL: Duration = Duration::from_millis(4);
const BACKOFF_FACTOR: u32 = 10;

/// Totals since a jail was released.
#[derive(Clone, Copy, Debug, Default)]
pub struct Times {
    pub cpu: Duration,
    /// The time that the jail lost to the host's other work. A later sample may correct it.
    pub waited: Duration,
    /// The time in which it wanted a core, and at least as many threads outside it did too.
    pub contended: Duration,
}

impl Add for Times {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu: self.cpu + other.cpu,
            waited: self.waited + other.waited,
            contended: self.contended + other.contended,
        }
    }
}

pub struct Meter {
    proc: Arc<Proc>,
    worker_clock: Option<ClockId>,
    /// Unlike samples, it counts processes that live briefly and that nobody waits for.
    cgroup: Weak<Cgroup>,
    /// It tells the last pid that the jail has used.
    init: Socket,
    /// What init had used to set the jail up, in seconds.
    setup_cpu: f64,
    /// How many cores the jail could use on an idle host.
    cores: f64,
    /// The worker's, before any jailed code ran.
    scheduling: Option<Scheduling>,
    totals: Mutex<Totals>,
    /// Apart from the totals, so that reading those never waits for a sample.
    sampler: Mutex<Option<Sampler>>,
}

/// In seconds.
#[derive(Clone, Copy, Default)]
struct Totals {
    worker_cpu: f64,
    other_cpu: f64,
    waited: f64,
    contended: f64,
    has_ended: bool,
}

struct Sampler {
    taken: Instant,
    due: Instant,
    stopped: Duration,
    threads: HashMap<u32, Thread>,
    /// What was seen of the processes beside the worker. It misses those that live briefly.
    sampled_cpu: f64,
    was_host_busy: bool,
    census: Census,
}

/// What is known of the jail's pids, which are given out in order.
#[derive(Default)]
struct Census {
    last_pid: u32,
    /// The threads of the worker that were first seen since the last count.
    new_worker_threads: u32,
    /// The threads of other processes, at the last sample and at the last count.
    others: (u32, u32),
    /// The longest time between two samples since the last count.
    longest_gap: Duration,
}

#[derive(Clone, Copy, Default)]
struct Thread {
    counted: Schedstat,
    /// Its present wait, which the kernel counts only once it is over.
    waiting: f64,
}

#[derive(PartialEq)]
struct Scheduling {
    priority: (i64, i64),
    affinity: String,
}

/// What a jail's threads did between two samples, in seconds.
#[derive(Default)]
struct Interval {
    length: f64,
    ran: f64,
    queued: f64,
    /// The threads that did either.
    active: u32,
}

impl Interval {
    /// How long the jail had work to do, less what that work would take on `cores` of its own.
    /// It is negative where a quota lets a jail run ahead, and then holds it back.
    fn lost(&self, cores: f64) -> f64 {
        let wanted = self.ran + self.queued;
        let width = (wanted / self.length).clamp(1.0, self.active.max(1).into());
        wanted / width - self.ran / width.min(cores)
    }
}

impl Meter {
    /// `worker` is its pid on the host.
    pub(crate) fn new(
        proc: Arc<Proc>,
        worker: u32,
        cgroup: Weak<Cgroup>,
        init: Socket,
        cores: f64,
    ) -> Self {
        let path = WORKER.to_string();
        let stat = proc.read(&format!("{path}/stat"));
        let stat = stat.and_then(|it| Stat::parse(&it));
        let setup = proc.read(&format!("{INIT}/schedstat")).and_then(|it| Schedstat::parse(&it));
        Self {
            worker_clock: clock_getcpuclockid(Pid::from_raw(worker as i32)).ok(),
            cgroup,
            init,
            setup_cpu: setup.unwrap_or_default().ran,
            cores,
            scheduling: stat.and_then(|stat| scheduling(&proc, &path, &stat)),
            proc,
            totals: Mutex::default(),
            sampler: Mutex::default(),
        }
    }

    /// Call it just before the worker is released.
    pub(crate) fn start(&self) {
        let text = self.proc.read(&format!("{WORKER}/schedstat"));
        let worker = Thread {
            counted: text.and_then(|it| Schedstat::parse(&it)).unwrap_or_default(),
            waiting: 0.0,
        };
        *lock(&self.sampler) = Some(Sampler {
            stopped: time_stopped(),
            taken: Instant::now(),
            due: Instant::now() + MIN_INTERVAL,
            threads: [(WORKER, worker)].into(),
            sampled_cpu: 0.0,
            was_host_busy: false,
            census: Census { last_pid: WORKER, ..Census::default() },
        });
    }

    /// Takes the ended jail's CPU time as its cgroup `counted` it, and as it was `reaped`. Gives the
    /// whole.
    pub(crate) fn stop(&self, counted: Option<Duration>, reaped: Duration) -> Duration {
        let whole = counted.map_or(reaped.as_secs_f64() - self.setup_cpu, |it| it.as_secs_f64());
        let totals = &mut *lock(&self.totals);
        totals.other_cpu = totals.other_cpu.max(whole - totals.worker_cpu);
        totals.has_ended = true;
        Duration::from_secs_f64(totals.worker_cpu + totals.other_cpu)
    }

    /// Unless they must be `exact`, the totals may be a few milliseconds old, and cost next to nothing.
    pub fn times(&self, exact: bool) -> Times {
        let sampler = if exact { Some(lock(&self.sampler)) } else { self.sampler.try_lock().ok() };
        if let Some(mut sampler) = sampler.filter(|_| !lock(&self.totals).has_ended)
            && let Some(sampler) = sampler.as_mut().filter(|it| exact || it.due <= Instant::now())
        {
            self.sample(sampler);
        }
        let worker_cpu = self.worker_clock.and_then(|clock| clock.now().ok());
        let totals = &mut *lock(&self.totals);
        if let Some(cpu) = worker_cpu.filter(|_| !totals.has_ended) {
            totals.worker_cpu = totals.worker_cpu.max(Duration::from(cpu).as_secs_f64());
        }
        let duration = |seconds: f64| Duration::from_secs_f64(seconds.max(0.0));
        Times {
            cpu: duration(totals.worker_cpu + totals.other_cpu),
            waited: duration(totals.waited),
            contended: duration(totals.contended),
        }
    }

    /// `None` unless every thread is asleep. If two marks are equal, nothing ran between them.
    pub fn idle_mark(&self) -> Option<String> {
        idle::mark(&self.proc)
    }

    /// For copying to and from the worker while it is idle. `None` if the host or the worker forbids it.
    pub fn worker_memory(&self) -> Option<File> {
        self.proc.open_for_update(&format!("{WORKER}/mem"))
    }

    /// A bound on the CPU time that the totals have missed since this was last asked. Call it
    /// after an exact reading.
    ///
    /// Without a cgroup, nothing counts what a process did after its last sample if its parent
    /// ignores SIGCHLD. So each that has ended may have worked for as long as went unsampled.
    pub fn unseen_cpu(&self) -> Duration {
        if self.cgroup.upgrade().is_some_and(|it| it.counts_cpu_time()) {
            return Duration::ZERO;
        }
        // An init that has exited has left its answer behind.
        _ = self.init.send((), &[]);
        let answer = self.init.receive::<Option<u32>>("init").ok().flatten();
        let has_ended = lock(&self.totals).has_ended;
        let (Some(last_pid), Some(Sampler { census, .. })) =
            (answer.and_then(|it| it.body), &mut *lock(&self.sampler))
        else {
            return Duration::ZERO;
        };
        let alive = if has_ended { 0 } else { census.others.0 };
        // Pids that have wrapped round give a vast number.
        let started = last_pid.wrapping_sub(census.last_pid);
        let ended = started.saturating_add(census.others.1);
        let ended = ended.saturating_sub(census.new_worker_threads + alive);
        let unseen = census.longest_gap.saturating_mul(ended);
        *census = Census { last_pid, others: (alive, alive), ..Census::default() };
        unseen
    }

    /// What the cgroup has counted beyond the worker's own time. It is read first, so a running
    /// worker can only make it less.
    fn counted_beside_worker(&self) -> Option<f64> {
        let counted = self.cgroup.upgrade()?.cpu_time()?;
        Some(counted.saturating_sub(self.worker_clock?.now().ok()?.into()).as_secs_f64())
    }

    fn sample(&self, last: &mut Sampler) {
        let stopped = time_stopped();
        let now = Instant::now();
        let began = thread_cpu_time();
        let length = (now - last.taken).saturating_sub(stopped - last.stopped);
        let mut interval =
            Interval { length: length.as_secs_f64().max(1e-6), ..Interval::default() };
        let mut threads = HashMap::new();
        let mut runnable = 0;
        last.census.longest_gap = last.census.longest_gap.max(length);
        last.census.others.0 = 0;
        let mut is_self_inflicted = false;
        // That of the live processes beside the worker, and of all that were waited for.
        let mut known_cpu = 0.0;
        for pid in self.proc.numbered(".") {
            let mut reaped_cpu = 0.0;
            for tid in self.proc.numbered(&format!("{pid}/task")) {
                let path = format!("{pid}/task/{tid}");
                let read = |file| self.proc.read(&format!("{path}/{file}"));
                let Some(stat) = read("stat").and_then(|it| Stat::parse(&it)) else {
                    continue;
                };
                reaped_cpu = stat.reaped_cpu;
                if pid == INIT {
                    continue;
                }
                let Some(counted) = read("schedstat").and_then(|it| Schedstat::parse(&it)) else {
                    continue;
                };
                let before = last.threads.get(&tid).copied();
                let before = before.filter(|it| it.counted.ran <= counted.ran).unwrap_or_default();
                let ran = counted.ran - before.counted.ran;
                let ended_waits = counted.queued - before.counted.queued;
                // At most, it has waited for all the time that is not accounted for.
                let waiting = match stat.state {
                    // Nothing says when a new thread began to.
                    'R' if last.threads.contains_key(&tid) => {
                        (before.waiting + interval.length - ran - ended_waits).max(0.0)
                    }
                    _ => 0.0,
                };
                // A thread that has run since cannot have been waiting for longer than this interval.
                let waiting = if ran > 0.0 { waiting.min(interval.length) } else { waiting };
                let queued = ended_waits + waiting - before.waiting;
                if ran > 0.0 || queued != 0.0 {
                    interval.ran += ran;
                    interval.queued += queued;
                    interval.active += 1;
                    is_self_inflicted = is_self_inflicted
                        || scheduling(&self.proc, &path, &stat)
                            .is_some_and(|it| Some(it) != self.scheduling);
                }
                if pid != WORKER {
                    last.sampled_cpu += ran;
                    known_cpu += counted.ran;
                    last.census.others.0 += 1;
                } else if !last.threads.contains_key(&tid) {
                    last.census.new_worker_threads += 1;
                }
                runnable += u64::from(stat.state == 'R');
                threads.insert(tid, Thread { counted, waiting });
            }
            known_cpu += reaped_cpu;
        }

        // This thread is among the host's runnable ones.
        let outside = HostThreads::count().map_or(0, |it| it.runnable).saturating_sub(runnable + 1);
        // A thread may also wait for its siblings' brief children, which no sample sees.
        let is_caused_by_host = threads.len() == 1 || outside > 0 || last.was_host_busy;
        let known_cpu = self.counted_beside_worker().unwrap_or(0.0).max(known_cpu);
        let totals = &mut *lock(&self.totals);
        totals.other_cpu = totals.other_cpu.max(last.sampled_cpu).max(known_cpu);
        if is_caused_by_host && !is_self_inflicted {
            totals.waited += interval.lost(self.cores);
            if (1..=outside).contains(&runnable) {
                totals.contended += interval.length;
            }
        }
        (last.taken, last.stopped, last.threads) = (now, stopped, threads);
        last.due = now + MIN_INTERVAL.max(BACKOFF_FACTOR * thread_cpu_time().saturating_sub(began));
        last.was_host_busy = outside > 0;
    }
}

fn scheduling(proc: &Proc, thread: &str, stat: &Stat) -> Option<Scheduling> {
    let status = proc.read(&format!("{thread}/status"))?;
    Some(Scheduling {
        priority: stat.priority,
        affinity: procfs::word(&status, "Cpus_allowed:")?.to_owned(),
    })
}

/// The CPU time of the calling thread.
pub(super) fn thread_cpu_time() -> Duration {
    ClockId::CLOCK_THREAD_CPUTIME_ID.now().map_or(Duration::ZERO, Duration::from)
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_wait_that_the_host_caused_is_lost() {
        for (ran, queued, active, cores, lost) in [
            (0.25, 0.75, 1, 2.0, 0.75), // One thread on a busy host.
            (0.1, 0.2, 1, 2.0, 0.2),    // The same, but mostly asleep.
            (0.0, 0.0, 0, 2.0, 0.0),    // Asleep.
            (2.0, 10.0, 12, 2.0, 0.0),  // Twelve threads, with both cores to themselves.
            (1.0, 11.0, 12, 2.0, 0.5),  // The same, with one core.
            (0.5, 0.5, 1, 0.5, 0.0),    // Held back by its quota.
        ] {
            let interval = Interval { length: 1.0, ran, queued, active };
            assert!((interval.lost(cores) - lost).abs() < 1e-9, "{ran} {queued}");
        }
    }
}
