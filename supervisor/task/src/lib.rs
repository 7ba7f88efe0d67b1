//! Tasks in AI-Scientist-v3's format: contracts, authoring, environments, runs, ranking and the
//! final attempt.

mod batch;
pub mod check;
mod context;
pub mod environment;
mod estimate;
mod final_plane;
mod format;
mod probe;
mod readiness;
mod replay;
mod runner;
pub mod selection;

pub use batch::{SLURM_COMMAND, TaskBatch, serve_slurm_job};
pub use context::TaskContext;
pub use final_plane::{Attempted, FinalPlane};
pub use format::{Task, draft, view};
pub use replay::replay_evaluator;
pub use runner::TaskRunner;
