//! The record of each call.

use std::time::Duration;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::{Body, Cost, FaultKind, Seed};

/// Receives every counted call, in order.
#[expect(async_fn_in_trait, reason = "the broker runs on one thread")]
pub trait Transcript {
    /// Takes one call. Its reply is already on its way, and the next call waits for this to
    /// return. An error ends the run, and nothing more is recorded.
    async fn record(&mut self, call: Call) -> io::Result<()>;
}

/// What a call asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    /// An answer from the process of the current episode.
    #[default]
    Handle,
    /// A whole process in a new jail.
    Execute,
    /// A turn with that process.
    Interact,
}

impl Method {
    pub fn is_handle(&self) -> bool {
        *self == Self::Handle
    }
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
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
    pub method: Method,
    pub request: Body,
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
    Result(Body),
    /// The candidate failed this call, or an earlier one had cost it the episode.
    Fault {
        kind: FaultKind,
        message: String,
    },
    /// The call was a breach.
    Refused {
        code: i32,
        message: String,
    },
    /// The run ended first, through no fault of the candidate.
    Unanswered,
}
