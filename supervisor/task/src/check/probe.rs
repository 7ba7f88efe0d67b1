//! The short runs that `check` makes. Each is kept as a smoke run, so none is ranked, and on the
//! final plane none spends or keeps anything.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use parlatory_broker::{Call, OnFault};
use parlatory_common::{Error, Result};
use parlatory_record::{Blame, Mode, Plane};
use parlatory_runner::{RunOptions, RunResult};

use super::runs::{RunChecks, reason};
use crate::context::TaskContext;
use crate::run::{SMOKE_VARIABLE, TaskRunner};

/// The upstream harness's limits.
const SMOKE_SECONDS: f64 = 120.0;
const ENTRY_SECONDS: f64 = 300.0;
/// A program that is known to hang need not be waited for.
const SHORT_CALL_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ProbeKind {
    Smoke,
    /// A smoke run that cuts every call short, and that no fault voids.
    ShortCalls,
    /// The evaluator starts as it does in production, and is stopped after its first reset.
    Entry,
}

impl RunChecks<'_> {
    /// Runs the program at `path`, which the record calls `name`. On the final plane it must be the
    /// task's own baseline, since the evaluator's error is returned.
    ///
    /// `calls` gets every call, even on the final plane.
    pub(super) fn probe(
        &self,
        plane: Plane,
        (name, path): (&str, &Path),
        kind: ProbeKind,
        calls: Option<SyncSender<Call>>,
    ) -> Result<RunResult> {
        let runner = &self.runner;
        let observer = |call: &Call| {
            if let Some(calls) = &calls {
                _ = calls.send(call.clone());
            }
            match kind {
                ProbeKind::Entry => ControlFlow::Break("`check` stopped it after its first reset"),
                _ => ControlFlow::Continue(()),
            }
        };
        let mut options = RunOptions { observer: Some(&observer), ..RunOptions::default() };
        let mut policy = runner.policy().clone();
        let contract = self.task.contract.plane(plane).compute.wall_clock_seconds as f64;
        let longest = match kind {
            _ if self.is_simple() => f64::INFINITY,
            ProbeKind::Entry => ENTRY_SECONDS,
            _ => SMOKE_SECONDS,
        };
        policy.wall_clock_seconds =
            Some(policy.wall_clock_seconds.unwrap_or(contract).min(longest));
        if kind == ProbeKind::ShortCalls {
            policy.call_timeout_seconds = Some(SHORT_CALL_TIMEOUT.as_secs_f64());
            policy.on_fault = OnFault::Episode;
            options.longest_call = Some(SHORT_CALL_TIMEOUT);
        }

        let python = &self.interpreter;
        let task = self.task.clone();
        let context =
            TaskContext::new(runner.store(), &policy, task, self.given, Some(python), None)?;
        let mut task = TaskRunner::on_plane(plane, runner, context, Mode::Smoke, python.clone())?;
        task.list_hidden(None);
        if kind == ProbeKind::Entry {
            // The smoke sequence starts with the same seed as production's.
            task.evaluator.environment.remove(SMOKE_VARIABLE);
        }
        if kind == ProbeKind::ShortCalls && self.is_simple() {
            task.evaluator.environment.insert("PARLATORY_CHECK_FAULTS".into(), "1".into());
        }
        let (_, snapshot) = task.snapshot(path)?;
        let mut finished = match plane {
            Plane::Search => task.start(name, &snapshot, options)?,
            Plane::Final => {
                let data = self.final_data.as_ref().expect("the caller has read them");
                task.final_smoke(name, &snapshot, options, data, None)?
            }
        };
        // What the host or a signal did to a run says nothing about the task.
        match finished.host_error.take() {
            Some(error) => Err(error),
            None if runner.interrupted() => Err(Error::Interrupted),
            None if finished.record.blame == Some(Blame::Host) => {
                Err(Error::host("finish a run", reason(&finished.record)))
            }
            None => Ok(finished),
        }
    }
}
