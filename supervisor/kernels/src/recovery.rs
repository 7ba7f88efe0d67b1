//! Finds results in the store that the archive lacks.

use std::collections::HashMap;

use parlatory_audit::RunReader;
use parlatory_common::Error;
use parlatory_record::{Conditions, Outcome};
use parlatory_store::{Partition, Store};

use crate::kernel_run::{findings_in, is_kernel_run};
use crate::{KernelRun, Result, Submission};

/// What a store's kernel runs on train had found when it was read.
#[derive(Default)]
pub struct PastRuns {
    /// Runs that completed, but whose command may have been killed before it could archive them.
    ///
    /// Keyed by the conditions (which cover the protocol and the split), the first word of the
    /// label, and the candidate's id.
    recovered: HashMap<[String; 3], KernelRun>,
    /// The ids of the runs that rejected each candidate, oldest first. An archive does not name them.
    pub rejections: HashMap<String, Vec<String>>,
}

impl PastRuns {
    /// Only runs whose labels start with one of the `prefixes` are recovered.
    pub fn read(store: &Store, prefixes: &[&str]) -> Result<Self> {
        let mut past = Self::default();
        RunReader::open(store, &[Partition::Search])?.runs("", |run| {
            let record = &run.record;
            let is_rejection = record.correct == Some(false);
            let is_recoverable = prefixes.iter().any(|it| record.program.starts_with(it))
                && !run.running
                && record.outcome == Outcome::Completed;
            if (is_rejection || is_recoverable)
                && is_kernel_run(&run)
                && let Some(findings) = findings_in(&run.results()?)
                && let Some(id) = findings.evidence.candidate_id.clone()
            {
                if is_rejection {
                    past.rejections.entry(id.clone()).or_default().push(record.run_id.clone());
                }
                if is_recoverable && let Some(conditions) = &record.conditions {
                    let key = key(conditions, &record.program, id);
                    past.recovered.insert(key, KernelRun::new(run.record, findings));
                }
            }
            Ok::<_, Error>(())
        })?;
        Ok(past)
    }

    pub fn recover(&self, conditions: &Conditions, submission: &Submission) -> Option<KernelRun> {
        let id = submission.bundle.candidate_id();
        self.recovered.get(&key(conditions, &submission.label, id)).cloned()
    }
}

/// The rest of a label numbers a trial, and the numbers start again after a kill.
fn key(conditions: &Conditions, label: &str, candidate_id: String) -> [String; 3] {
    let word = label.split(' ').next().unwrap_or_default();
    let unhashed = conditions.unhashed.as_deref().unwrap_or_default();
    [conditions.digest.clone() + unhashed, word.to_owned(), candidate_id]
}
