//! The data of one split, and how it is scored.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use parlatory_evaluator_base::Points;
use parlatory_tables::Dataset;
use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::rollout;

/// The loss of a failed episode, in every metric. It is not a cap: a bad prediction can be worse.
pub const FAILURE_PENALTY: f64 = 2.0;

/// The metrics that the built-in fit measures.
pub const METRICS: [&str; 3] = ["crps", "nlpd", "rmse"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Split {
    Train,
    Validation,
    Test,
}

/// Names a protocol in a record. Two scores are comparable only if their digests are equal.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProtocolId {
    pub protocol_name: String,
    pub protocol_version: u32,
    pub protocol_digest: String,
    /// A caveat that is shown with every score.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protocol_note: Option<String>,
}

/// The data of one split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Suite {
    #[serde(rename = "stamp")]
    pub protocol_id: ProtocolId,
    #[serde(rename = "work")]
    pub data: SuiteData,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SuiteData {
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
    pub rollouts: Option<rollout::RolloutSpec>,
    /// The weight with which the worst episode's CRPS is added to the mean, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worst_weight: Option<f64>,
    /// Set for a user's benchmark.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Box<CustomScoring>>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom: Option<CustomEpisode>,
}

/// What else is known of an episode of a user's benchmark.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CustomEpisode {
    /// What the targets were divided by.
    pub scale: f64,
    /// A number for each row's group, if the rows have groups. No kernel sees it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<usize>,
    /// Only the supervisor scores these.
    #[serde(skip)]
    pub naive: Vec<NaiveForecast>,
}

/// A forecast that uses no kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct NaiveForecast {
    pub name: &'static str,
    /// The mean and the variance at each query row whose series has an earlier row.
    pub moments: Vec<Option<[f64; 2]>>,
}

/// An episode that shares its rows, and so its matrix, with the others of its group.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fold {
    /// The index of each of the episode's rows among the group's rows: a permutation.
    pub rows: Vec<usize>,
    /// The number of leading fit rows that choose the amplitude and the noise, and set the scale.
    pub tuning_rows: usize,
    /// What the targets were divided by. NLPD and RMSE are given in their own unit.
    pub scale: f64,
    /// What the mean squared error is divided by.
    pub reference_variance: f64,
}

/// How a user's benchmark scores a split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CustomScoring {
    #[serde(rename = "terms")]
    pub scoring: ScoringSpec,
    pub run_seconds: u64,
    /// Without one, we fit a Gaussian process.
    pub evaluator: Option<BenchmarkScript>,
    /// Whether the episodes are from a CSV file, and so are fitted as `kernel predict` fits.
    #[serde(default)]
    pub is_table: bool,
}

/// The loss that a user's benchmark declares. The built-in ones take the plain mean of the CRPS.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScoringSpec {
    pub metric: String,
    pub failure_penalty: f64,
    /// Whether only whole groups are independent of each other.
    pub by_group: bool,
    /// The weight of each episode, by name.
    pub weights: BTreeMap<String, f64>,
}

/// A function or a class of the benchmark's Python, and its arguments for one split.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BenchmarkScript {
    pub module: String,
    pub entry: String,
    pub split: Split,
    pub seed: u64,
    pub groups: Vec<String>,
    pub episodes_per_group: usize,
    pub options: Map<String, Value>,
    pub run_seconds: u64,
    pub matrices_per_episode: usize,
    /// Not serialised: they are written into the jail as files.
    #[serde(skip)]
    pub files: Vec<(String, Arc<[u8]>)>,
}

/// The family or the group in an episode's name.
pub fn group_of(episode: &str) -> &str {
    episode.rsplit_once(':').map_or(episode, |(group, _)| group)
}

impl Split {
    pub const ALL: [Self; 3] = [Self::Train, Self::Validation, Self::Test];
}

impl Episode {
    /// The group of each row. Empty if they have none.
    pub fn groups(&self) -> &[usize] {
        self.custom.as_ref().map_or(&[], |custom| &custom.groups)
    }
}

impl EpisodeSet {
    /// Whether the episodes of a group are cut from the same rows.
    pub fn has_folds(&self) -> bool {
        self.episodes.iter().any(|episode| episode.fold.is_some())
    }
}

impl Suite {
    /// `None` for a plain dataset.
    pub fn episode_set(&self) -> Option<&EpisodeSet> {
        match &self.data {
            SuiteData::InSample(_) => None,
            SuiteData::Episodes(set) => Some(set),
        }
    }

    /// Empty for a plain dataset.
    pub fn episodes(&self) -> &[Episode] {
        self.episode_set().map_or(&[], |set| &set.episodes)
    }

    pub fn rules(&self) -> Option<&CustomScoring> {
        self.episode_set()?.rules.as_deref()
    }

    pub fn metric(&self) -> &str {
        self.rules().map_or("crps", |rules| &rules.scoring.metric)
    }

    /// The weight of the worst episode in the score, if it has any.
    pub fn worst_weight(&self) -> Option<f64> {
        self.episode_set()?.worst_weight.filter(|&weight| weight > 0.0)
    }

    /// The benchmark's own evaluator, if it has one.
    pub fn evaluator(&self) -> Option<&BenchmarkScript> {
        self.rules()?.evaluator.as_ref()
    }

    pub fn split(&self) -> Split {
        self.episode_set().map_or(Split::Train, |set| set.split)
    }

    /// Whether it is train without rollouts, where the baselines are chosen.
    pub fn is_plain_train(&self) -> bool {
        self.split() == Split::Train && self.rollout_length().is_none()
    }

    pub fn rollout_length(&self) -> Option<rollout::RolloutLength> {
        Some(self.episode_set()?.rollouts.as_ref()?.length)
    }

    /// About the order of the largest matrix.
    pub fn max_rows(&self) -> usize {
        match &self.data {
            SuiteData::InSample(dataset) => dataset.x().count(),
            SuiteData::Episodes(set) => {
                let pool = self.rollout_length().map_or(0, |length| length.pool_size);
                set.episodes.iter().map(|episode| episode.x.count()).fold(pool, usize::max)
            }
        }
    }

    /// The most matrices that scoring takes.
    pub fn matrices(&self) -> usize {
        match &self.data {
            SuiteData::InSample(_) => 1,
            SuiteData::Episodes(set) => {
                let steps = self.rollout_length().map_or(0, |length| length.steps);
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
