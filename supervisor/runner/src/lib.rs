//! A [`RunSpec`] goes in, and a record comes out: two jails, the broker between them, and a verdict.
//!
//! ```text
//! RunSpec -> jail_specs -> jails -> verdict -> outputs
//!                            |
//!                 episodes, execution, prefetch, clocks
//! ```
//!
//! The runner knows nothing of tasks, kernels or languages. Each kind of run builds a [`RunSpec`],
//! which names the candidate's runtime. [`batch`] makes many runs, on any executor.

mod base;
pub mod batch;
mod build;
mod cancel;
pub mod changes;
mod clocks;
mod echo;
mod episodes;
mod evaluator;
mod evaluator_jail;
mod execution;
mod gpu;
mod host;
mod inputs;
mod jail_specs;
mod jails;
mod language_rows;
mod log;
mod logged_jail;
mod nvidia;
mod output_pipe;
mod outputs;
pub mod policy_file;
mod prefetch;
mod processes;
mod run_files;
mod runner;
mod self_test;
mod spares;
mod spec;
mod turns;
mod verdict;
pub mod view;
mod workspace;

pub use build::{BuildError, BuildSpec, Built, find_toolchain};
pub use cancel::Cancel;
pub use echo::Echo;
pub use episodes::Episodes;
pub use evaluator::{Evaluator, Executable, PROXY_PATH, RESULTS_PATH};
pub use host::Host;
pub use inputs::Inputs;
pub use outputs::seal;
pub use run_files::{Files, RUN_FILES, RunFiles};
pub use runner::{RunResult, Runner};
pub use spec::{HeldOut, Judge, Judgement, Observer, RunOptions, RunSpec};
pub use turns::Turn;
