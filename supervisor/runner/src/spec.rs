//! The one description of a run. Tasks, wrapped evaluators, kernels, replays and checks all build it.

use std::fs::File;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use parlatory_broker::{Call, Resets};
use parlatory_record::{
    Attempt, Blame, Compute, Conditions, Kind, Mode, Plane, Policy, RunLimits, Selection, Sketch,
};
use parlatory_runtime::{CandidateRuntime, Interpreter, Sources};
use parlatory_store::results::Results;
use parlatory_store::{ResultFile, Snapshot};

use crate::cancel::Cancel;
use crate::evaluator::Evaluator;
use crate::inputs::Inputs;
use crate::turns::Turn;

/// One evaluator on one program.
pub struct RunSpec<'a> {
    pub kind: Kind,
    /// A run on the final plane goes into the store's sealed partition.
    pub plane: Plane,
    pub mode: Mode,
    /// What the record calls the task and the program.
    pub task: &'a str,
    pub program: &'a str,

    pub evaluator: &'a Evaluator,
    /// The evaluator's Python, which the record names with its packages.
    pub interpreter: &'a Interpreter,
    pub judge: &'a Judge<'a>,

    pub snapshot: &'a Snapshot,
    pub runtime: &'a dyn CandidateRuntime,

    /// It overrides `compute`, and the time limits in `options`.
    pub policy: &'a Policy,
    pub compute: Compute,
    pub resets: Resets,
    pub conditions: &'a Conditions,
    pub inputs: &'a Inputs,
    /// Canonical host paths that no jail may reach through a mount that happens to hold them.
    pub hidden: &'a [PathBuf],
    pub options: RunOptions<'a>,
}

/// What most runs leave at its default.
#[derive(Default)]
pub struct RunOptions<'a> {
    pub reset_timeout: Option<Duration>,
    /// For a call that the evaluator does not time itself.
    pub call_timeout: Option<Duration>,
    /// A bound on every call, whatever time the evaluator allows it.
    pub longest_call: Option<Duration>,
    /// A limit on the program's build, where it is below its language's.
    pub build_seconds: Option<f64>,
    /// The run's directory. The default is in the store.
    pub out: Option<&'a Path>,
    /// Whether the run has no directory, and takes as little of the store's database as it can.
    pub compact: bool,
    /// How many candidate's jails it usually takes, if that is not the limit of its resets.
    pub candidate_jails: Option<u64>,
    /// How many of them to build during its first episode, if that leaves a core idle.
    pub jails_ahead: u64,
    pub held_out: Option<&'a HeldOut>,
    /// Whether nothing is preloaded, built ahead, or shared with other runs.
    pub cold: bool,
    /// An evaluator, if only what that imports too may be preloaded for the program.
    pub preload_only_with: Option<&'a Sources>,
    /// Its place in a batch. It builds its jails before its turn, and is recorded after it.
    pub turn: Option<&'a Turn<'a>>,
    pub observer: Option<&'a Observer<'a>>,
    pub cancel: Cancel,
}

/// Sees every call as it ends, even one that the store does not keep. It may stop the run, and
/// gives the reason for the record.
pub type Observer<'a> = dyn Fn(&Call) -> ControlFlow<&'static str> + 'a;

/// Reads the files of an evaluator that has kept to the protocol and exited with 0.
pub type Judge<'a> = dyn Fn(&[ResultFile]) -> Judgement + 'a;

/// What result files say, or whose fault it is that they give no result, and why.
pub type Judgement = Result<Results, (Blame, String)>;

/// What the header of a run on held-out data says of its place among the others.
#[derive(Default)]
pub struct HeldOut {
    /// Spent when the header is stored, once both jails are ready.
    pub attempt: Option<Attempt>,
    pub selection: Option<Selection>,
    pub smoke_reason: Option<String>,
    pub sketch: Option<Sketch>,
    /// The lock under which those others were counted. It is released once the header is stored.
    pub counting: Mutex<Option<File>>,
}

impl RunSpec<'_> {
    pub(crate) fn attempt(&self) -> Option<&Attempt> {
        self.options.held_out?.attempt.as_ref()
    }

    /// The time limits and the call ceiling that hold, once the policy has had its say.
    pub(crate) fn limits(&self) -> RunLimits {
        let RunOptions { reset_timeout, call_timeout, .. } = self.options;
        match self.attempt() {
            Some(_) => self.policy.attempt_limits(self.compute),
            None => self.policy.run_limits(self.compute, reset_timeout, call_timeout),
        }
    }
}
