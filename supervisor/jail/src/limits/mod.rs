//! How much a jail may use, and what enforces that.

mod cgroup;
mod delegation;
mod estimate;
mod host_pids;
mod idle;
mod memory_files;
mod meter;
mod pause;
mod sockets;
mod watcher;

use std::sync::LazyLock;
use std::thread;

pub(crate) use cgroup::Cgroup;
pub use delegation::{Cgroups, available_memory};
pub(crate) use estimate::MemoryEstimator;
pub use meter::{Meter, Times};
pub(crate) use pause::STOP_CHECK_INTERVAL;
pub use pause::{time_queued, time_stopped};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use watcher::MemoryWatcher;

/// What holds a jail to its memory limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum MemoryBound {
    /// The kernel. The peak counts scratch files, kernel memory and files that the jail was first to read.
    CgroupV1,
    /// The same, through cgroup v2.
    CgroupV2,
    /// A watcher that samples the jail's processes, files and sockets. It can miss a brief peak.
    BestEffort,
}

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

/// The cores that this process may use, by its affinity and its cgroup.
pub fn cores() -> f64 {
    static CORES: LazyLock<usize> =
        LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES as f64
}
