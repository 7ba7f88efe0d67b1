//! Runs that the store has whole, though the command that made them was killed before it could
//! archive them.

use std::collections::HashMap;

use parlatory_engine::Error;
use parlatory_engine::audit::Audit;
use parlatory_engine::record::{Conditions, Outcome};
use parlatory_engine::store::{Book, Store};
use parlatory_evaluator::job::Report;

use crate::examiner::{is_kernel_run, report};
use crate::{Examined, Result, Submission};

/// By the conditions, which cover the protocol and the split, by the first word of the label, and by
/// the candidate's id.
#[derive(Default)]
pub struct Recalled(HashMap<[String; 3], Examined>);

impl Recalled {
    /// The completed runs on train whose labels start with one of the `prefixes`.
    pub fn of(store: &Store, prefixes: &[&str]) -> Result<Self> {
        let mut found = HashMap::new();
        Audit::open(store, &[Book::Search])?.runs("", |run| {
            let record = &run.record;
            if prefixes.iter().any(|it| record.program.starts_with(it))
                && is_kernel_run(&run)
                && !run.running
                && record.outcome == Outcome::Completed
                && let Some(conditions) = &record.conditions
                && let Ok(Report::Finished { findings, .. }) = report(&run.results()?)
                && let Some(id) = findings.evidence.candidate_id.clone()
            {
                let key = key(conditions, &record.program, id);
                found.insert(key, Examined::new(run.record, *findings));
            }
            Ok::<_, Error>(())
        })?;
        Ok(Self(found))
    }

    pub fn find(&self, conditions: &Conditions, submission: &Submission) -> Option<Examined> {
        let id = submission.bundle.candidate_id();
        (self.0.get(&key(conditions, &submission.label, id))).cloned()
    }
}

/// The rest of a label numbers a trial, and the numbers start again after a kill.
fn key(conditions: &Conditions, label: &str, candidate_id: String) -> [String; 3] {
    let word = label.split(' ').next().unwrap_or_default();
    let unhashed = conditions.unhashed.as_deref().unwrap_or_default();
    [
        conditions.digest.clone() + unhashed,
        word.to_owned(),
        candidate_id,
    ]
}
