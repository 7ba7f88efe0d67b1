//! What a search maximises: the train score, minus the novelty penalty.

use parlatory_evaluator::{EvaluationRecord, novelty};
use parlatory_evaluator_base::Origin;
use parlatory_kernels::Rank;
use parlatory_kernels::archive::{Entry, Group};
use serde::Serialize;

#[derive(Clone, Copy)]
pub struct Objective {
    /// If set, the novelty policy is on.
    pub novelty_threshold: Option<f64>,
}

/// A kernel's scores.
#[derive(Clone, Serialize)]
pub struct KernelScore {
    pub candidate_id: String,
    pub name: String,
    pub score: f64,
    pub search_score: f64,
    pub failed_tasks: usize,
}

impl Objective {
    pub(crate) fn wants_novelty(&self) -> bool {
        self.novelty_threshold.is_some()
    }

    pub(crate) fn penalty(&self, origin: Origin, distance: Option<f64>) -> f64 {
        match (self.novelty_threshold, origin) {
            (Some(threshold), Origin::Discovered) => novelty::penalty(distance, threshold),
            _ => 0.0,
        }
    }

    pub(crate) fn kernel_score(&self, record: &EvaluationRecord) -> KernelScore {
        let metadata = &record.metadata;
        let distance = metadata.novelty.as_ref().and_then(|it| it.functional_novelty);
        KernelScore {
            candidate_id: record.candidate_id.clone(),
            name: metadata.candidate_name.clone(),
            score: record.score,
            search_score: record.score - self.penalty(metadata.origin, distance),
            failed_tasks: record.failures().count(),
        }
    }

    /// The best first.
    pub(crate) fn ranked<'a>(
        &self,
        records: impl Iterator<Item = &'a EvaluationRecord>,
    ) -> Vec<KernelScore> {
        let rank = |kernel_score: &KernelScore| Rank {
            has_failures: kernel_score.failed_tasks > 0,
            score: kernel_score.search_score,
        };
        let mut all: Vec<_> = records.map(|record| self.kernel_score(record)).collect();
        all.sort_by(|a, b| rank(a).order(&rank(b)));
        all
    }

    pub(crate) fn search_score(&self, entry: &Entry) -> Option<f64> {
        Some(entry.score? - self.penalty(entry.origin, entry.functional_novelty))
    }

    /// Those that no other beats on both search score and time, the best first.
    pub(crate) fn frontier<'a>(&self, entries: &'a [Entry]) -> Vec<&'a Entry> {
        let penalised = entries.iter().map(|entry| {
            let mut copy = entry.clone();
            copy.score = self.search_score(entry);
            copy
        });
        let Group(frontier) = Group::ranked(penalised.collect()).frontier();
        let original = |copy: Entry| entries.iter().find(|e| e.candidate_id == copy.candidate_id);
        frontier.into_iter().filter_map(original).collect()
    }
}
