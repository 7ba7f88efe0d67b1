//! Kernel runs: evaluates bundles in the jails, compares them with the baselines, and archives
//! them.
//!
//! [`KernelRunner`] makes one run. [`Scorer`] is what the commands use: it scores any number of bundles
//! on one split, and only on train does it write to the [`Archive`]. [`tuning`], [`selection`] and
//! [`check`] are built on those two.

pub mod archive;
mod baselines;
pub mod chart;
pub mod check;
pub mod compare;
pub mod selection;

mod auxiliary;
pub mod computation;
mod figures;
mod kernel_run;
mod kernel_runner;
mod kernel_store;
mod ranking;
mod recovery;
mod references;
mod replay;
pub mod scaffold;
mod scorer;
pub mod secret;
mod secret_check;
pub mod slurm;
mod stage;
pub mod tuning;

pub use archive::Archive;
pub use auxiliary::{AUXILIARY_COMMAND, ComputationResult};
pub use baselines::Progress;
pub use figures::figures;
pub use kernel_run::{KernelRun, Submission};
pub use kernel_runner::{EVALUATOR_COMMAND, KERNEL_COMPUTE, KernelRunner};
pub use kernel_store::KernelStore;
use parlatory_common::Result;
pub use ranking::Rank;
pub use replay::replay_evaluator;
pub use scorer::Scorer;
pub use stage::{BUNDLE_SOURCE, runtime};
