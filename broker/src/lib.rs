//! The broker: the only path between an evaluator and a candidate.
//!
//! [`serve`] takes the evaluator's frames, checks and counts them, hands each request to the
//! [`Candidate`], checks the reply, and gives the whole [`Call`] to a [`Transcript`].
//!
//! ```text
//! evaluator <-> connection <-> wire <-> queue <-> worker <-> episode <-> candidate
//!                                         |
//!                                       rules
//! ```
//!
//! `rules`, `wire`, `body`, `packed`, `execution` and `json` do no I/O. Values are validated in place and
//! relayed byte for byte.
//!
//! Memory is bounded by the request in flight, the budget that all waiting frames share (`spool`),
//! one frame read back from disk, and the validator's keys: each about [`MAX_FRAME`] at worst.

mod body;
mod breach;
mod busy_poll;
mod candidate;
mod channel;
mod clock;
mod connection;
mod direct;
mod episode;
mod excerpt;
mod execution;
mod fault;
mod fault_log;
mod frames;
mod json;
mod lines;
mod listener;
#[cfg(any(test, feature = "oracle"))]
pub mod oracle;
mod packed;
mod queue;
mod recycle;
mod rules;
mod seed;
mod serve;
mod spool;
mod summary;
#[cfg(test)]
mod testing;
mod transcript;
mod wire;
mod worker;

pub use body::{Attachments, BadAttachments, Body, MAX_ATTACHMENTS, check_references};
pub use breach::{BadFrame, Breach};
pub use candidate::{Candidate, Death};
pub use channel::{Channel, SharedBuffer};
pub use clock::{Clock, Cost, Reading, Starved, Stopwatch, WallClock};
pub use excerpt::shorten;
pub use execution::{
    Execute, Interact, MAX_FILES, MAX_PATH_BYTES, MAX_RESULT_BYTES, ProcessReport, ProcessRequest,
    ProcessStatus, Until,
};
pub use fault::{Fault, FaultKind};
pub use json::{JsonError, JsonProblem, MAX_DEPTH, validate};
pub use rules::{CallPosition, OnFault, Resets, RuleState, Rules};
pub use seed::Seed;
pub use serve::serve;
pub use summary::{End, LastCall, Stop, Summary};
pub use transcript::{Call, Method, Reply, Transcript};
pub use wire::reset_in;

/// The size of the longest frame in either direction, with its newline and its attachments.
pub const MAX_FRAME: usize = 64 << 20;
/// The length of the longest id, which leaves every error room in its frame.
const MAX_ID: usize = 1024;
