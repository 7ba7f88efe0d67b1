//! How many jobs a batch becomes, and what each asks for.

use std::fmt;

use parlatory_record::{Compute, Policy};

/// Slurm's default `MaxArraySize` is 1,001.
const MAX_JOBS: usize = 1_000;
/// Short jobs start sooner, and fit the limits of most partitions.
const JOB_SECONDS: f64 = 3_600.0;
/// For each run, beside its wall clock: to build the jails, and to hand the run back.
const OVERHEAD_SECONDS: f64 = 60.0;
const SUPERVISOR_MIB: u64 = 512;
const YEAR_MINUTES: u64 = 365 * 24 * 60;

/// A job makes one run at a time.
#[derive(Debug, PartialEq)]
pub struct ArraySize {
    pub jobs: usize,
    pub per_job: usize,
    pub cpus: u64,
    pub memory_mib: u64,
    pub gpus: u64,
    pub minutes: u64,
}

impl ArraySize {
    /// `count` is at least 1.
    pub fn of(count: usize, per_job: Option<usize>, policy: &Policy, compute: Compute) -> Self {
        let wall_clock = policy.wall_clock_seconds.unwrap_or(compute.wall_clock_seconds as f64);
        let seconds = wall_clock + OVERHEAD_SECONDS;
        let per_job = per_job.unwrap_or_else(|| {
            // The root spreads a small batch too, which would fit in one job.
            let spread = (count as f64).sqrt().ceil().min(JOB_SECONDS / seconds);
            (spread as usize).max(count.div_ceil(MAX_JOBS))
        });
        let per_job = per_job.min(count);
        let [evaluator, candidate] =
            [&policy.evaluator, &policy.candidate].map(|role| role.limits(compute));
        Self {
            jobs: count.div_ceil(per_job),
            per_job,
            // The two roles take turns on the cores, but hold their memory together.
            cpus: evaluator.cpu_cores.max(candidate.cpu_cores).ceil() as u64,
            memory_mib: ((evaluator.memory_bytes + candidate.memory_bytes) >> 20) + SUPERVISOR_MIB,
            gpus: compute.evaluator_gpus.saturating_add(compute.candidate_gpus),
            minutes: ((per_job as f64 * seconds / 60.0).ceil() as u64).min(YEAR_MINUTES),
        }
    }
}

impl fmt::Display for ArraySize {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{} job(s) for a grant of {} core(s), {} MiB, {} GPU(s) and {} min each",
            self.jobs, self.cpus, self.memory_mib, self.gpus, self.minutes
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRANT: Compute = Compute {
        evaluator_gpus: 1,
        candidate_gpus: 2,
        cpu_cores: 4,
        memory_gb: 8,
        wall_clock_seconds: 120,
        max_calls: 1,
    };

    fn size(count: usize, per_job: Option<usize>, wall_clock_seconds: u64) -> ArraySize {
        let compute = Compute { wall_clock_seconds, ..GRANT };
        ArraySize::of(count, per_job, &Policy::default(), compute)
    }

    #[test]
    fn a_job_asks_for_one_runs_grant_and_the_time_of_all() {
        let expected =
            ArraySize { jobs: 4, per_job: 5, cpus: 4, memory_mib: 16_896, gpus: 3, minutes: 15 };
        assert_eq!(size(20, None, 120), expected);
    }

    #[test]
    fn a_policy_takes_the_place_of_the_contract() {
        let mut policy = Policy { wall_clock_seconds: Some(30.0), ..Policy::default() };
        (policy.evaluator.cpu_cores, policy.candidate.cpu_cores) = (Some(0.5), Some(1.5));
        policy.candidate.memory_mib = Some(100);
        let size = ArraySize::of(1, None, &policy, GRANT);
        assert_eq!((size.cpus, size.memory_mib, size.minutes), (2, 8_804, 2));
    }

    #[test]
    fn any_batch_fits_the_default_array_limit_with_no_idle_job() {
        for count in [1, 2, 999, 1_000, 1_001, 5_000, 1_000_001] {
            for seconds in [120, 600, 86_400, u64::MAX] {
                let size = size(count, None, seconds);
                assert!(size.jobs <= 1_000 && size.minutes <= YEAR_MINUTES);
                assert!(((size.jobs - 1) * size.per_job + 1..).contains(&count));
                assert!(size.jobs * size.per_job >= count);
            }
        }
        let shape = |size: ArraySize| (size.jobs, size.per_job, size.minutes);
        assert_eq!(shape(size(5_000, None, 120)), (250, 20, 60));
        assert_eq!(shape(size(5_000, None, 3_600)), (1_000, 5, 305));
        assert_eq!(shape(size(7, Some(3), 120)), (3, 3, 9));
        assert_eq!(shape(size(7, Some(100), 120)), (1, 7, 21));
    }
}
