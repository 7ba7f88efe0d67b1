//! Runs programs against a task's evaluator: singly, in batches, or from a recording.

mod batch;
mod estimate;
mod replay;
mod runner;
mod simple;
mod slurm;

pub use batch::TaskBatch;
pub(crate) use estimate::RunEstimate;
pub use replay::replay_evaluator;
pub(crate) use runner::SMOKE_VARIABLE;
pub use runner::TaskRunner;
pub(crate) use simple::{HIDDEN_NAMES, SEARCH_HASHES};
pub use slurm::{SLURM_COMMAND, serve_slurm_job};
