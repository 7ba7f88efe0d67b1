//! The kernel evaluator: it builds a kernel's matrix from what a candidate returns, and scores it.
//!
//! The supervisor reads a bundle, takes a suite from a protocol, and writes them
//! down as a [`job::EvaluationJob`]. [`job::run`] does the rest inside the evaluator jail:
//!
//! ```text
//! job -> verify --------------> candidate -> client -> the broker's socket
//!     -> score -> spot_check -> candidate -> gram
//! ```
//!
//! An [`auxiliary::AuxiliaryJob`] is any other work for that jail: a benchmark's own Python, or a prediction.
//!
//! The crates in this directory do the rest: `gp` the mathematics, `benchmarks` the suites,
//! `tables` the data files, and `base` the types that all of them share.
//!
//! Every reply is hostile until checked: its size is bounded before anything is built from it.

pub mod auxiliary;
pub mod baseline;
mod candidate;
mod client;
pub mod computation;
mod evidence;
mod failure;
mod gram;
pub mod job;
pub mod novelty;
pub mod plot;
pub mod record;
pub mod score;
pub mod script;
mod spot_check;
pub mod tuning;
pub mod verify;

pub use candidate::Candidate;
pub use client::Client;
pub use evidence::{Check, CheckName, EvidenceRecord, Tier};
pub use failure::{Abort, Failure};
pub use gram::{GramBlocksFn, GramFn};
pub use record::EvaluationRecord;
