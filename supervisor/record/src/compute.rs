//! The resources that a run is granted.

/// What a run may use. A contract's integers have any size; these saturate at `u64::MAX`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compute {
    /// GPUs for the evaluator alone.
    pub evaluator_gpus: u64,
    /// GPUs for the candidate alone.
    pub candidate_gpus: u64,
    /// Cores, for each jail.
    pub cpu_cores: u64,
    /// GiB, for each jail.
    pub memory_gb: u64,
    /// The limit on the whole run.
    pub wall_clock_seconds: u64,
    /// The call ceiling. Resets count.
    pub max_calls: u64,
}
