//! Attempts at held-out data. These names are a stored format.
//!
//! An attempt is a sealed run whose header has an [`Attempt`]. Nothing else keeps count of them, so
//! they survive whatever keeps the chains.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How many different programs may have had smoke runs on the data of an eligible result. Each
/// run tells a few bits of the data, by how it ends.
pub const MAX_SMOKE_PROGRAMS: u64 = 5;

/// Tells one plane of a task from another, wherever the task is copied and however it is worded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fingerprint {
    /// Covers every file that the plane sees, except its resources, `task.md`, the contract and
    /// `.venv`.
    pub evaluator: String,
    /// Covers the plane's resources and its seeds, and in the final plane the public artifacts.
    pub data: String,
    /// Whether the data are seeds and nothing else. Unrelated tasks may well share those.
    pub seeds_only: bool,
    /// The digest of `task.md`.
    pub statement: String,
    /// The task's absolute path.
    pub directory: String,
}

/// What was known of an attempt when it was spent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Attempt {
    /// From 1, among the store's attempts of this task or on these data.
    pub number: u32,
    /// The digest of `evaluate_final.py` alone, as `final_manifest.json` has it.
    pub evaluator_sha256: String,
    /// What was given with `--again --reason`.
    pub reason: Option<String>,
    /// The run ids of the attempts before it, of this task or on these data, oldest first.
    pub earlier_attempts: Vec<String>,
    /// Those of them whose data were largely the same. Null in format 1, where all were.
    #[serde(default)]
    pub earlier_on_same_data: Option<Vec<String>>,
    /// How many smoke runs the store had on these data.
    pub smoke_runs: u64,
    /// How many different programs those were of. Null in format 1.
    #[serde(default)]
    pub smoke_programs: Option<u64>,
    /// Whether the final data were a copy of the search data. Null in format 1.
    #[serde(default)]
    pub copy_of_search_data: Option<bool>,
    /// The id of the program's best correct production run in search.
    pub search_run: Option<String>,
    /// When the program was frozen.
    pub frozen_at: Timestamp,
}

/// How a kernel came to be scored on a benchmark's test split.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Selection {
    /// The digest of the protocol that it was selected under.
    pub protocol: String,
    /// The absolute path of a user's benchmark.
    pub directory: Option<String>,
    /// The digest of a user's data.
    pub data: Option<String>,
    pub rule: String,
    /// The kernel that was selected.
    pub candidate_id: String,
    pub candidate_name: String,
    pub selected_at: Timestamp,
    pub tested_at: Timestamp,
    /// All that were scored on validation, the best first.
    pub finalists: Vec<Finalist>,
    /// What was given with `--again --reason`.
    pub reason: Option<String>,
    /// The tests before it, of this benchmark or on its data, oldest first.
    pub earlier_tests: Vec<EarlierTest>,
    /// When `kernel predict` first used the test rows. Absent unless that was before the test.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub predicted_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Finalist {
    pub candidate_id: String,
    pub candidate_name: String,
    pub is_baseline: bool,
    pub score: f64,
    /// Null for a built-in baseline, which is scored without a jail.
    pub run_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EarlierTest {
    pub protocol: String,
    pub candidate_id: String,
    pub candidate_name: String,
    pub tested_at: Timestamp,
    /// Whether its data were largely the same. Null if that cannot be told.
    pub same_data: Option<bool>,
    /// Its runs. A built-in baseline's test has none in format 1.
    pub run_ids: Vec<String>,
}

/// Whether an attempt's result may be published, as far as its store knew.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    pub eligible: bool,
    /// A sentence for each condition that was not met.
    pub reasons: Vec<String>,
}

impl Publication {
    pub fn unless(reasons: Vec<String>) -> Self {
        Self { eligible: reasons.is_empty(), reasons }
    }
}

impl Attempt {
    /// The ids of the earlier attempts whose data were largely the same.
    pub fn on_same_data(&self) -> &[String] {
        self.earlier_on_same_data.as_ref().unwrap_or(&self.earlier_attempts)
    }
}

impl Selection {
    /// The selected kernel's run on validation.
    pub fn validation_run(&self) -> Option<&String> {
        let selected = self.finalists.iter().find(|it| it.candidate_id == self.candidate_id);
        selected?.run_id.as_ref()
    }
}

impl Fingerprint {
    /// Whether both may be of one task, by its directory, its statement or its evaluator.
    pub fn shares_task_with(&self, other: &Self) -> bool {
        self.directory == other.directory
            || self.statement == other.statement
            || self.evaluator == other.evaluator
    }

    /// Whether both have the same evaluator and the same data, which a store attempts only once.
    pub fn matches(&self, other: &Self) -> bool {
        self.evaluator == other.evaluator && self.data == other.data
    }
}
