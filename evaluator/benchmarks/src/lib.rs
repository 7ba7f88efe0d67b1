//! What a kernel is scored on.
//!
//! A benchmark with its options fixed is a [`Protocol`]. It gives a [`Suite`] for one split: plain
//! data, which is all that the evaluator's jail sees of the benchmark.
//!
//! A user's benchmark is a directory, which [`custom`] reads. To add a built-in one, write its
//! manifest in `resources/benchmarks/`, a module that makes its episodes, and one entry in
//! `built_in::BUILT_IN`.

mod baseline;
mod built_in;
pub mod custom;
mod error;
mod functions;
mod manifest;
mod options;
mod protocol;
pub mod rollout;
mod scaling;
mod suite;

pub use baseline::Baseline;
pub use error::ProtocolError;
use error::Result;
pub use manifest::{BenchmarkBudget, Provenance, TUNING_TRIALS, VerificationSpec};
pub use options::BenchmarkOptions;
pub use protocol::Protocol;
pub use scaling::{InputRanges, Standardiser};
pub use suite::{
    BenchmarkScript, CustomEpisode, CustomScoring, Episode, EpisodeSet, FAILURE_PENALTY, Fold,
    METRICS, NaiveForecast, ProtocolId, ScoringSpec, Split, Suite, SuiteData, group_of,
};
