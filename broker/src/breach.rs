//! The ways in which an evaluator can break the protocol.

use thiserror::Error;

use crate::{BadAttachments, JsonError, MAX_FRAME, MAX_ID, Seed};

/// An evaluator's breach of protocol. Resets are numbered from 0, like episodes.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
pub enum Breach {
    #[error("the evaluator sent a bad frame: {0}")]
    BadFrame(#[from] BadFrame),
    #[error(
        "the evaluator went past its ceiling of {ceiling} calls, resets included; \
         make fewer calls or raise max_candidate_rpc_calls"
    )]
    Ceiling { ceiling: u64 },
    #[error(
        "the evaluator made a call before its first reset; \
         begin each episode with {{\"op\": \"reset\", \"seed\": ...}}"
    )]
    CallBeforeReset,
    #[error("the evaluator called interact before execute; start a process first")]
    NoProcess,
    // The precision bounds the message: a seed may fill a frame.
    #[error(
        "the evaluator's reset {index} has seed {sent:.100}, but must have seed {expected:.100}; \
         reset with the declared seeds, in order"
    )]
    WrongSeed { index: u64, expected: Seed, sent: Seed },
    #[error(
        "the evaluator made one more reset than the {declared} that this run declares, with seed \
         {sent:.100}; make fewer, or declare it. Only the first seed may be repeated at the end"
    )]
    UndeclaredReset { declared: u64, sent: Seed },
    #[error("the evaluator made more than the {allowed} resets that this run allows; make fewer")]
    SurplusReset { allowed: u64 },
    #[error("the evaluator never called the candidate; it must reset or execute it at least once")]
    NoCall,
    #[error(
        "the evaluator made {made} of its {declared} declared resets; \
         it must make them all, even after a fault"
    )]
    MissingResets { made: u64, declared: u64 },
}

/// Why a frame is not a call.
#[derive(Clone, Debug, PartialEq, Eq, Error)]
pub enum BadFrame {
    #[error("it is longer than {MAX_FRAME} bytes; split the request into several calls")]
    TooLong,
    #[error("{0}; send one JSON object a line")]
    Json(#[from] JsonError),
    #[error(
        "it must be one object with exactly the keys jsonrpc (\"2.0\"), id, method and params, \
         and optionally attachments"
    )]
    Envelope,
    #[error("id must be a number, a string or null, of at most {MAX_ID} bytes")]
    Id,
    #[error("method must be \"handle\", \"execute\" or \"interact\"")]
    Method,
    #[error(
        "params must be an object with request and, optionally, timeout_seconds and the booleans \
         measure and packed"
    )]
    Params,
    #[error("request must be an object whose op is a non-empty string")]
    Op,
    #[error("a reset's seed must be an integer of at least 0")]
    Seed,
    #[error("timeout_seconds must be a finite number above 0")]
    Timeout,
    #[error("a reset cannot be timed; leave timeout_seconds out")]
    TimedReset,
    #[error("the limit of a process is set when it starts; leave timeout_seconds out of interact")]
    TimedTurn,
    #[error(transparent)]
    Attachments(#[from] BadAttachments),
    #[error("its request for a process is invalid: {0}")]
    Process(String),
}

impl Breach {
    /// The JSON-RPC error code.
    pub fn code(&self) -> i32 {
        use BadFrame::*;
        match self {
            Self::BadFrame(Json(_)) => -32700,
            Self::BadFrame(TooLong | Envelope | Id | Attachments(_)) => -32600,
            Self::BadFrame(Method) => -32601,
            Self::BadFrame(Params | Op | Seed | Timeout | TimedReset | TimedTurn | Process(_)) => {
                -32602
            }
            _ => -32001,
        }
    }
}
