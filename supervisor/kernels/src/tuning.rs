//! Tunes a bundle's parameters on train, with no model.

use std::ops::ControlFlow;
use std::path::Path;

use parlatory_common::Error;
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator::tuning::ParameterSpace;
use parlatory_evaluator_base::Bundle;
use parlatory_evaluator_base::json::Value;
use parlatory_runner::batch;
use parlatory_runner::batch::{Done, FromFn, Local, Order};

use crate::archive::{Draft, Trial};
use crate::{Progress, Rank, Result, Scorer, Submission};

/// The penalty for the number of tuned parameters, on a logarithmic scale.
const PARAMETER_PENALTY: f64 = 0.001;

/// The first trial has the parameters that the bundle came with.
pub struct TuningResult(pub Vec<Trial>);

impl Draft {
    /// A sort key that does not depend on timing. The initial parameters come first, and so win a
    /// tie.
    pub fn order(&self, parameters: &Value) -> impl Ord + use<> {
        let text = parameters.canonical();
        (text != self.bundle.parameters.canonical(), text)
    }

    fn with(&self, parameters: Value) -> Bundle {
        let mut bundle = self.bundle.clone();
        bundle.parameters = parameters;
        bundle
    }
}

impl TuningResult {
    /// The earliest on a tie. One with a failed episode wins only if all have one.
    pub fn best(&self) -> Option<&Trial> {
        let ranked = self.0.iter().filter_map(|trial| {
            let rank =
                Rank { score: trial.score?, ..Rank::of(trial.findings.evaluation.as_ref()?) };
            Some((trial, rank))
        });
        ranked.min_by(|a, b| a.1.order(&b.1)).map(|(trial, _)| trial)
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
        space: &ParameterSpace,
        budget: usize,
        jobs: usize,
        progress: &Progress<'_>,
    ) -> Result<TuningResult> {
        let settings = space.trials(&submission.bundle.parameters, budget);
        let settings = settings.map_err(|problem| {
            let message = format!("its parameters do not fit the space: {problem}");
            Error::invalid(Path::new(&submission.label), message)
        })?;
        let draft =
            Draft { bundle: submission.bundle.clone(), space: space.clone(), formulation_id: None };
        self.try_parameters(&draft, &submission.label, settings, jobs, progress)
    }

    /// Makes a trial of each of the `settings`, and archives each as soon as it is made.
    pub fn try_parameters(
        &self,
        draft: &Draft,
        label: &str,
        settings: Vec<Value>,
        jobs: usize,
        progress: &Progress<'_>,
    ) -> Result<TuningResult> {
        let train = || self.train().expect("only train is tuned on");
        let draft_id = train().archive.add_draft(draft)?;
        let attempt = |index: usize| {
            let submission = Submission {
                label: format!("{label} (trial {index})"),
                bundle: draft.with(settings[index].clone()),
            };
            let findings = self.evaluate_with(&submission, &[], None)?.findings;
            let trial = self.trial(draft, submission.bundle, findings);
            train().archive.add_trial(&draft_id, &trial)?;
            Ok(trial)
        };
        gather(settings.len(), jobs, attempt, progress).map(TuningResult)
    }

    /// The archive's trials of a draft that were scored on this suite.
    pub fn earlier_trials(&self, draft: &Draft) -> Result<TuningResult> {
        let train = self.train().expect("only train is tuned on");
        let mut found = train.archive.trials(draft, &self.suite)?;
        found.sort_by_cached_key(|(parameters, _)| draft.order(parameters));
        let trial = |(parameters, findings)| self.trial(draft, draft.with(parameters), findings);
        Ok(TuningResult(found.into_iter().map(trial).collect()))
    }

    fn trial(&self, draft: &Draft, bundle: Bundle, findings: BundleFindings) -> Trial {
        let penalty = PARAMETER_PENALTY * (draft.space.path_count() as f64).ln_1p();
        let record = findings.evaluation.as_ref();
        Trial {
            bundle,
            score: record.map(|record| self.selection_score(record) - penalty),
            findings,
        }
    }
}

/// The results of `work` on each index below `total`, in order, or the first error.
pub(crate) fn gather<R: Send>(
    total: usize,
    jobs: usize,
    work: impl Fn(usize) -> Result<R> + Sync,
    progress: &Progress<'_>,
) -> Result<Vec<R>> {
    let mut results = Vec::new();
    progress(0, total);
    batch::run(
        &FromFn(total, work),
        &Local { jobs, overlaps: false },
        Order::ByIndex,
        false,
        |Done { result, .. }| {
            let flow =
                if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
            results.push(result);
            progress(results.len(), total);
            flow
        },
    )?;
    results.into_iter().collect()
}
