//! A run's two sides, from the gate to their end.

use std::os::unix::net::UnixListener;
use std::rc::Rc;
use std::time::Duration;

use parlatory_broker::{Resets, Rules, Stop, Stopwatch, Summary, Transcript, serve};
use parlatory_jail::{Builder, Ending, Enforced, JailOptions, JailSpec};
use tokio::sync::Notify;

use super::clocks::RunClock;
use super::episodes::Episodes;
use super::gpu::Lease;
use super::jailed::Jailed;
use super::log::Log;
use super::probe::Watched;
use super::replay::StandIn;
use super::workshop::Workshop;
use super::{Job, Runner, plan, warm};
use crate::error::{Error, Result, Step};
use crate::record::{EpisodeUsed, Roles, RunLimits, Start};

/// Both roles, confined and checked, with none of their code started.
pub struct Jails {
    evaluator: Jailed,
    listener: UnixListener,
    _builder: Builder,
    episodes: Episodes,
    candidate: Enforced,
    pub start: Start,
    /// Last, so that the GPUs are given up only when nothing can use them.
    _lease: Lease,
}

/// All that is known once no jail of a run is left.
pub struct Ended {
    pub summary: Summary,
    pub evaluator: Jailed,
    pub ending: Result<Ending>,
    pub episodes: Vec<EpisodeUsed>,
    /// How long the broker stood still, waiting for the store.
    pub store_wait: Duration,
    /// Whether it was stopped because its probe had seen the first call.
    pub entered: bool,
}

impl Jails {
    pub fn build(
        runner: &Runner,
        job: &Job<'_>,
        plans: Roles<JailSpec>,
        logs: &Roles<Log>,
        lease: Lease,
    ) -> Result<Self> {
        let cgroups = runner.host.cgroups()?;
        // Each side sets itself up while we wait for the other.
        let builder = Builder::spawn(plans.evaluator)?;
        let (server, start) = warm::server(runner, job, &plans.candidate)?;
        let particulars = plan::particulars(job.snapshot);
        let workshop = Workshop::open(server, particulars, cgroups.clone(), &logs.candidate)?;
        let mut episodes = Episodes::new(
            workshop,
            match &job.resets {
                _ if runner.cold => 1,
                Resets::Declared(seeds) => seeds.len() as u64,
                Resets::Open { limit } => *limit,
            },
        );
        let listener = builder.ready()?.listener;
        let (plain, cgroups) = (JailOptions::default(), cgroups.as_deref());
        Ok(Self {
            listener: listener.ok_or_else(|| Error::host("listen", "no socket was made"))?,
            evaluator: Jailed::build(&builder, &plain, None, cgroups, &logs.evaluator)?,
            _builder: builder,
            candidate: episodes.prepare()?,
            episodes,
            start,
            _lease: lease,
        })
    }

    pub fn enforced(&self) -> Roles<Option<Enforced>> {
        Roles {
            evaluator: Some(self.evaluator.jail.enforced().clone()),
            candidate: Some(self.candidate.clone()),
        }
    }

    /// Lets the evaluator go, and serves it until the run ends. The wall clock starts here, so
    /// that neither role pays for a slow host. A replay's `stand_in` answers for the candidate.
    ///
    /// An error proves that the evaluator never started, and gives a final attempt back.
    pub fn serve(
        mut self,
        job: &Job<'_>,
        limits: RunLimits,
        transcript: &mut impl Transcript,
        stand_in: Option<&mut StandIn<'_>>,
        runner: &Runner,
    ) -> Result<Ended> {
        let rules = Rules {
            ceiling: limits.max_rpc_calls,
            resets: job.resets.clone(),
            reset_timeout: limits.reset_timeout_seconds.map(Duration::from_secs_f64),
            call_timeout: limits.call_timeout_seconds.map(Duration::from_secs_f64),
            longest_call: runner.longest_call(),
            on_fault: limits.on_fault,
        };
        let step = "start the broker";
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().step(step)?;
        let _inside = runtime.enter();
        self.listener.set_nonblocking(true).step(step)?;
        let listener = tokio::net::UnixListener::from_std(self.listener).step(step)?;
        let interrupted = runner.interrupt.raised().step(step)?;

        self.evaluator.jail.release()?;
        let clock = RunClock::new(self.evaluator.jail.meter(), Rc::clone(&self.episodes.clock));
        let watch = Stopwatch::start(Rc::new(clock));
        let wall_clock = Duration::from_secs_f64(limits.wall_clock_seconds);
        let (mut watched, mut entered, entry) = (Ok(()), false, Notify::new());
        let stop = async {
            tokio::select! {
                biased;
                () = interrupted => Stop::Interrupted,
                () = entry.notified() => {
                    entered = true;
                    Stop::Interrupted
                }
                // Before the exit, which after a stall may be only the evaluator giving up.
                reached = watch.reach(wall_clock) => reached.map_or_else(Stop::Starved, |()| Stop::WallClock),
                ended = self.evaluator.ended() => {
                    watched = ended;
                    Stop::EvaluatorExited
                }
            }
        };
        let (episodes, spill) = (&mut self.episodes, runner.temporary_directory());
        let transcript = &mut Watched {
            transcript,
            probe: runner.probe.as_ref(),
            entered: &entry,
        };
        let summary = match stand_in {
            None => runtime.block_on(serve(listener, rules, episodes, transcript, spill, stop)),
            Some(it) => runtime.block_on(serve(listener, rules, it, transcript, spill, stop)),
        };
        Ok(Ended {
            summary,
            store_wait: Duration::ZERO,
            entered,
            ending: self
                .evaluator
                .end()
                .and_then(|ending| watched.map(|()| ending)),
            evaluator: self.evaluator,
            episodes: std::mem::take(&mut self.episodes.used),
        })
    }
}
