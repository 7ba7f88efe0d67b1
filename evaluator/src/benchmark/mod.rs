//! What a kernel is scored on.
//!
//! A benchmark with its options fixed is a [`Protocol`]. It gives a [`Suite`] for one split: plain
//! data, and all of the benchmark that the evaluator's jail is handed.
//!
//! A user's benchmark is a directory, which [`custom`] reads. To add a built-in one, write its
//! manifest in `resources/benchmarks/`, a module that makes its episodes, and one entry in
//! `built_in::BUILT_IN`.

mod bbo;
mod built_in;
pub mod custom;
mod enzyme;
mod functions;
mod glucose;
mod greenhouse;
mod laws;
mod manifest;
mod options;
mod patients;
mod protocol;

use std::fmt;
use std::str::FromStr;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::fold::Fold;
use crate::{Dataset, Points, rollout};
use custom::{Rules, Script};

pub use bbo::Objective;
pub use manifest::{Budget, Provenance};
pub use options::Options;
pub use protocol::{Protocol, ProtocolError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    Train,
    Validation,
    Test,
}

/// Names a protocol in a record. Two scores are comparable only if their digests are equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub protocol_name: String,
    pub protocol_version: u32,
    pub protocol_digest: String,
    /// What anyone who reads a score should know.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol_note: Option<String>,
}

/// The data of one split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suite {
    pub stamp: Stamp,
    pub work: Work,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Scored by the likelihood of all its targets.
    InSample(Dataset),
    /// Scored by predictions of targets that are held back.
    Episodes(EpisodeSet),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EpisodeSet {
    /// What Kernaut's records call the benchmark, if anything.
    pub label: Option<String>,
    pub split: Split,
    pub episodes: Vec<Episode>,
    pub rollouts: Option<rollout::Plan>,
    /// How many times the worst episode's CRPS is added to the mean, where that can be chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worst_weight: Option<f64>,
    /// Those of a user's benchmark.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Box<Rules>>,
}

/// One fit and its predictions. The targets are standardised by the fit targets alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episode {
    /// `<family>:seed-<seed>`, `<patient>:loto-<index>`, or in a user's benchmark
    /// `<group>:<split>-<index>`.
    pub name: String,
    /// The fit rows, and then the query rows.
    pub x: Points,
    pub fit_y: Vec<f64>,
    pub query_y: Vec<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fold: Option<Fold>,
}

/// The family or the group in an episode's name.
pub fn group_of(episode: &str) -> &str {
    episode.rsplit_once(':').map_or(episode, |(group, _)| group)
}

impl Split {
    pub const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];
}

impl EpisodeSet {
    /// Whether the episodes of a group are cut from the same rows.
    pub fn has_folds(&self) -> bool {
        self.episodes.iter().any(|episode| episode.fold.is_some())
    }
}

impl Suite {
    /// Empty for a plain dataset.
    pub fn episodes(&self) -> &[Episode] {
        match &self.work {
            Work::InSample(_) => &[],
            Work::Episodes(set) => &set.episodes,
        }
    }

    pub fn rules(&self) -> Option<&Rules> {
        match &self.work {
            Work::InSample(_) => None,
            Work::Episodes(set) => set.rules.as_deref(),
        }
    }

    /// The benchmark's own, if it has one.
    pub fn evaluator(&self) -> Option<&Script> {
        self.rules()?.evaluator.as_ref()
    }

    pub fn split(&self) -> Split {
        match &self.work {
            Work::InSample(_) => Split::Train,
            Work::Episodes(set) => set.split,
        }
    }

    pub fn has_rollouts(&self) -> bool {
        self.rollout_length().is_some()
    }

    pub fn rollout_length(&self) -> Option<rollout::Length> {
        match &self.work {
            Work::Episodes(set) => set.rollouts.as_ref().map(|plan| plan.length),
            _ => None,
        }
    }

    /// About the order of the largest matrix.
    pub fn most_rows(&self) -> usize {
        match &self.work {
            Work::InSample(dataset) => dataset.x().count(),
            Work::Episodes(set) => {
                let pool = set
                    .rollouts
                    .as_ref()
                    .map_or(0, |plan| plan.length.pool_size);
                (set.episodes.iter().map(|episode| episode.x.count())).fold(pool, usize::max)
            }
        }
    }

    /// The most matrices that scoring takes.
    pub fn matrices(&self) -> usize {
        match &self.work {
            Work::InSample(_) => 1,
            Work::Episodes(set) => {
                let steps = set.rollouts.as_ref().map_or(0, |plan| plan.length.steps);
                let each = self.evaluator().map_or(1, |own| own.matrices_per_episode);
                set.episodes.len() * (each + steps)
            }
        }
    }
}

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Split {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(name.into_deserializer())
    }
}
