//! `run.json`: everything about a run but its calls. These names are a stored format.
//!
//! Keys are only added. Those that format 1 lacks have a default, so its chains are read as they are.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use parlatory_broker::{Fault, OnFault, Seed};
use parlatory_jail::Enforced;
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::attempt::{Attempt, Fingerprint, MAX_SMOKE_PROGRAMS, Publication, Selection};
use crate::plane::{Mode, Plane, withholds};

pub const SCHEMA_VERSION: u32 = 2;

/// The record of one parlatory run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Record {
    /// The version of this format.
    #[schemars(range(min = 1, max = 2))]
    pub schema_version: u32,
    /// The version of the parlatory that made the run.
    pub parlatory_version: String,
    /// 32 random hex digits.
    pub run_id: String,
    /// Null in format 1.
    #[serde(default)]
    pub kind: Option<Kind>,
    pub plane: Plane,
    pub mode: Mode,
    /// The task's path, as it was given.
    pub task: String,
    /// The program's path, as it was given.
    pub program: String,
    /// The program's entries that hold secrets or history, which its snapshot leaves out.
    #[serde(default)]
    pub left_out: Vec<String>,
    /// The absolute path of the directory that got the results, the logs and this record. It is
    /// empty for a graded sample, which is kept in the store's database alone.
    pub directory: String,
    pub started_at: Timestamp,
    /// If the supervisor was killed, the end of the last call that it had stored.
    pub finished_at: Timestamp,
    pub outcome: Outcome,
    /// Null if the run completed or was interrupted.
    pub blame: Option<Blame>,
    /// Why the run did not complete. It may quote the candidate, so treat it as untrusted text.
    pub reason: Option<String>,
    /// The plane's declared metrics, if the results were valid.
    #[schemars(with = "Option<BTreeMap<String, f64>>")]
    pub metrics: Option<Map<String, Value>>,
    pub correct: Option<bool>,
    /// The evaluator's judgement of the task, in a qualification run.
    pub feasible: Option<bool>,
    /// Resets count, and so does a call that was refused.
    pub rpc_calls: u64,
    /// The seeds of the accepted resets, in order.
    pub resets: Vec<Seed>,
    pub faults: Vec<Fault>,
    /// Past 1,000 exceptions only each episode's first is listed. The transcript has them all.
    pub unlisted_exceptions: u64,
    /// How many requests and replies were past a budget, so that the store has only their digests.
    pub dropped_payloads: u64,
    pub limits: RunLimits,
    pub granted: Roles<Granted>,
    /// Null for a role whose jail was never built.
    pub enforced: Roles<Option<Enforced>>,
    /// Whether the evaluator and the candidate had a jail each.
    #[serde(default = "yes")]
    pub separated: bool,
    pub start: Start,
    pub usage: Usage,
    pub python: Python,
    /// What each role's code ran on. Both are null in format 1, where it is `python`.
    #[serde(default)]
    pub runtimes: Roles<Option<Runtime>>,
    pub digests: Digests,
    /// Null in format 1.
    #[serde(default)]
    pub conditions: Option<Conditions>,
    /// Null unless the evaluator is a task's own.
    pub fingerprint: Option<Fingerprint>,
    /// Null except for a production run on a task's final plane.
    pub attempt: Option<Attempt>,
    /// Null except for a run on a benchmark's test split that follows `kernel select`.
    #[serde(default)]
    pub selection: Option<Selection>,
    /// What was given with `--again --reason` for a final smoke run past the limit.
    #[serde(default)]
    pub smoke_reason: Option<String>,
    /// Whether the attempt was given back, because it is certain that the evaluator never started.
    pub rolled_back: bool,
    /// Null unless the run is an attempt.
    pub publication: Option<Publication>,
    /// The last link of the run's hash chain. Null if the store could not be written.
    pub transcript_head: Option<String>,
}

/// What a run was made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// A task with a contract.
    Task,
    /// A task that is one `evaluate.py`.
    SimpleTask,
    /// An evaluator that expects to import its program.
    Wrap,
    /// A sample and the tests of its problem.
    Grade,
    /// Our own evaluator of kernels.
    Kernel,
}

/// How one role's code was built and started.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Runtime {
    /// `python`, a row of the table of languages, or `built_in` for an evaluator in our own binary.
    pub language: String,
    /// The interpreter or compiler. Null for our own binary, which `parlatory_version` names.
    pub toolchain: Option<Toolchain>,
    /// The digest of what was built from the source. Null if nothing was.
    pub build: Option<String>,
    /// How the build ended and what it printed, if it failed. It is untrusted text.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub build_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Toolchain {
    pub executable: String,
    pub version: String,
    pub digest: String,
}

/// All that can change a score, apart from the program. Each value is a digest. Scores are ranked
/// or resumed only where `digest` is the same.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Conditions {
    /// Covers all the others.
    pub digest: String,
    /// The evaluator's code and support files.
    pub evaluator: String,
    /// The values in the plane's part of the contract, with its data's hashes; or a kernel protocol.
    pub data: String,
    /// The limits, layers, variables and mount points that the policy and the contract come to.
    pub limits: String,
    pub interpreter: String,
    /// The names and versions of its packages.
    pub packages: String,
    /// The files that the policy mounts. This and the next two are null if there are none.
    pub mounts: Option<String>,
    /// The files of packages that are installed in editable mode.
    pub editable_packages: Option<String>,
    pub public_artifacts: Option<String>,
    /// The times of the files that were too many or too large to read, which count in place of
    /// their contents. Null if all were read.
    pub unhashed: Option<String>,
}

/// How a run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The evaluator kept to the protocol and left valid results, whatever they say.
    Completed,
    Failed,
    /// The wall clock ran out.
    Timeout,
    /// The evaluator went past the call ceiling.
    RpcLimit,
    /// The supervisor was told to stop, or killed.
    Interrupted,
}

/// Who caused a run to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Blame {
    Candidate,
    Evaluator,
    Host,
}

/// One value for each of a run's two sides.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "RolesOf{T}")]
pub struct Roles<T> {
    pub evaluator: T,
    pub candidate: T,
}

/// The limits that the supervisor and the broker held the run to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunLimits {
    pub wall_clock_seconds: f64,
    pub max_rpc_calls: u64,
    pub reset_timeout_seconds: Option<f64>,
    pub call_timeout_seconds: Option<f64>,
    pub on_fault: OnFault,
}

/// What a role was given to compute with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Granted {
    /// The variables that size the thread pools of BLAS, OpenMP and their kin.
    pub thread_variables: BTreeMap<String, String>,
    /// The UUIDs of its GPUs, in the order in which it numbers them.
    pub gpus: Vec<String>,
}

/// How the candidate's episodes were started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Start {
    /// False with `--cold`, and where there can be no fork server.
    pub warm: bool,
    /// The modules that the fork server had imported. Each may have brought others.
    pub preloaded: Vec<String>,
    /// Those that fell back to a cold start, and so were left to each episode, with the reason.
    pub cold_imports: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Usage {
    pub evaluator: Used,
    /// The sum over its episodes and executions, and the highest of their peaks.
    pub candidate: Used,
    pub episodes: Vec<EpisodeUsed>,
}

/// What a role used. `enforced.memory_bound` says what its peak includes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Used {
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    /// All that it printed, on both streams.
    pub output_bytes: u64,
    /// How much of that is missing from its log.
    pub dropped_output_bytes: u64,
}

/// What the candidate used in one episode.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EpisodeUsed {
    pub cpu_seconds: f64,
    pub peak_memory_bytes: u64,
    /// Whether it was refused a process or a thread. Null without a cgroup to tell.
    pub out_of_processes: Option<bool>,
}

/// The interpreter that ran in the jails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Python {
    pub executable: String,
    pub version: String,
    /// The version of each installed package.
    pub packages: BTreeMap<String, String>,
}

/// Each is the name of a hash function, a colon, and hex digits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Digests {
    /// The contract, `task.md`, the evaluators and the resources.
    pub task: String,
    /// Every file of the task that the evaluator's jail sees.
    pub evaluator: String,
    /// The snapshot that ran.
    pub program: String,
    pub policy: String,
    /// The Python executable and its version.
    pub interpreter: String,
    /// The names and versions of its packages.
    pub packages: String,
    /// The result files, if they were valid.
    pub results: Option<String>,
}

/// The default of a stored flag that older formats lack.
pub fn yes() -> bool {
    true
}

impl Record {
    /// Its `kind`, which format 1 tells by other means.
    pub fn kind(&self) -> Kind {
        self.kind.unwrap_or(match self.fingerprint {
            Some(_) => Kind::Task,
            None if self.task.starts_with("wrap:") => Kind::Wrap,
            None => Kind::Kernel,
        })
    }

    /// The main figure among its metrics.
    pub fn score(&self) -> Option<f64> {
        score(self.metrics.as_ref()?)
    }

    /// The compiler's message, if the program did not build. The evaluator then never started.
    pub fn build_error(&self) -> Option<&str> {
        self.runtimes.candidate.as_ref()?.build_error.as_deref()
    }

    /// Whether this run used up an attempt.
    pub fn spent_attempt(&self) -> bool {
        self.attempt.is_some() && !self.rolled_back
    }

    /// Whether it is a smoke run on the final plane. Its chain then has no calls, and its record
    /// nothing that a candidate could shape but the outcome and the blame.
    pub fn is_withheld(&self) -> bool {
        withholds(self.plane, self.mode)
    }

    /// Whether it is a run in search that a final attempt of the program with this digest can rest on.
    pub fn qualifies(&self, program: &str) -> bool {
        (self.plane, self.mode, self.correct) == (Plane::Search, Mode::Production, Some(true))
            && self.digests.program == program
    }

    /// Whether it lists `other` among its earlier attempts.
    pub fn follows(&self, other: &Self) -> bool {
        self.attempt.iter().any(|it| it.earlier_attempts.contains(&other.run_id))
    }

    /// Brings `publication` up to date with the rest. Stored verdicts are checked against this, so
    /// the words for a condition never change.
    pub fn assess(&mut self) {
        self.publication = self.attempt.as_ref().map(|attempt| {
            let mut reasons = Vec::new();
            if self.outcome != Outcome::Completed {
                reasons.push("the run did not complete".into());
            } else if self.correct != Some(true) {
                reasons.push("`correct` is false".into());
            }
            if let number @ 2.. = attempt.on_same_data().len() + 1 {
                reasons
                    .push(format!("it was attempt {number} on these data, not the first attempt"));
            }
            if attempt.search_run.is_none() {
                reasons.push("the program had no correct production run in search".into());
            }
            if attempt.copy_of_search_data == Some(true) {
                reasons.push("the final data are a copy of the search data".into());
            }
            if let Some(count) = attempt.smoke_programs.filter(|it| *it > MAX_SMOKE_PROGRAMS) {
                reasons.push(format!(
                    "{count} different programs had smoke runs on these data, and at most \
                     {MAX_SMOKE_PROGRAMS} may"
                ));
            }
            Publication::unless(reasons)
        });
    }

    /// Marks it as the host's failure. Nothing that the host has failed to keep may count as a result.
    pub fn fail_for_host(&mut self, error: &dyn fmt::Display) {
        (self.outcome, self.blame) = (Outcome::Failed, Some(Blame::Host));
        self.reason = Some(error.to_string());
        (self.metrics, self.correct, self.feasible) = (None, None, None);
        self.digests.results = None;
        self.assess();
    }

    /// The JSON Schema of `run.json` as it is written, with every key present.
    pub fn schema() -> Schema {
        SchemaGenerator::new(SchemaSettings::default().for_serialize())
            .into_root_schema_for::<Self>()
    }
}

/// Search ranks by `combined_score`. Other evaluators put their main figure first.
pub fn score(metrics: &Map<String, Value>) -> Option<f64> {
    metrics.get("combined_score").or(metrics.values().next())?.as_f64()
}

impl Runtime {
    /// Its toolchain, unless that is Python, which the conditions cover.
    pub fn own_toolchain(&self) -> Option<&Toolchain> {
        self.toolchain.as_ref().filter(|_| self.language != crate::languages::PYTHON)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for Blame {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
