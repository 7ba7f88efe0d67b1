//! The task format: contracts, programs, what an evaluator may see and what it must leave.

mod contract;
pub(crate) mod digest;
pub mod draft;
mod fingerprint;
mod json;
mod load;
pub(crate) mod pins;
mod plane;
mod problem;
mod program;
pub(crate) mod public_artifacts;
pub mod results;
pub(crate) mod stray;
pub(crate) mod tree;
mod view;

pub(crate) use contract::CONTRACT_FILE;
pub use contract::{BASELINE, Compute, Contract, PlaneContract, Promotion};
pub use load::Task;
pub use plane::{Mode, Plane};
pub use problem::{Invalid, Problem, shell_word};
pub(crate) use problem::{excerpt, position, utf8};
pub(crate) use program::LIMITS as PROGRAM_LIMITS;
pub use program::{Program, SnapshotError, is_secret};
pub use view::{Entry, View, view};
pub(crate) use view::{hash_file, view_of_directory};
