//! The broker: the only path between an evaluator and a candidate.

mod fault;
mod seed;

pub use fault::{Fault, FaultKind};
pub use seed::Seed;
