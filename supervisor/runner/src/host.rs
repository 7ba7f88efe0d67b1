//! What every run of one supervisor shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parlatory_common::Result;
use parlatory_jail::{Cgroups, Need, cores};
use parlatory_record::policy::Layers;
use parlatory_record::{Compute, Policy};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::base::JailBase;
use crate::batch::Local;
use crate::gpu;
use crate::processes::ProcessAllowance;

/// What this host gives jails under one policy. Make it once, before starting any child process.
pub struct Host {
    pub(super) policy: Policy,
    pub(super) base: JailBase,
    /// `None` if the policy turns cgroups off.
    cgroups: Option<Result<Arc<Cgroups>, parlatory_jail::Error>>,
    allowance: Option<ProcessAllowance>,
    /// Each jail's part of that.
    process_share: AtomicU64,
}

impl Host {
    pub fn new(policy: Policy) -> Self {
        // Descriptors in flight are counted for a whole user, against the sender's soft limit.
        // So are the jails' processes.
        for resource in [Resource::Nofile, Resource::Nproc] {
            let maximum = getrlimit(resource).maximum;
            let current = maximum;
            _ = setrlimit(resource, Rlimit { current, maximum });
        }
        let allowance = ProcessAllowance::measure();
        let cgroups = (policy.layers.cgroup != Need::Off).then(|| Cgroups::acquire().map(Arc::new));
        tracing::info!(
            cgroups = matches!(cgroups, Some(Ok(_))),
            cores = cores(),
            "examined the host"
        );
        Self {
            allowance,
            process_share: allowance.and_then(|it| it.share(1).ok()).unwrap_or(u64::MAX).into(),
            base: JailBase::of_host(),
            cgroups,
            policy,
        }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// For trying other layers. A cgroup that was off at the start cannot be had later.
    pub fn layers_mut(&mut self) -> &mut Layers {
        &mut self.policy.layers
    }

    /// Why jails get no cgroup, although the policy asks for one.
    pub fn cgroup_error(&self) -> Option<&parlatory_jail::Error> {
        self.cgroups.as_ref()?.as_ref().err()
    }

    /// The UUIDs of the GPUs that runs may use, and what is wrong with each of the others.
    pub fn gpus(&self) -> Result<(Vec<String>, Vec<String>)> {
        gpu::available(&self.policy)
    }

    /// How many runs can have the whole of this grant at once. It is at least one.
    pub fn capacity(&self, compute: Compute) -> usize {
        let [evaluator, candidate] =
            [&self.policy.evaluator, &self.policy.candidate].map(|role| role.limits(compute));
        // The two roles take turns on the cores, but hold their memory together.
        let by_cores = cores() / evaluator.cpu_cores.max(candidate.cpu_cores);
        let by_memory =
            parlatory_jail::available_memory() / (evaluator.memory_bytes + candidate.memory_bytes);
        let by_gpus = match compute.evaluator_gpus.saturating_add(compute.candidate_gpus) {
            0 => u64::MAX,
            needed => self.gpus().map_or(0, |(gpus, _)| gpus.len() as u64) / needed,
        };
        let by_processes = self.allowance.map_or(u64::MAX, ProcessAllowance::capacity);
        (by_cores as u64).min(by_memory).min(by_gpus).min(by_processes).max(1) as usize
    }

    /// Shares `ulimit -u` among the jails of `jobs` runs. Gives the share, if the policy asks for more.
    pub fn share_processes(&self, jobs: usize) -> Result<Option<u64>> {
        let Some(allowance) = self.allowance else {
            return Ok(None);
        };
        let share = allowance.share(jobs.max(1) as u64)?;
        self.process_share.store(share, Ordering::Relaxed);
        let wanted = self.policy.evaluator.processes.max(self.policy.candidate.processes);
        Ok((share < wanted.into()).then_some(share))
    }

    /// The executor for `jobs` runs at a time.
    pub fn executor(&self, jobs: usize) -> Local {
        let overlaps = self.allowance.is_none_or(|it| it.allows_overlap(jobs.max(1) as u64));
        Local { jobs, overlaps }
    }

    pub(super) fn process_share(&self) -> u64 {
        self.process_share.load(Ordering::Relaxed)
    }

    pub(super) fn cgroups(&self) -> Result<Option<Arc<Cgroups>>> {
        match &self.cgroups {
            _ if self.policy.layers.cgroup == Need::Off => Ok(None),
            Some(Ok(cgroups)) => Ok(Some(Arc::clone(cgroups))),
            Some(Err(error)) if self.policy.layers.cgroup == Need::Required => {
                Err(error.clone().into())
            }
            _ => Ok(None),
        }
    }
}
