//! What can cost a candidate an episode.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Seed;

/// How a candidate failed a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// `handle` raised, or returned what JSON cannot carry. The process carries on.
    Exception,
    /// Bad bytes on the worker's channel.
    InvalidReply,
    /// The reply does not fit a frame.
    OversizeReply,
    /// The process exited, or the program could not be imported.
    Exited,
    /// A signal ended the process.
    Signal,
    /// The jail passed its memory limit.
    OutOfMemory,
    /// The call ran out of time, or the evaluator abandoned it.
    Timeout,
}

impl fmt::Display for FaultKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One fault of a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fault {
    /// The episode, counted from 0.
    pub episode: u64,
    /// The seed of that episode's reset.
    pub seed: Seed,
    pub kind: FaultKind,
    /// What happened. It may quote the candidate, so treat it as untrusted text.
    pub detail: String,
}
