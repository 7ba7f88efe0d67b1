//! Tasks in AI-Scientist-v3's format. Each module uses only those above it.
//!
//! | module | job |
//! |---|---|
//! | `format` | loads a task's directory, and says what each evaluator sees of it |
//! | [`authoring`] | `init` and `sync`, and the rules for a draft |
//! | [`environment`] | `prepare`: the task's Python packages |
//! | `context` | a task together with a store, a policy and an interpreter |
//! | `run` | builds a `RunSpec` for a run, a batch or a replay |
//! | [`ranking`] | `rank` |
//! | [`final_plane`] | `freeze` and `final` |
//! | [`check`] | `check` |

pub mod authoring;
pub mod check;
mod context;
pub mod environment;
pub mod final_plane;
mod format;
pub mod ranking;
mod run;

pub use context::TaskContext;
pub use format::{Task, view};
pub use run::{SLURM_COMMAND, TaskBatch, TaskRunner, replay_evaluator, serve_slurm_job};
