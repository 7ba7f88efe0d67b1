//! Kernaut's EvaluationRecord. Our own fields are in its metadata.

pub mod loss;
mod rollout;

use std::collections::BTreeMap;

use jiff::Timestamp;
use parlatory_benchmarks::{FAILURE_PENALTY, ProtocolId, Split};
use parlatory_evaluator_base::{Bundle, Origin};
use parlatory_gp::Normal;
pub use rollout::{Rollout, Rollouts};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Tier;
use crate::record::loss::DeclaredLoss;

/// One candidate's score, with the field names that Kernaut uses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EvaluationRecord {
    pub candidate_id: String,
    /// Higher is better.
    pub score: f64,
    pub negative_log_likelihood: f64,
    /// Time to get the matrices and fit them, by the evaluator's clock.
    pub runtime_seconds: f64,
    /// The noise that was fitted.
    pub jitter: f64,
    /// `None` stands for infinity.
    pub condition_number: Option<f64>,
    pub metadata: Metadata,
    #[serde(serialize_with = "crate::evidence::microseconds")]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metadata {
    pub candidate_name: String,
    pub origin: Origin,
    pub tier: Tier,
    #[serde(flatten)]
    pub protocol: ProtocolId,
    /// The run in the store. A baseline is our own code, and has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    #[serde(flatten)]
    pub measures: Measures,
    /// On a user's benchmark only.
    #[serde(flatten)]
    pub declared: Option<DeclaredLoss>,
    /// On test only: whether `kernel select` chose it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selected: Option<bool>,
    /// On train only, like the novelty.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selection_score: Option<f64>,
    #[serde(flatten)]
    pub novelty: Option<Novelty>,
}

impl Metadata {
    /// The fields that the evaluator knows. The supervisor adds the rest.
    pub(crate) fn new(
        bundle: &Bundle,
        tier: Tier,
        protocol: &ProtocolId,
        measures: Measures,
    ) -> Self {
        Self {
            candidate_name: bundle.name.clone(),
            origin: Origin::Discovered,
            tier,
            protocol: protocol.clone(),
            run_id: None,
            measures,
            declared: None,
            selected: None,
            selection_score: None,
            novelty: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Measures {
    Episodes(Box<Episodes>),
    Scripted(Box<Scripted>),
    InSample { noise: f64, n: usize, dimension: usize },
}

/// The means count each failed episode at the penalty.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Episodes {
    pub objective: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub benchmark: Option<String>,
    pub split: Split,
    pub task_count: usize,
    pub successful_tasks: usize,
    pub failed_tasks: usize,
    pub mean_crps: f64,
    pub mean_nlpd: f64,
    pub mean_rmse: f64,
    /// On a user's benchmark only, over the episodes that did not fail.
    #[serde(flatten)]
    pub accuracy: Option<Accuracy>,
    /// On `enzyme` only. As in Kernaut, the worst "domain" is an episode.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worst_domain_crps: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worst_domain_weight: Option<f64>,
    /// Where the episodes are folds, as on `glucose`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub geomean_cgm_nmse: Option<f64>,
    pub tasks: Vec<EpisodeScore>,
    pub failures: Vec<FailedEpisode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bo: Option<Rollouts>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EpisodeScore {
    pub task: String,
    pub crps: f64,
    pub nlpd: f64,
    pub rmse: f64,
    /// Of a fold only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nmse: Option<f64>,
    #[serde(flatten)]
    pub accuracy: Option<Accuracy>,
    pub train_nll: f64,
    pub noise: f64,
    pub amplitude: f64,
    pub condition_number: f64,
    pub runtime_seconds: f64,
    /// For the run's plots, and not part of the record.
    #[serde(skip)]
    pub(crate) predictions: Vec<Normal>,
}

/// How good the predictions are, in the terms of a user's own data.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Accuracy {
    /// The RMSE in the units of the target.
    pub target_rmse: f64,
    /// The share of the query rows that are within their 95% intervals.
    pub coverage: f64,
    /// The number of fit rows: over several episodes, the largest.
    pub fit_rows: usize,
}

/// How far a kernel is from the known ones, with Kernaut's field names.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Novelty {
    /// The distance to the nearest reference. `None` if the kernel failed on the probes.
    pub functional_novelty: Option<f64>,
    pub novelty_threshold: f64,
    pub novelty_passed: bool,
    pub nearest_reference_id: Option<String>,
    pub nearest_reference_name: Option<String>,
    pub skipped_novelty_references: Vec<String>,
    pub novelty_penalty: f64,
}

/// What a benchmark's own evaluator measured.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scripted {
    pub split: Split,
    pub task_count: usize,
    pub successful_tasks: usize,
    pub failed_tasks: usize,
    pub tasks: Vec<ScriptedScore>,
    pub failures: Vec<FailedEpisode>,
    /// A digest of all the points that it asked a matrix for.
    pub inputs_digest: String,
    /// The rest of its metadata.
    pub extra: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScriptedScore {
    pub task: String,
    pub loss: f64,
    #[serde(flatten)]
    pub extra: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FailedEpisode {
    pub task: String,
    /// It may quote the candidate.
    pub error: String,
}

impl Episodes {
    /// The CRPS of every episode by its name, the failed ones at the penalty.
    pub fn crps(&self) -> BTreeMap<&str, f64> {
        let scored = self.tasks.iter().map(|row| (row.task.as_str(), row.crps));
        let failed = self.failures.iter().map(|row| (row.task.as_str(), FAILURE_PENALTY));
        scored.chain(failed).collect()
    }
}

impl EvaluationRecord {
    /// `None` for a plain dataset, and where the benchmark has an evaluator of its own.
    pub fn episodes(&self) -> Option<&Episodes> {
        match &self.metadata.measures {
            Measures::Episodes(episodes) => Some(episodes),
            _ => None,
        }
    }

    pub fn rollouts(&self) -> Option<&Rollouts> {
        self.episodes()?.bo.as_ref()
    }

    /// The episodes that failed, and then the rollouts.
    pub fn failures(&self) -> impl Iterator<Item = &FailedEpisode> {
        let episodes = match &self.metadata.measures {
            Measures::Episodes(all) => &all.failures[..],
            Measures::Scripted(all) => &all.failures,
            Measures::InSample { .. } => &[],
        };
        episodes.iter().chain(self.rollouts().into_iter().flat_map(|all| &all.failures))
    }
}
