//! The JSON files of AI-Scientist-v3's task format: the contract, and an evaluator's results.
//!
//! It is a separate crate from `task` because an audit checks stored runs by the same rules.

mod contract;
pub mod json;
pub mod results;

pub use contract::{
    Artifact, Artifacts, BASELINE, CAPTURE_FILE, CONTRACT_FILE, Contract, MAX_CONTRACT_BYTES,
    PlaneContract, Promotion, STATEMENT_FILE, SimpleTerms, is_name, is_path,
};
