//! The short runs that `check` makes. Each is kept as a smoke run, so none is ranked, and on the
//! final plane none spends or keeps anything.

use std::io;
use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use parlatory_broker::{Call, OnFault, Transcript};
use tokio::sync::Notify;

use super::task::SMOKE_VARIABLE;
use super::{Finished, Runner, TaskRunner};
use crate::error::Result;
use crate::selection::FinalData;
use crate::task::{Mode, Plane, Task};
use crate::{Interpreter, Setting};

/// The upstream harness's limits.
const SMOKE_SECONDS: f64 = 120.0;
const ENTRY_SECONDS: f64 = 300.0;
/// A program that is known to hang need not be waited for.
const IMPATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Smoke,
    /// A smoke run that cuts every call short, and that no fault voids.
    Impatient,
    /// The evaluator starts as it does in production, and is stopped after its first reset.
    Entry,
}

/// How a runner departs from an ordinary run.
pub(crate) struct Probe {
    pub kind: Kind,
    /// Gets every call, even on the final plane.
    pub calls: Option<SyncSender<Call>>,
}

/// What the probes of one task have in common.
pub(crate) struct Subject<'a> {
    pub task: &'a Task,
    pub given: &'a Path,
    pub interpreter: &'a Interpreter,
    /// Needed for the final plane.
    pub final_data: Option<&'a FinalData>,
}

impl Runner {
    /// Runs the program at `path`, which the record calls `name`. On the final plane it must be the
    /// task's own baseline, since the evaluator's error is handed back.
    pub(crate) fn probe(
        &mut self,
        subject: &Subject<'_>,
        plane: Plane,
        (name, path): (&str, &Path),
        probe: Probe,
    ) -> Result<Finished> {
        let (kind, usual) = (probe.kind, self.host.policy.clone());
        let policy = &mut self.host.policy;
        let contract = subject.task.contract.plane(plane).compute;
        let allowed = (policy.wall_clock_seconds).unwrap_or(contract.wall_clock_seconds as f64);
        policy.wall_clock_seconds = Some(allowed.min(match kind {
            Kind::Entry => ENTRY_SECONDS,
            _ => SMOKE_SECONDS,
        }));
        if kind == Kind::Impatient {
            policy.call_timeout_seconds = Some(IMPATIENCE.as_secs_f64());
            policy.on_fault = OnFault::Episode;
        }
        self.probe = Some(probe);

        let run = || {
            let (task, python) = (subject.task.clone(), subject.interpreter);
            let (store, policy) = (self.store(), &self.host.policy);
            let setting = Setting::new(store, policy, task, subject.given, Some(python), None)?;
            let mut runner = TaskRunner::on(plane, self, setting, Mode::Smoke, python.clone())?;
            if kind == Kind::Entry {
                // The smoke sequence starts with the same seed as production's.
                runner.evaluator.environment.remove(SMOKE_VARIABLE);
            }
            let (_, snapshot) = runner.named(path)?;
            match plane {
                Plane::Search => runner.start(name, &snapshot, None, None),
                Plane::Final => {
                    let data = subject.final_data.expect("the caller has read them");
                    runner.final_smoke(name, &snapshot, None, data, None)
                }
            }
        };
        let finished = run();
        (self.host.policy, self.probe) = (usual, None);
        finished
    }

    pub(super) fn longest_call(&self) -> Option<Duration> {
        let probe = self.probe.as_ref()?;
        (probe.kind == Kind::Impatient).then_some(IMPATIENCE)
    }
}

/// A run's transcript, with an eye on it for its probe, if it has one.
pub(super) struct Watched<'a, T> {
    pub transcript: &'a mut T,
    pub probe: Option<&'a Probe>,
    /// Told when an entry has made its first call.
    pub entered: &'a Notify,
}

impl<T: Transcript> Transcript for Watched<'_, T> {
    async fn record(&mut self, call: Call) -> io::Result<()> {
        if let Some(Probe { kind, calls }) = self.probe {
            if let Some(calls) = calls {
                _ = calls.send(call.clone());
            }
            if *kind == Kind::Entry {
                self.entered.notify_one();
            }
        }
        self.transcript.record(call).await
    }
}
