//! A search's limits, and how much of them it has used.

use serde::Serialize;

use crate::message::TokenUsage;
use crate::{KernelScore, Objective};

/// The budgets count from the start of the search, however often it is resumed.
#[derive(Serialize)]
pub struct SearchSettings {
    /// Without it, the search is one conversation.
    #[serde(flatten)]
    pub evolution: Option<Evolution>,
    pub max_rounds: usize,
    pub max_tool_calls: usize,
    /// Input and output together. No request is sent once they are used up.
    pub max_tokens: Option<u64>,
    #[serde(skip)]
    pub objective: Objective,
    #[serde(skip)]
    pub seed: u64,
    /// What the model is told of the problem.
    #[serde(skip)]
    pub context: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Evolution {
    pub iterations: usize,
    pub rounds_per_iteration: usize,
    pub tool_calls_per_iteration: usize,
}

/// How far a search has come.
#[derive(Serialize)]
pub struct SearchProgress {
    pub iterations: usize,
    /// The one that it is in, from 1. A resumed search goes back to those that failed.
    #[serde(skip)]
    pub current_iteration: usize,
    pub rounds: usize,
    pub tool_calls: usize,
    pub usage: TokenUsage,
    /// The best accepted candidate that it has scored.
    pub best: Option<KernelScore>,
}
