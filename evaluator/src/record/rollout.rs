//! The results of Bayesian optimisation.

use parlatory_benchmarks::rollout::RolloutLength;
use serde::{Deserialize, Serialize};

use super::FailedEpisode;

/// The means count each failed rollout as one more than the steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollouts {
    #[serde(flatten)]
    pub length: RolloutLength,
    pub regret_auc: f64,
    pub final_regret: f64,
    pub successful_tasks: usize,
    pub failed_tasks: usize,
    pub tasks: Vec<Rollout>,
    pub failures: Vec<FailedEpisode>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub task: String,
    pub regret_auc: f64,
    pub final_regret: f64,
    pub initial_best: f64,
    pub final_best: f64,
    /// The regret at the start and after each step, as a share of the first.
    pub trace: Vec<f64>,
    pub runtime_seconds: f64,
}
