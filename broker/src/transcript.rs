//! The record of each call.

use std::io;
use std::time::Duration;

use bytes::Bytes;

use crate::{Cost, FaultKind, Seed};

/// Receives every counted call, in order.
#[expect(async_fn_in_trait, reason = "the broker runs on one thread")]
pub trait Transcript {
    /// Takes one call. Its reply is already on its way, and the next call waits for this to
    /// return. An error ends the run, and nothing more is recorded.
    async fn record(&mut self, call: Call) -> io::Result<()>;
}

/// One counted call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    /// Its place in the run, from 0.
    pub index: u64,
    /// Its episode, from 0. A refused call starts none.
    pub episode: u64,
    /// The seed, if the call is a reset.
    pub reset: Option<Seed>,
    /// The request's own bytes, without the envelope.
    pub request: Bytes,
    /// The time limit that the evaluator asked for.
    pub timeout: Option<Duration>,
    pub reply: Reply,
    /// When its turn came, since serving began.
    pub started: Duration,
    /// From then until the reply was known. For a reset this includes starting the episode.
    pub duration: Duration,
    /// The candidate's part, with its work since the call before. `None` if it never had the call.
    pub cost: Option<Cost>,
}

/// How a call ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    /// The result's own bytes, without the envelope.
    Result(Bytes),
    /// The candidate failed this call, or an earlier one had cost it the episode.
    Fault { kind: FaultKind, message: String },
    /// The call was a breach.
    Refused { code: i32, message: String },
    /// The run ended first, through no fault of the candidate.
    Unanswered,
}
