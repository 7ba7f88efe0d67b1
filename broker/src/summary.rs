//! How serving ended, and what happened on the way.

use std::io;
use std::time::Duration;

use crate::excerpt::excerpt;
use crate::{Breach, Call, Fault, FaultKind, Reply, Seed, Starved};

/// About how much of a request or reply a [`LastCall`] quotes.
const QUOTED_BYTES: usize = 200;

/// A reason, from outside the broker, to stop serving.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Frames already sent are still counted and checked. A call in flight is a `timeout` fault.
    EvaluatorExited,
    /// A call in flight is a `timeout` fault.
    WallClock,
    /// A call in flight is left unanswered.
    Interrupted,
    /// The same.
    Starved(Starved),
}

/// The first cause that ended serving.
#[derive(Debug)]
pub enum End {
    Stopped(Stop),
    Breach(Breach),
    /// A fault under [`OnFault::Void`](crate::OnFault::Void).
    Void(Fault),
    Host(io::Error),
}

impl From<io::Error> for End {
    fn from(error: io::Error) -> Self {
        Self::Host(error)
    }
}

/// What [`serve`](crate::serve) saw.
#[derive(Debug)]
pub struct Summary {
    pub end: End,
    /// The calls counted, resets and a refused call included.
    pub calls: u64,
    /// The seeds of the accepted resets.
    pub resets: Vec<Seed>,
    /// Every fault that cost an episode, each episode's first exception, and the run's first
    /// thousand exceptions.
    pub faults: Vec<Fault>,
    /// How many exceptions `faults` leaves out. The transcript has them all.
    pub unlisted_exceptions: u64,
    /// What the evaluator had yet to do. A breach only if it claims to have finished.
    pub unmet: Option<Breach>,
    pub last_call: Option<LastCall>,
    /// The time that the candidate had for its calls, and that it worked between them.
    pub candidate_time: Duration,
    /// How long the candidate had had the call that was in flight at the end.
    pub in_flight: Option<Duration>,
}

/// The last counted call, short enough to quote. The text is untrusted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LastCall {
    pub index: u64,
    pub request: String,
    /// The result or the error's message. `None` if the call was unanswered.
    pub reply: Option<String>,
    pub fault: Option<FaultKind>,
}

impl From<&Call> for LastCall {
    fn from(call: &Call) -> Self {
        let (reply, fault) = match &call.reply {
            Reply::Result(value) => (Some(&value.json[..]), None),
            Reply::Fault { kind, message } => (Some(message.as_bytes()), Some(*kind)),
            Reply::Refused { message, .. } => (Some(message.as_bytes()), None),
            Reply::Unanswered => (None, None),
        };
        Self {
            index: call.index,
            request: excerpt(&call.request.json, QUOTED_BYTES),
            reply: reply.map(|reply| excerpt(reply, QUOTED_BYTES)),
            fault,
        }
    }
}
