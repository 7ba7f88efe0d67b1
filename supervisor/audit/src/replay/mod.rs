//! Plays one side of a recorded run again, in fresh jails, against the record of the other.
//!
//! Nothing is written to a chain, so a replay can change no ranking and spend no attempt. The record
//! may be a pack's, so its policy is never applied: the jails have this host's.

mod difference;
mod evaluator;
mod program;
mod recorded_candidate;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

pub use difference::Difference;
use parlatory_broker::Transcript;
use parlatory_common::{Result, Step};
use parlatory_record::{Compute, Conditions, Record, ScoringLimits};
use parlatory_runner::{Evaluator, Judge, RunOptions, RunSpec, Runner};
use parlatory_runtime::{CandidateRuntime, Interpreter};
use parlatory_store::Snapshot;
use recorded_candidate::RecordedCandidate;
use serde::Serialize;

use crate::StoredRun;

const STAGING: &str = "write the replay's files into the store";

pub struct Replay<'a> {
    pub runner: &'a Runner,
    pub run: &'a StoredRun,
    pub interpreter: &'a Interpreter,
    pub runtime: &'a dyn CandidateRuntime,
}

/// What a replay found. Its text is untrusted.
#[derive(Debug, Default, Serialize)]
pub struct Replayed {
    pub calls_compared: u64,
    /// The program's first reply that differs, or whatever differs in the evaluator's verdict.
    pub differences: Vec<Difference>,
    /// The evaluator's first request that differs. It still got the recorded reply.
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
        Self { incomplete: Some(why), ..Self::default() }
    }
}

/// What the two directions do differently.
struct ReplaySetup<'a> {
    evaluator: &'a Evaluator,
    judge: &'a Judge<'a>,
    hidden: &'a [PathBuf],
    snapshot: &'a Snapshot,
    /// Takes the program's place. Without it, the program is the side that is replayed.
    recorded_candidate: Option<RecordedCandidate<'a>>,
    reset_timeout_seconds: Option<f64>,
}

impl Replay<'_> {
    /// Runs both sides under the recorded limits, and gives the record that such a run would have.
    fn play(&self, mut setup: ReplaySetup<'_>, transcript: &mut impl Transcript) -> Result<Record> {
        let header = &self.run.header;
        let is_program = setup.recorded_candidate.is_none();
        let mut policy = self.runner.policy().clone();
        policy.on_fault = header.limits.on_fault;
        // A grant is in whole GiB. A program that ran out of less must do so again.
        if is_program && let Some(recorded) = &header.enforced.candidate {
            let mib = (recorded.memory_bytes >> 20).clamp(16, 1 << 30) as u32;
            policy.candidate.memory_mib.get_or_insert(mib);
        }
        let spec = RunSpec {
            kind: self.run.record.kind(),
            plane: header.plane,
            mode: header.mode,
            task: &header.task,
            program: &header.program,
            evaluator: setup.evaluator,
            interpreter: self.interpreter,
            judge: setup.judge,
            snapshot: setup.snapshot,
            runtime: self.runtime,
            policy: &policy,
            compute: self.compute(is_program),
            resets: header.allowed_resets.clone(),
            // No record is kept of it.
            conditions: &Conditions::default(),
            inputs: &self.runner.inputs(self.interpreter, setup.hidden),
            hidden: setup.hidden,
            options: RunOptions {
                reset_timeout: setup.reset_timeout_seconds.map(duration),
                call_timeout: header.limits.call_timeout_seconds.map(duration),
                ..RunOptions::default()
            },
        };
        self.runner.run_unrecorded(&spec, transcript, setup.recorded_candidate.as_mut())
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
            memory_gb: enforced.as_ref().map_or(1, |it| it.memory_bytes.div_ceil(1 << 30).max(1)),
            wall_clock_seconds: (header.limits.wall_clock_seconds.ceil() as u64).max(1),
            max_calls: header.limits.max_rpc_calls,
        }
    }

    fn notes(&self) -> Vec<String> {
        let (then, now) = (&self.run.header, self.interpreter.record());
        let mut notes = Vec::new();
        if now.version != then.python.version {
            let (then, now) = (&then.python.version, &now.version);
            notes.push(format!("the run had Python {then}, and this is {now}; see --python"));
        } else if now.packages != then.python.packages {
            let (then, now) = (&then.python.packages, &now.packages);
            let names: BTreeSet<_> = then.keys().chain(now.keys()).collect();
            let differs = |name: &&String| then.get(*name) != now.get(*name);
            let names = parlatory_common::name_some(names.into_iter().filter(differs).cloned());
            notes.push(format!(
                "this Python's packages differ from the run's in {names}; see --python"
            ));
        }
        let recorded = then.runtimes.candidate.as_ref().and_then(|it| it.own_toolchain());
        if let Some((then, now)) = recorded.zip(self.runtime.toolchain())
            && then.digest != now.digest
        {
            notes.push(format!(
                "the run had another toolchain or other settings for {}: {}, and this is {}",
                now.language, then.version, now.version
            ));
        }
        // A replay always takes this key from the run, and `wrap` sets it without a policy.
        let mut policy = self.runner.policy().clone();
        policy.on_fault = then.limits.on_fault;
        let limits = |policy| ScoringLimits::of(policy, self.compute(true), None);
        if let settings @ [_, ..] = &limits(&then.policy).differences(&limits(&policy))[..] {
            notes.push(format!(
                "the run had another policy ({}); give it with --policy if it matters",
                parlatory_common::name_some(settings.to_vec())
            ));
        }
        if then.parlatory_version != env!("CARGO_PKG_VERSION") {
            notes.push(format!("the run was made by parlatory {}", then.parlatory_version));
        }
        notes
    }

    /// Why the transcript cannot be replayed from `call` on: one of its payloads is missing.
    fn missing_payload(&self, part: &str, call: u64) -> Result<String> {
        let why = self.run.why_absent()?;
        Ok(format!("payloads {why}, the first being the {part} of call {call}"))
    }

    /// A private directory for the files of one side.
    fn stage(&self) -> Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.runner.session().path()).step(STAGING)
    }
}

/// A recorded time, brought into the range of a policy's.
fn duration(seconds: f64) -> Duration {
    Duration::from_secs_f64(seconds.clamp(0.001, 1e9))
}
