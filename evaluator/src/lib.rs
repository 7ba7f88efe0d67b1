//! The kernel evaluator: it builds a kernel's matrix from what a candidate returns, and scores it.
//!
//! The supervisor reads a bundle, takes a suite from a protocol, and writes them
//! down as a [`job::Job`]. [`job::run`] does the rest inside the evaluator jail:
//!
//! ```text
//! job -> verify --------------> candidate -> client -> the broker's socket
//!     -> score -> scrutiny ---> candidate
//!          |                        |
//!          gp                 gram, kernel
//! ```
//!
//! An [`errand::Errand`] is any other work for that jail: a benchmark's own Python, or a prediction.
//!
//! Every reply is hostile until checked: its size is bounded before anything is built from it.

pub mod baseline;
mod candidate;
mod client;
pub mod errand;
mod evidence;
mod failure;
mod gram;
pub mod job;
pub mod novelty;
pub mod record;
pub mod score;
pub mod script;
mod scrutiny;
pub mod sketch;
pub mod tuning;
pub mod usage;
pub mod verify;

pub use candidate::Candidate;
pub use client::Client;
pub use evidence::{Check, CheckName, EvidenceRecord, Tier};
pub use failure::{Abort, Failure};
pub use gram::{Gram, GramBlocks};
pub use record::EvaluationRecord;
