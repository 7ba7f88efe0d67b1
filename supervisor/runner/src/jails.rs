//! A run's two sides, from their confinement to their end.

use std::cell::Cell;
use std::io;
use std::ops::ControlFlow;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use parlatory_broker::{
    Call, Candidate, Reply, Resets, Rules, Stop, Stopwatch, Summary, Transcript, serve,
};
use parlatory_common::{Result, Step};
use parlatory_jail::{Cgroups, Ending, Enforced, JailSpec};
use parlatory_record::{EpisodeUsed, Roles, Start, Used, withholds};
use parlatory_runtime::{Launch, Server, ServerPool};
use parlatory_store::Snapshot;
use tokio::sync::Notify;
use tracing::field::display;
use tracing::subscriber::NoSubscriber;
use tracing::{debug, trace};

use crate::clocks::RunClock;
use crate::episodes::Episodes;
use crate::evaluator::Evaluator;
use crate::evaluator_jail::{self, EvaluatorSetup};
use crate::gpu::Lease;
use crate::jail_specs;
use crate::log::Log;
use crate::logged_jail::LoggedJail;
use crate::prefetch::{Forecast, JailPrefetcher};
use crate::spares::Spares;
use crate::spec::{Observer, RunSpec};

/// What the warm runs of a runner share.
#[derive(Default)]
pub struct Shared {
    pub spares: Spares,
    pub servers: Roles<ServerPool>,
}

/// Both roles, confined and checked, with none of their code started.
pub struct Jails {
    evaluator: LoggedJail,
    episodes: Episodes,
    candidate: Enforced,
    pub start: Start,
    /// After the jails, which need them.
    resources: Resources,
}

/// What a run's jails were built from.
struct Resources {
    servers: Roles<Arc<Server>>,
    setup: EvaluatorSetup,
    program: Snapshot,
    cgroups: Option<Arc<Cgroups>>,
    /// Last, so that the GPUs are given up only when nothing can use them.
    _lease: Lease,
}

/// All that is known once no jail of a run is left.
pub struct Ended<'a> {
    pub at: Timestamp,
    pub summary: Summary,
    pub evaluator: &'a LoggedJail,
    pub ending: Result<Ending>,
    pub episodes: Vec<EpisodeUsed>,
    pub executed: Used,
    /// How long the broker stood still, waiting for the store.
    pub store_wait: Duration,
    /// Why its observer stopped it, if it did.
    pub stopped_early: Option<&'static str>,
}

impl Jails {
    /// `program` is the spec's snapshot, with its build if it has one. Without `shared`, the run is cold.
    pub fn build(
        spec: &RunSpec<'_>,
        program: Snapshot,
        (setup, candidate): (EvaluatorSetup, JailSpec),
        cgroups: Option<Arc<Cgroups>>,
        shared: Option<&Shared>,
        logs: &Roles<Log>,
        lease: Lease,
    ) -> Result<Self> {
        let none = Spares::default();
        let spares = shared.map_or(&none, |it| &it.spares);
        let pool = shared.map(|it| &it.servers.candidate);
        let candidates = || {
            let (server, start) = spec.runtime.start(&Launch {
                jail: &candidate,
                directory: program.directory.path(),
                entrypoint: &program.entrypoint,
                policy: spec.policy,
                limits: spec.limits(),
                preload_only_with: spec.options.preload_only_with,
                pool,
                is_cancelled: &|| spec.options.cancel.is_cancelled(),
            })?;
            let entry = program.directory.path().file_name().map(Into::into);
            let episodes = match &spec.resets {
                Resets::Declared(seeds) => seeds.len() as u64,
                Resets::Open { limit } => *limit,
            };
            let forecast = pool.map(|_| Forecast {
                jails: spec.options.candidate_jails.unwrap_or(episodes),
                // Each takes four processes and threads, which a low `ulimit -u` may not have.
                ahead: spec.options.jails_ahead.min(candidate.limits.processes / 8),
            });
            let log = &logs.candidate;
            let first = spares.take(&server, Some(program.directory.path()), log);
            let prefetcher = JailPrefetcher::start(
                Arc::clone(&server),
                first,
                entry,
                cgroups.clone(),
                log,
                forecast,
            )?;
            let entrypoint = jail_specs::entrypoint_in_jail(&program);
            let invocation = spec.runtime.invocation(&entrypoint, &candidate.limits);
            let has_gpu = spec.compute.candidate_gpus > 0;
            let mut episodes = Episodes::new(prefetcher, invocation, has_gpu);
            Ok((episodes.prepare()?, episodes, start, server))
        };
        let pool = shared.map(|it| &it.servers.evaluator);
        let (server, evaluator, (candidate, episodes, start, candidates_server)) = setup
            .build_beside(spec, pool, spares, cgroups.as_deref(), &logs.evaluator, candidates)?;
        let servers = Roles { evaluator: server, candidate: candidates_server };
        let resources = Resources { servers, setup, program, cgroups, _lease: lease };
        Ok(Self { evaluator, episodes, candidate, start, resources })
    }

    /// Frees the jails during `record`, since both mostly wait for the kernel. Then leaves `spares`
    /// like them.
    pub fn free_during<T>(
        self,
        evaluator: &Evaluator,
        spares: &Spares,
        record: impl FnOnce() -> T,
    ) -> T {
        let jails = (self.evaluator, self.episodes.into_unused());
        let recorded = thread::scope(|scope| {
            // Without a thread, they are dropped here.
            _ = thread::Builder::new().name("teardown".into()).spawn_scoped(scope, || drop(jails));
            record()
        });
        let Resources { servers, setup, program, cgroups, .. } = &self.resources;
        let parent = |files: Option<&Path>| files?.parent().map(Path::to_owned);
        let early = evaluator.may_start_early.then(|| evaluator.arguments.clone());
        spares.build(&servers.evaluator, parent(setup.files()), early, cgroups);
        spares.build(&servers.candidate, parent(Some(program.directory.path())), None, cgroups);
        recorded
    }

    pub fn enforced(&self) -> Roles<Option<Enforced>> {
        Roles {
            evaluator: Some(self.evaluator.jail.enforced().clone()),
            candidate: Some(self.candidate.clone()),
        }
    }

    /// Starts the evaluator, and serves it until the run ends. Large frames wait in `spill`.
    ///
    /// The run's wall clock is enforced here, and starts here so that neither role pays for a slow
    /// host. The broker enforces the limits on each reset and call, by the [`Rules`].
    ///
    /// An error proves that the evaluator never started, and gives a final attempt back.
    pub fn serve(
        &mut self,
        spec: &RunSpec<'_>,
        transcript: &mut impl Transcript,
        substitute: Option<&mut impl Candidate>,
        spill: &Path,
    ) -> Result<Ended<'_>> {
        let limits = spec.limits();
        debug!(?limits, "starting the evaluator");
        // Even a count of its calls would tell of the data.
        let _silence = withholds(spec.plane, spec.mode)
            .then(|| tracing::subscriber::set_default(NoSubscriber::new()));
        let rules = Rules {
            ceiling: limits.max_rpc_calls,
            resets: spec.resets.clone(),
            reset_timeout: limits.reset_timeout_seconds.map(Duration::from_secs_f64),
            call_timeout: limits.call_timeout_seconds.map(Duration::from_secs_f64),
            longest_call: spec.options.longest_call,
            on_fault: limits.on_fault,
        };
        let step = "start the broker";
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().build().step(step)?;
        let _inside = runtime.enter();
        let cancelled = spec.options.cancel.cancelled()?;
        let listener = evaluator_jail::listener(&mut self.evaluator)?;
        listener.set_nonblocking(true).step(step)?;
        let listener = tokio::net::UnixListener::from_std(listener).step(step)?;

        evaluator_jail::release(&mut self.evaluator, spec.evaluator)?;
        let candidate = [&self.episodes.clock, &self.episodes.execution_clock].map(Rc::clone);
        let clock = RunClock::new(self.evaluator.jail.meter(), candidate);
        let watch = Stopwatch::start(Rc::new(clock));
        let wall_clock = Duration::from_secs_f64(limits.wall_clock_seconds);
        let early_stop = EarlyStop::default();
        let mut stopped_early = None;
        let mut watched = Ok(());
        let stop = async {
            tokio::select! {
                biased;
                () = cancelled => Stop::Interrupted,
                () = early_stop.asked.notified() => {
                    stopped_early = early_stop.reason.get();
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
        let transcript =
            &mut Observed { transcript, observer: spec.options.observer, early_stop: &early_stop };
        let summary = match substitute {
            None => runtime.block_on(serve(
                listener,
                rules,
                &mut self.episodes,
                transcript,
                spill,
                stop,
            )),
            Some(it) => runtime.block_on(serve(listener, rules, it, transcript, spill, stop)),
        };
        let ending =
            self.evaluator.end().inspect_err(|_| self.resources.servers.evaluator.retire());
        debug!(?ending, "the evaluator has ended");
        let at = Timestamp::now();
        // An interruption must be reported before another run begins.
        if let Some(turn) = spec.options.turn.filter(|_| !spec.options.cancel.is_cancelled()) {
            turn.end();
        }
        Ok(Ended {
            at,
            summary,
            store_wait: Duration::ZERO,
            stopped_early,
            ending: ending.and_then(|ending| watched.map(|()| ending)),
            evaluator: &self.evaluator,
            executed: self.episodes.executed,
            episodes: std::mem::take(&mut self.episodes.used),
        })
    }
}

/// An observer's request to end the run.
#[derive(Default)]
struct EarlyStop {
    asked: Notify,
    reason: Cell<Option<&'static str>>,
}

/// Shows each call to the run's observer, on its way to the transcript.
struct Observed<'a, T> {
    transcript: &'a mut T,
    observer: Option<&'a Observer<'a>>,
    early_stop: &'a EarlyStop,
}

impl<T: Transcript> Transcript for Observed<'_, T> {
    async fn record(&mut self, call: Call) -> io::Result<()> {
        let fault = match call.reply {
            Reply::Fault { kind, .. } => Some(display(kind)),
            _ => None,
        };
        trace!(index = call.index, duration = ?call.duration, fault, "relayed a call");
        if let Some(ControlFlow::Break(reason)) = self.observer.map(|observe| observe(&call)) {
            self.early_stop.reason.set(Some(reason));
            self.early_stop.asked.notify_one();
        }
        self.transcript.record(call).await
    }
}
