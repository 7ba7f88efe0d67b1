//! Plays one side of a recorded run again, in fresh jails, against the record of the other.
//!
//! Nothing is written to a chain, so a replay can change no ranking and spend no attempt. The record
//! may be a pack's, so its policy is never applied: the jails have this host's.

mod difference;
mod evaluator;
mod program;
mod stand_in;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use parlatory_broker::Transcript;
use parlatory_jail::JailSpec;
use serde::Serialize;

pub use difference::Difference;
pub(super) use stand_in::StandIn;

use super::gpu::Lease;
use super::jails::Jails;
use super::log::Log;
use super::{Evaluator, Job, Judgement, Runner, plan, verdict};
use crate::Interpreter;
use crate::audit::Stored;
use crate::conditions::Limits;
use crate::error::{Result, Step};
use crate::policy::RolePolicy;
use crate::record::{Conditions, Record, Roles, RunLimits};
use crate::store::Snapshot;
use crate::task::Compute;
use crate::task::results::ResultFile;

const STAGING: &str = "write the replay's files into the store";

pub struct Replay<'a> {
    pub runner: &'a Runner,
    pub run: &'a Stored,
    pub interpreter: &'a Interpreter,
}

/// What a replay found. Its text is untrusted.
#[derive(Debug, Default, Serialize)]
pub struct Replayed {
    pub calls_compared: u64,
    /// The program's first reply that differs, or whatever differs in the evaluator's verdict.
    pub differences: Vec<Difference>,
    /// The first request that the evaluator made otherwise. It got the recorded reply all the same.
    pub other_request: Option<Difference>,
    /// Why not all of the run could be replayed.
    pub incomplete: Option<String>,
    /// How the circumstances differ from the recorded ones.
    pub notes: Vec<String>,
}

impl Replayed {
    /// Whether all of the run was replayed, and came out the same.
    pub fn is_same(&self) -> bool {
        self.differences.is_empty() && self.incomplete.is_none()
    }

    pub fn impossible(why: String) -> Self {
        Self {
            incomplete: Some(why),
            ..Self::default()
        }
    }
}

/// What the two directions do differently.
struct Cast<'a> {
    evaluator: &'a Evaluator,
    judge: &'a dyn Fn(&[ResultFile]) -> Judgement,
    hidden: &'a [PathBuf],
    snapshot: &'a Snapshot,
    /// Takes the program's place. Without it, the program is the side that is replayed.
    stand_in: Option<StandIn<'a>>,
    reset_timeout_seconds: Option<f64>,
}

impl Replay<'_> {
    /// Runs the cast under the recorded limits, and gives the record that such a run would have.
    fn play(&self, mut cast: Cast<'_>, transcript: &mut impl Transcript) -> Result<Record> {
        let (runner, header) = (self.runner, &self.run.header);
        let is_program = cast.stand_in.is_none();
        let job = Job {
            kind: self.run.record.kind(),
            // No record is kept of it.
            conditions: &Conditions::default(),
            inputs: &runner.inputs(self.interpreter, cast.hidden),
            book: self.run.book,
            plane: header.plane,
            mode: header.mode,
            task: &header.task,
            program: &header.program,
            evaluator: cast.evaluator,
            snapshot: cast.snapshot,
            interpreter: self.interpreter,
            compute: self.compute(is_program),
            reset_timeout: cast.reset_timeout_seconds.map(duration),
            call_timeout: header.limits.call_timeout_seconds.map(duration),
            resets: header.allowed_resets.clone(),
            hidden: cast.hidden,
            out: None,
            held_out: None,
            judge: cast.judge,
        };
        let policy = &runner.host.policy;
        let limits = RunLimits {
            on_fault: header.limits.on_fault,
            ..job.limits(policy)
        };
        runner.interrupt.arm().step("watch for signals")?;
        let logs = Roles {
            evaluator: self.log("evaluator", &policy.evaluator)?,
            candidate: self.log("candidate", &policy.candidate)?,
        };
        let lease = Lease::take(policy, &job, runner.store(), &runner.interrupt)?;
        let mut hidden = vec![runner.store().dir()];
        hidden.extend(runner.desk.named_key.as_deref());
        let (mut plans, _) = plan::both(&runner.host, &job, &runner.desk.shelf(), &hidden, &lease)?;
        if is_program && policy.candidate.memory_mib.is_none() {
            self.tighten(&mut plans.candidate);
        }
        let jails = Jails::build(runner, &job, plans, &logs, lease)?;
        let ended = jails.serve(&job, limits, transcript, cast.stand_in.as_mut(), runner)?;
        let mut record = header.clone().into_record();
        record.limits = limits;
        let decided = verdict::decide(&job, ended, &mut record);
        logs.evaluator.finish(&mut record.usage.evaluator);
        logs.candidate.finish(&mut record.usage.candidate);
        decided.map(|_| record)
    }

    /// What the side that is replayed was granted.
    fn compute(&self, is_program: bool) -> Compute {
        let header = &self.run.header;
        let (granted, enforced) = if is_program {
            (&header.granted.candidate, &header.enforced.candidate)
        } else {
            (&header.granted.evaluator, &header.enforced.evaluator)
        };
        // The number of threads can change a sum's last digits.
        let threads = granted.thread_variables.get("OMP_NUM_THREADS");
        let gpus = granted.gpus.len() as u64;
        Compute {
            evaluator_gpus: if is_program { 0 } else { gpus },
            candidate_gpus: if is_program { gpus } else { 0 },
            cpu_cores: threads.and_then(|it| it.parse().ok()).unwrap_or(1).max(1),
            memory_gb: (enforced.as_ref()).map_or(1, |it| it.memory_bytes.div_ceil(1 << 30).max(1)),
            wall_clock_seconds: (header.limits.wall_clock_seconds.ceil() as u64).max(1),
            max_calls: header.limits.max_rpc_calls,
        }
    }

    /// A grant is in whole GiB. A program that ran out of less must do so again.
    fn tighten(&self, plan: &mut JailSpec) {
        if let Some(recorded) = &self.run.header.enforced.candidate {
            let memory = &mut plan.limits.memory_bytes;
            *memory = recorded.memory_bytes.clamp(16 << 20, *memory);
        }
    }

    /// Output is kept nowhere, and only `--follow` shows it.
    fn log(&self, role: &'static str, policy: &RolePolicy) -> Result<Log> {
        let nowhere = File::options().write(true).open("/dev/null");
        let nowhere = nowhere.step("follow a log")?;
        Ok(Log::new(nowhere, policy, self.runner.follower(role)?))
    }

    fn notes(&self) -> Vec<String> {
        let (then, now) = (&self.run.header, self.interpreter.record());
        let mut notes = Vec::new();
        if now.version != then.python.version {
            let (then, now) = (&then.python.version, &now.version);
            notes.push(format!(
                "the run had Python {then}, and this is {now}; see --python"
            ));
        } else if now.packages != then.python.packages {
            let (then, now) = (&then.python.packages, &now.packages);
            let names = then.keys().chain(now.keys()).collect::<BTreeSet<_>>();
            let differs = |name: &&String| then.get(*name) != now.get(*name);
            let names = crate::name_some(names.into_iter().filter(differs).cloned());
            notes.push(format!(
                "this Python's packages differ from the run's in {names}; see --python"
            ));
        }
        // A replay always takes this key from the run, and `wrap` sets it without a policy.
        let mut policy = self.runner.host.policy.clone();
        policy.on_fault = then.limits.on_fault;
        let limits = |policy| Limits::of(policy, self.compute(true), None);
        if let settings @ [_, ..] = &limits(&then.policy).differences(&limits(&policy))[..] {
            notes.push(format!(
                "the run had another policy ({}); give it with --policy if it matters",
                crate::name_some(settings.to_vec())
            ));
        }
        if then.parlatory_version != env!("CARGO_PKG_VERSION") {
            notes.push(format!(
                "the run was made by parlatory {}",
                then.parlatory_version
            ));
        }
        notes
    }

    /// Why the transcript cannot be replayed from `call` on, for want of one of its payloads.
    fn lacks(&self, part: &str, call: u64) -> Result<String> {
        let why = self.run.why_absent()?;
        Ok(format!(
            "payloads {why}, the first being the {part} of call {call}"
        ))
    }

    /// A private directory for the files of one side.
    pub fn stage(&self) -> Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.runner.temporary_directory()).step(STAGING)
    }
}

/// A recorded time, brought into the range of a policy's.
fn duration(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.clamp(0.001, 1e9))
}
