//! Attempts at a task's final plane. These names are a stored format.
//!
//! An attempt is a sealed run whose header has an [`Attempt`]. Nothing else keeps count of them, so
//! they survive whatever keeps the chains.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::record::{Outcome, Record};
use crate::task::{Mode, Plane};

/// Tells one plane of a task from another, wherever the task is copied and however it is worded.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fingerprint {
    /// Covers every file that the plane sees, but for its resources, `task.md`, the contract and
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
    /// From 1, among the store's attempts on these data.
    pub number: u32,
    /// The digest of `evaluate_final.py` alone, as `final_manifest.json` has it.
    pub evaluator_sha256: String,
    /// What was given with `--again --reason`.
    pub reason: Option<String>,
    /// The run ids of the attempts on these data before it, by any evaluator, oldest first.
    pub earlier_attempts: Vec<String>,
    /// How many smoke runs the store had on these data.
    pub smoke_runs: u64,
    /// The id of the program's best correct production run in search.
    pub search_run: Option<String>,
    /// When the program was frozen.
    pub frozen_at: Timestamp,
}

/// Whether an attempt's result may be published, as far as its store knew.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Publication {
    pub eligible: bool,
    /// A sentence for each condition that was not met.
    pub reasons: Vec<String>,
}

impl Fingerprint {
    /// Whether both are of one task, by its directory, its statement or its evaluator.
    pub fn shares_task_with(&self, other: &Self) -> bool {
        self.directory == other.directory
            || self.statement == other.statement
            || self.evaluator == other.evaluator
    }

    /// Whether an attempt with one counts against the other.
    pub fn shares_data_with(&self, other: &Self) -> bool {
        self.data == other.data && (!self.seeds_only || self.shares_task_with(other))
    }

    /// Whether both have the same evaluator and the same data, which a store attempts only once.
    pub fn matches(&self, other: &Self) -> bool {
        self.evaluator == other.evaluator && self.data == other.data
    }
}

impl Record {
    /// Whether this run used up an attempt.
    pub fn spent_attempt(&self) -> bool {
        self.attempt.is_some() && !self.rolled_back
    }

    /// Whether both runs were on the same data, by [`Fingerprint::shares_data_with`].
    pub fn shares_data_with(&self, other: &Self) -> bool {
        let both = self.fingerprint.as_ref().zip(other.fingerprint.as_ref());
        both.is_some_and(|(ours, theirs)| ours.shares_data_with(theirs))
    }

    /// Whether it is a smoke run on the final plane. Its chain then has no calls, and its record
    /// nothing that a candidate could shape but the outcome and the blame.
    pub fn is_withheld(&self) -> bool {
        withholds(self.plane, self.mode)
    }

    /// `publication`, as it stands beside `others`. A merge may have brought an earlier attempt
    /// that this one's store did not know of.
    pub fn publication_among<'a>(
        &self,
        others: impl IntoIterator<Item = &'a Self>,
    ) -> Option<Publication> {
        let mut reasons = self.publication.clone()?.reasons;
        let lists = |later: &Self, earlier: &Self| {
            (later.attempt.iter()).any(|it| it.earlier_attempts.contains(&earlier.run_id))
        };
        let overlooked = others.into_iter().filter(|other| {
            other.spent_attempt()
                && other.shares_data_with(self)
                && other.started_at < self.started_at
                && !lists(self, other)
                && !lists(other, self)
        });
        reasons.extend(overlooked.map(|other| {
            let id = &other.run_id;
            format!("run {id}, of another store, was an earlier attempt on the same data")
        }));
        Some(Publication {
            eligible: reasons.is_empty(),
            reasons,
        })
    }

    /// Brings `publication` up to date with the rest.
    pub(crate) fn assess(&mut self) {
        self.publication = self.attempt.as_ref().map(|attempt| {
            let mut reasons = Vec::new();
            if self.outcome != Outcome::Completed {
                reasons.push("the run did not complete".into());
            } else if self.correct != Some(true) {
                reasons.push("`correct` is false".into());
            }
            if let number @ 2.. = attempt.number {
                reasons.push(format!(
                    "it was attempt {number} on these data, not the first attempt"
                ));
            }
            if attempt.search_run.is_none() {
                reasons.push("the program had no correct production run in search".into());
            }
            Publication {
                eligible: reasons.is_empty(),
                reasons,
            }
        });
    }
}

pub(crate) fn withholds(plane: Plane, mode: Mode) -> bool {
    (plane, mode) == (Plane::Final, Mode::Smoke)
}
