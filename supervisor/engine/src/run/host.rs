//! What every run of one supervisor shares.

use std::sync::Arc;

use parlatory_broker::OnFault;
use parlatory_jail::{Cgroups, Need};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{gpu, plan};
use crate::error::Result;
use crate::policy::tables::Base;
use crate::policy::{Layers, Policy};
use crate::task::Compute;

/// What this host gives jails under one policy. Make it once, before starting any child process.
pub struct Host {
    pub(super) policy: Policy,
    pub(super) base: Base,
    /// `None` if the policy turns cgroups off.
    cgroups: Option<std::result::Result<Arc<Cgroups>, parlatory_jail::Error>>,
}

impl Host {
    pub fn new(policy: Policy) -> Self {
        // Descriptors in flight are counted for a whole user, against the sender's soft limit.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let current = maximum;
        _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
        Self {
            base: Base::of_host(),
            cgroups: (policy.layers.cgroup != Need::Off).then(|| Cgroups::acquire().map(Arc::new)),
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

    /// Makes any fault but an exception fail its run, whatever the policy said.
    pub(super) fn void_at_faults(&mut self) {
        self.policy.on_fault = OnFault::Void;
    }

    /// Why jails get no cgroup, although the policy asks for one.
    pub fn cgroup_error(&self) -> Option<&parlatory_jail::Error> {
        self.cgroups.as_ref()?.as_ref().err()
    }

    /// The UUIDs of the GPUs that runs may use.
    pub fn gpus(&self) -> Result<Vec<String>> {
        gpu::available(&self.policy)
    }

    /// How many runs can have the whole of this grant at once. It is at least one.
    pub fn capacity(&self, compute: Compute) -> usize {
        let [evaluator, candidate] =
            [&self.policy.evaluator, &self.policy.candidate].map(|role| role.limits(compute));
        // The two roles take turns on the cores, but hold their memory together.
        let by_cores = plan::cores() / evaluator.cpu_cores.max(candidate.cpu_cores);
        let by_memory =
            parlatory_jail::available_memory() / (evaluator.memory_bytes + candidate.memory_bytes);
        let by_gpus = match compute
            .evaluator_gpus
            .saturating_add(compute.candidate_gpus)
        {
            0 => u64::MAX,
            needed => self.gpus().map_or(0, |gpus| gpus.len() as u64) / needed,
        };
        (by_cores as u64).min(by_memory).min(by_gpus).max(1) as usize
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
