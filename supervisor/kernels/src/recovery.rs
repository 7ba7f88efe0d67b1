//! Finds results in the store that the archive lacks.

use std::collections::HashMap;
use std::sync::Mutex;

use parlatory_audit::RunReader;
use parlatory_common::Error;
use parlatory_evaluator::job::JobReport;
use parlatory_record::{Conditions, Outcome};
use parlatory_store::{Partition, Store};

use crate::kernel_run::{is_kernel_run, report};
use crate::{KernelRun, Result, Submission};

/// Runs that completed, but whose command was killed before it could archive them.
///
/// Keyed by the conditions (which cover the protocol and the split), the first word of the label,
/// and the candidate's id.
#[derive(Default)]
pub struct RecoveredRuns(HashMap<[String; 3], KernelRun>);

impl RecoveredRuns {
    /// The completed runs on train whose labels start with one of the `prefixes`.
    pub fn of(store: &Store, prefixes: &[&str]) -> Result<Self> {
        let mut found = HashMap::new();
        RunReader::open(store, &[Partition::Search])?.runs("", |run| {
            let record = &run.record;
            if prefixes.iter().any(|it| record.program.starts_with(it))
                && is_kernel_run(&run)
                && !run.running
                && record.outcome == Outcome::Completed
                && let Some(conditions) = &record.conditions
                && let Ok(JobReport::Finished { findings, .. }) = report(&run.results()?)
                && let Some(id) = findings.evidence.candidate_id.clone()
            {
                let key = key(conditions, &record.program, id);
                found.insert(key, KernelRun::new(run.record, *findings));
            }
            Ok::<_, Error>(())
        })?;
        Ok(Self(found))
    }

    pub fn find(&self, conditions: &Conditions, submission: &Submission) -> Option<KernelRun> {
        let id = submission.bundle.candidate_id();
        self.0.get(&key(conditions, &submission.label, id)).cloned()
    }
}

/// The ids of the runs that rejected each candidate, oldest first. An archive does not name them.
#[derive(Default)]
pub struct Rejections(Mutex<Option<HashMap<String, Vec<String>>>>);

impl Rejections {
    /// The store is read at the first call.
    pub fn runs_of(&self, store: &Store, candidate_id: &str) -> Result<Vec<String>> {
        let mut known = self.0.lock().expect("reading does not panic");
        if known.is_none() {
            let mut found = HashMap::<_, Vec<_>>::new();
            RunReader::open(store, &[Partition::Search])?.runs("", |run| {
                if is_kernel_run(&run)
                    && run.record.correct == Some(false)
                    && let Ok(JobReport::Finished { findings, .. }) = report(&run.results()?)
                    && let Some(id) = findings.evidence.candidate_id
                {
                    found.entry(id).or_default().push(run.record.run_id);
                }
                Ok::<_, Error>(())
            })?;
            *known = Some(found);
        }
        let runs = known.as_ref().and_then(|all| all.get(candidate_id));
        Ok(runs.cloned().unwrap_or_default())
    }
}

/// The rest of a label numbers a trial, and the numbers start again after a kill.
fn key(conditions: &Conditions, label: &str, candidate_id: String) -> [String; 3] {
    let word = label.split(' ').next().unwrap_or_default();
    let unhashed = conditions.unhashed.as_deref().unwrap_or_default();
    [conditions.digest.clone() + unhashed, word.to_owned(), candidate_id]
}
