//! The kernel evaluator: it builds a kernel's matrix from what a candidate returns, and scores it.
//!
//! The supervisor reads a [`Bundle`], takes a [`benchmark::Suite`] from a protocol, and writes them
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

mod array;
pub mod baseline;
pub mod benchmark;
mod bundle;
mod candidate;
mod client;
mod contract;
pub mod dataset;
pub mod errand;
mod evidence;
mod failure;
mod file;
mod fold;
pub mod gp;
mod gram;
pub mod job;
pub mod json;
pub mod kernel;
mod limits;
pub mod loss;
pub mod novelty;
mod points;
mod problem;
pub mod record;
pub mod rng;
pub mod rollout;
pub mod score;
pub mod script;
mod scrutiny;
mod secret;
mod simd;
pub mod sketch;
pub mod stats;
pub mod tuning;
pub mod usage;
pub mod verify;

pub use baseline::Baseline;
pub use bundle::{Bundle, NOTES, Origin, Wrapping, id_of};
pub use candidate::Candidate;
pub use client::Client;
pub use contract::Contract;
pub use dataset::Dataset;
pub use evidence::{Check, CheckName, EvidenceRecord, Tier};
pub use failure::{Abort, Failure};
pub use file::{FileError, read_text};
pub use gram::{Blocks, Gram, GramBlocks};
pub use points::Points;
pub use problem::Problem;
pub use record::EvaluationRecord;
pub use secret::Secret;

/// The same few hundred cases on every run, so that a failure always reproduces.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
