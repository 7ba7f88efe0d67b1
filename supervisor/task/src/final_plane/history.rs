//! What a store has already done with a task, or with data that are largely its final data.

use std::collections::{BTreeSet, HashSet};

use parlatory_audit::StoredRun;
use parlatory_common::Result;
use parlatory_held_out::{HeldOutKind, UsageLock, earlier_runs};
use parlatory_record::{Fingerprint, HeldOutIdentity, MAX_SMOKE_PROGRAMS};
use parlatory_store::Store;

use super::FinalData;
use super::file_hashes::format_1_runs_on_same_data;
use crate::format::Task;

pub(super) struct FinalHistory {
    /// The spent attempts of the task or on its data, oldest first.
    pub attempts: Vec<StoredRun>,
    /// The ids of those whose data were largely the same.
    pub on_same_data: Vec<String>,
    pub smoke_runs: u64,
    /// The digests of those runs' programs.
    pub smoke_programs: BTreeSet<String>,
    /// These counts are current for as long as it is held.
    pub lock: UsageLock,
}

impl FinalHistory {
    pub fn of(
        store: &Store,
        task: &Task,
        fingerprint: &Fingerprint,
        data: &FinalData,
    ) -> Result<Self> {
        let lock = UsageLock::acquire(store.dir(), HeldOutKind::FinalPlane)?;
        let runs = earlier_runs(store, HeldOutKind::FinalPlane)?;
        let script = task.final_evaluator_sha256.as_deref();
        let ours = HeldOutIdentity::of_task(fingerprint, Some(&data.sketch), script);
        let of_format_1 = format_1_runs_on_same_data(&runs, task, ours)?;
        let is_same = |run: &StoredRun| {
            run.identity().is_some_and(|theirs| {
                ours.shares_data_with(theirs) || of_format_1.contains(&run.record.run_id)
            })
        };

        let (mut attempts, smokes): (Vec<_>, Vec<_>) =
            runs.into_iter().partition(|it| it.record.spent_attempt());
        let is_related = |run: &&StoredRun| {
            is_same(run) || run.identity().is_some_and(|it| ours.shares_source_with(it))
        };
        // Include the attempts that they list, so that a moved and edited task keeps its history.
        let related = attempts.iter().filter(is_related).flat_map(|run| {
            let listed = run.record.attempt.iter().flat_map(|it| &it.earlier_attempts);
            listed.chain([&run.record.run_id]).cloned()
        });
        let related: HashSet<String> = related.collect();
        attempts.retain(|run| related.contains(&run.record.run_id));
        let smokes: Vec<_> = smokes.iter().filter(|run| is_same(run)).collect();
        Ok(Self {
            on_same_data: attempts
                .iter()
                .filter(|run| is_same(run))
                .map(|run| run.record.run_id.clone())
                .collect(),
            attempts,
            smoke_runs: smokes.len() as u64,
            smoke_programs: smokes.iter().map(|run| run.record.digests.program.clone()).collect(),
            lock,
        })
    }

    /// Whether a smoke run of the program with this digest would be one program too many.
    pub fn is_past_smoke_limit(&self, digest: &str) -> bool {
        self.smoke_programs.len() as u64 >= MAX_SMOKE_PROGRAMS
            && !self.smoke_programs.contains(digest)
    }
}
