//! Derives the `conditions` of a run of format 1, which did not record them.

use std::collections::HashMap;

use parlatory_common::Result;
use parlatory_contract::{CONTRACT_FILE, Contract};
use parlatory_record::{Compute, Conditions, Digests, ScoringLimits};
use parlatory_store::chain::Header;

use crate::StoredRun;

/// Caches its results, since many runs share their conditions.
#[derive(Default)]
pub struct Format1(HashMap<[String; 4], Option<Conditions>>);

impl Format1 {
    /// Those of the run with these digests, which `load` fetches. It has no digest of editable
    /// packages or public artifacts, and one of its mounts that no other run's equals.
    pub fn conditions(
        &mut self,
        digests: &Digests,
        load: impl FnOnce() -> Result<StoredRun>,
    ) -> Result<Option<Conditions>> {
        let key = [&digests.evaluator, &digests.policy, &digests.interpreter, &digests.packages];
        let key = key.map(String::clone);
        if !self.0.contains_key(&key) {
            self.0.insert(key.clone(), conditions(&load()?));
        }
        Ok(self.0[&key].clone())
    }
}

fn conditions(run: &StoredRun) -> Option<Conditions> {
    let header = &run.header;
    let contract = run.contract()?;
    let terms = contract.plane(header.plane);
    let conditions = Conditions {
        evaluator: header.fingerprint.as_ref()?.evaluator.clone(),
        data: terms.digest.clone(),
        ..host_conditions(header, terms.compute)
    };
    Some(conditions.with_digest())
}

/// Every condition except the evaluator and the data.
fn host_conditions(header: &Header, compute: Compute) -> Conditions {
    let policy = &header.policy;
    let has_mounts = !(policy.evaluator.mounts.is_empty() && policy.candidate.mounts.is_empty());
    Conditions {
        limits: ScoringLimits::of(policy, compute, None).digest(),
        interpreter: header.digests.interpreter.clone(),
        packages: header.digests.packages.clone(),
        mounts: has_mounts.then(|| "unknown".into()),
        ..Conditions::default()
    }
}

impl StoredRun {
    /// Whether a run of the same evaluator on the same data, with this grant, had these conditions.
    pub fn had_conditions(&self, conditions: &Conditions, compute: Compute) -> bool {
        let header = &self.header;
        let derived = || Conditions {
            evaluator: conditions.evaluator.clone(),
            data: conditions.data.clone(),
            ..host_conditions(header, compute)
        };
        *conditions == header.conditions.clone().unwrap_or_else(|| derived().with_digest())
    }

    /// The contract that its evaluator saw, if it is a task's run.
    pub fn contract(&self) -> Option<Contract> {
        let files = self.evaluator_code().ok()?;
        let file = files.iter().find(|file| file.path == CONTRACT_FILE)?;
        Contract::parse(&self.read(file, usize::MAX).ok()??).ok()
    }
}
