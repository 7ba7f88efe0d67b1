//! Kernel runs: it hands bundles to the kernel evaluator in its jail, and sets what comes back
//! beside the baselines and the archive.
//!
//! [`Examiner`] makes one run. [`Scorer`] is what the commands use: it scores any number of bundles
//! on one split, and only on train does it write to the [`Archive`]. [`tuning`], [`choice`] and
//! [`check`] are built on those two.

pub mod archive;
mod baselines;
pub mod check;
pub mod choice;
pub mod compare;
mod earlier_tests;
mod errands;
mod examiner;
mod figures;
mod ranking;
mod recall;
mod references;
mod replay;
pub mod scaffold;
mod scorer;
pub mod secret;
mod shelf;
pub mod slurm;
mod stage;
pub mod tuning;
pub mod usage;

pub use archive::Archive;
pub use baselines::Progress;
pub use errands::{ERRAND_COMMAND, Used};
pub use examiner::{EVALUATOR_COMMAND, Examined, Examiner, GRANT, Submission};
pub use figures::figures;
pub use ranking::Rank;
pub use replay::replay_evaluator;
pub use scorer::Scorer;
pub use shelf::Shelf;
pub use stage::BUNDLE_SOURCE;

type Result<T> = std::result::Result<T, parlatory_engine::Error>;
