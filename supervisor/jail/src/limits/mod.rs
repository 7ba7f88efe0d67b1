//! How much a jail may use, and what holds it to that.

mod cgroup;
mod delegation;
mod estimate;
mod watcher;

use serde::{Deserialize, Serialize};

pub(crate) use cgroup::Cgroup;
pub use delegation::{Cgroups, available_memory};
pub(crate) use estimate::Estimate;
pub(crate) use watcher::Watcher;

/// The limits of one jail.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    pub memory_bytes: u64,
    pub cpu_cores: f64,
    /// Processes and threads together.
    pub processes: u64,
    /// For each process.
    pub open_files: u64,
}
