//! Works out a run's [`Conditions`]: all that can change its score, apart from the program.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::{Value, json};

use crate::compute::Compute;
use crate::policy::Policy;
use crate::run::Conditions;

/// The settings that can change a score, as the policy and the grant come to them, by the policy's
/// names. One that is unset is absent, so a key that a later release adds changes no digest.
pub struct ScoringLimits(BTreeMap<String, Value>);

impl ScoringLimits {
    /// `call_timeout` holds where the policy has none.
    pub fn of(policy: &Policy, compute: Compute, call_timeout: Option<Duration>) -> Self {
        let run = policy.run_limits(compute, None, call_timeout);
        let mut values: BTreeMap<String, Value> = [
            ("wall_clock_seconds", json!(run.wall_clock_seconds)),
            ("max_rpc_calls", json!(run.max_rpc_calls)),
            ("reset_timeout_seconds", json!(run.reset_timeout_seconds)),
            ("call_timeout_seconds", json!(run.call_timeout_seconds)),
            ("on_fault", json!(run.on_fault)),
            ("preload", json!(policy.preload)),
            ("layers.landlock", json!(policy.layers.landlock)),
            ("layers.seccomp", json!(policy.layers.seccomp)),
            ("layers.cgroup", json!(policy.layers.cgroup)),
        ]
        .map(|(key, value)| (key.to_owned(), value))
        .into();
        for (name, role, gpus) in [
            ("evaluator", &policy.evaluator, compute.evaluator_gpus),
            ("candidate", &policy.candidate, compute.candidate_gpus),
        ] {
            let limits = role.limits(compute);
            let mounts: BTreeSet<_> =
                role.mounts.iter().map(|it| it.components().as_path()).collect();
            let own = [
                ("memory_mib", json!(limits.memory_bytes >> 20)),
                ("cpu_cores", json!(limits.cpu_cores)),
                ("processes", json!(limits.processes)),
                ("open_files", json!(limits.open_files)),
                ("gpus", json!(gpus)),
                ("loopback", json!((!role.loopback).then_some(false))),
                ("tmp", json!(role.tmp)),
                ("shm", json!(role.shm)),
                ("mounts", json!(mounts)),
                ("environment", json!(role.environment)),
            ];
            values.extend(own.map(|(key, value)| (format!("{name}.{key}"), value)));
        }
        values.retain(|_, value| !value.is_null());
        Self(values)
    }

    pub fn digest(&self) -> String {
        crate::digest::digest(json!(self.0).to_string().as_bytes())
    }

    /// Each of these settings that `other` has otherwise. A variable's value may be a secret.
    pub fn differences(&self, other: &Self) -> Vec<String> {
        let keys: BTreeSet<_> = self.0.keys().chain(other.0.keys()).collect();
        let describe = |key: &String| match self.0.get(key) {
            None => format!("no {key}"),
            Some(_) if key.ends_with("environment") => format!("another {key}"),
            Some(value) => format!("{key} = {value}"),
        };
        let keys = keys.into_iter().filter(|key| self.0.get(*key) != other.0.get(*key));
        keys.map(describe).collect()
    }
}

impl Conditions {
    /// Brings `digest` up to date with the rest.
    pub fn with_digest(self) -> Self {
        let digest =
            crate::digest::digest(json!(self.parts().map(|(_, part)| part)).to_string().as_bytes());
        Self { digest, ..self }
    }

    /// The start of its digest, by which a user names it.
    pub fn id(&self) -> &str {
        let digits = self.digest.rsplit(':').next().unwrap_or_default();
        digits.get(..10).unwrap_or(digits)
    }

    /// Words for each part, apart from the limits, that `other` has otherwise.
    pub fn differences(&self, other: &Self) -> impl Iterator<Item = &'static str> {
        let pairs = self.parts().into_iter().zip(other.parts());
        pairs.filter_map(|(ours, theirs)| ours.0.filter(|_| ours != theirs))
    }

    fn parts(&self) -> [(Option<&'static str>, Option<&String>); 8] {
        [
            (Some("another evaluator"), Some(&self.evaluator)),
            (Some("other data"), Some(&self.data)),
            (None, Some(&self.limits)),
            (Some("another Python"), Some(&self.interpreter)),
            (Some("other packages"), Some(&self.packages)),
            (Some("other mounted files"), self.mounts.as_ref()),
            (Some("other editable packages"), self.editable_packages.as_ref()),
            (Some("other public artifacts"), self.public_artifacts.as_ref()),
        ]
    }
}
