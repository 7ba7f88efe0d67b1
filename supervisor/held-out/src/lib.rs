//! Finds earlier uses of held-out data, for a task's final plane and a benchmark's test split.
//!
//! To use such data, take the [`UsageLock`], read the [`earlier_runs`], compare each one's
//! [`HeldOutIdentity`](parlatory_record::HeldOutIdentity) with your own, and turn the lock into
//! the new run's `HeldOut`. What an earlier use forbids is the caller's to decide.

mod compare;
mod usage;

pub use compare::{Comparison, compare, is_note, sketch_files, sketch_seeds};
pub use usage::{HeldOutKind, HeldOutUse, UsageLock, earlier_runs};
