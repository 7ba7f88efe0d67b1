//! Tunes a bundle's parameters on train, with no model.

use std::ops::ControlFlow;
use std::path::Path;

use parlatory_engine::Error;
use parlatory_engine::run::batch;
use parlatory_evaluator::Bundle;
use parlatory_evaluator::job::Findings;
use parlatory_evaluator::tuning::Space;

use crate::{Examined, Progress, Rank, Result, Scorer, Submission};

/// What each parameter that is tuned costs, on a logarithmic scale.
const PRICE: f64 = 0.001;

pub struct Trial {
    pub bundle: Bundle,
    pub findings: Findings,
    /// The selection score, less the price of the space. `None` if it was not scored.
    pub score: Option<f64>,
}

/// The first trial has the parameters that the bundle came with.
pub struct Tuned(pub Vec<Trial>);

impl Tuned {
    /// The earliest on a tie. One with a failed episode wins only if all have one.
    pub fn best(&self) -> Option<&Trial> {
        let ranked = self.0.iter().filter_map(|trial| {
            let rank = Rank {
                score: trial.score?,
                ..Rank::of(trial.findings.evaluation.as_ref()?)
            };
            Some((trial, rank))
        });
        ranked
            .min_by(|a, b| a.1.order(&b.1))
            .map(|(trial, _)| trial)
    }
}

impl Scorer<'_> {
    /// Verifies and scores up to `budget` trials. They enter the archive as a draft's trials, and
    /// none as a candidate.
    ///
    /// # Panics
    /// Unless this scores train.
    pub fn tune(
        &self,
        submission: &Submission,
        space: &Space,
        budget: usize,
        jobs: usize,
        progress: &Progress<'_>,
    ) -> Result<Tuned> {
        assert!(self.train().is_some(), "only train is tuned on");
        let settings = space.trials(&submission.bundle.parameters, budget);
        let settings = settings.map_err(|problem| {
            let message = format!("its parameters do not fit the space: {problem}");
            Error::invalid(Path::new(&submission.label), message)
        })?;
        let attempt = |(index, parameters)| {
            let mut trial = submission.clone();
            trial.label += &format!(" (trial {index})");
            trial.bundle.parameters = parameters;
            let Examined { findings, .. } = self.examine_with(&trial, &[])?;
            let price = PRICE * (space.path_count() as f64).ln_1p();
            let record = findings.evaluation.as_ref();
            Ok(Trial {
                bundle: trial.bundle,
                score: record.map(|record| self.selection_score(record) - price),
                findings,
            })
        };
        let trials = gather(settings.into_iter().enumerate(), jobs, attempt, progress)?;
        let archive = &mut self.train().expect("this is train").archive;
        archive.add_trials(&submission.bundle, space, &trials)?;
        Ok(Tuned(trials))
    }
}

/// The results of `work` in the order of `items`, or the first error.
pub(crate) fn gather<T, R: Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    jobs: usize,
    work: impl Fn(T) -> Result<R> + Sync,
    progress: &Progress<'_>,
) -> Result<Vec<R>> {
    let (mut results, total) = (Vec::new(), items.len());
    progress(0, total);
    batch::in_order(items, jobs, work, |result| {
        let flow = match result {
            Ok(_) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        };
        results.push(result);
        progress(results.len(), total);
        flow
    });
    results.into_iter().collect()
}
