//! The tools that tune a kernel's parameters before it is submitted.

use parlatory_benchmarks::TUNING_TRIALS;
use parlatory_broker::shorten;
use parlatory_evaluator::tuning::ParameterSpace;
use parlatory_evaluator_base::json as python;
use parlatory_kernels::archive::{Draft, Trial};
use parlatory_kernels::tuning::TuningResult;
use serde_json::{Value, json};

use super::catalogue::{Object, Optimize, StageDraft, Submit, WithParameters};
use super::{ToolError, ToolResult, Tools, views};

impl Tools<'_, '_> {
    pub(super) fn stage(&mut self, stage: StageDraft) -> ToolResult {
        let fields = Submit {
            name: stage.name,
            contract: stage.contract,
            source: stage.source,
            parameters: stage.initial_parameters,
            parents: stage.parents,
            rationale: stage.rationale,
            formulation_id: stage.formulation_id,
        };
        let draft = Draft {
            bundle: self.validate(&fields)?,
            space: ParameterSpace::parse(&json!(stage.parameter_space).to_string())
                .map_err(of_space)?,
            formulation_id: self.objective.wants_novelty().then_some(fields.formulation_id),
        };
        settings(&draft, 2)?;
        Ok(json!({"draft_id": self.archive.add_draft(&draft)?}))
    }

    pub(super) fn evaluate_draft(&mut self, call: &WithParameters) -> ToolResult {
        let draft = self.draft(&call.draft_id)?;
        let parameters = json!(over_initial(&draft, &call.parameters)).to_string();
        let parameters = python::parse(&parameters).map_err(|it| format!("parameters: {it}"))?;
        let TuningResult(trials) = self.try_each(&draft, vec![parameters])?;
        Ok(self.trial(&trials[0]))
    }

    pub(super) fn optimize(&mut self, call: &Optimize) -> ToolResult {
        let draft = self.draft(&call.draft_id)?;
        let protocol = self.scorer.protocol;
        let stated = protocol.budget().trials();
        let most = protocol.custom().map_or(*TUNING_TRIALS.end(), |_| stated);
        let budget = call.budget.unwrap_or(stated);
        if !(1..=most).contains(&budget) {
            return Err(format!("budget: must be from 1 to {most}").into());
        }
        // The baselines get as many trials as any candidate has had.
        self.scorer.score_baselines(true, Some(budget), &|_, _| {})?;
        let tuned = self.try_each(&draft, settings(&draft, budget)?)?;
        let rejected = tuned.0.iter().filter(|trial| trial.score.is_none());
        let mut counts = json!({"trials": tuned.0.len(), "rejected_trials": rejected.count()});
        // A misspelt path changes no score, so it shows only in the trials that do not win.
        if let Some(last) = tuned.0.last() {
            counts = views::join(counts, views::unread(&last.findings));
        }
        let shown = tuned.best().unwrap_or(&tuned.0[0]);
        Ok(views::join(counts, self.trial(shown)))
    }

    pub(super) fn submit_draft(&mut self, call: &WithParameters) -> ToolResult {
        let draft = self.draft(&call.draft_id)?;
        let parameters = match self.scorer.earlier_trials(&draft)?.best() {
            Some(best) if call.parameters.is_empty() => views::parameters(&best.bundle),
            _ => over_initial(&draft, &call.parameters),
        };
        let bundle = draft.bundle;
        self.submit(&Submit {
            contract: bundle.contract.to_string(),
            rationale: bundle.rationale().to_owned(),
            name: bundle.name,
            source: bundle.source,
            parameters,
            parents: bundle.parents,
            formulation_id: draft.formulation_id.unwrap_or_default(),
        })
    }

    fn draft(&self, id: &str) -> Result<Draft, ToolError> {
        let shown = shorten(id, 80);
        let missing = format!("no draft has the id {shown:?}; stage_candidate makes one");
        Ok(self.archive.draft(id)?.ok_or(missing)?)
    }

    /// A trial of each of the `settings`. Only those that the archive lacks are run.
    fn try_each(&self, draft: &Draft, settings: Vec<python::Value>) -> crate::Result<TuningResult> {
        let key = |trial: &Trial| trial.bundle.parameters.canonical();
        let wanted: Vec<_> = settings.iter().map(python::Value::canonical).collect();
        let TuningResult(mut trials) = self.scorer.earlier_trials(draft)?;
        trials.retain(|trial| wanted.contains(&key(trial)));
        let is_new = |it: &python::Value| trials.iter().all(|trial| key(trial) != it.canonical());
        let missing = settings.into_iter().filter(is_new).collect();

        let label = self.label.clone() + &draft.bundle.name;
        let TuningResult(made) =
            self.scorer.try_parameters(draft, &label, missing, self.jobs, &|_, _| {})?;
        trials.extend(made);
        trials.sort_by_cached_key(|trial| draft.order(&trial.bundle.parameters));
        Ok(TuningResult(trials))
    }

    fn trial(&self, trial: &Trial) -> Value {
        let parameters = json!({"parameters": views::parameters(&trial.bundle)});
        views::join(parameters, self.outcome(&trial.findings))
    }
}

fn settings(draft: &Draft, budget: usize) -> Result<Vec<python::Value>, String> {
    draft.space.trials(&draft.bundle.parameters, budget).map_err(of_space)
}

fn of_space(problem: parlatory_evaluator_base::InputError) -> String {
    format!("parameter_space: {problem}")
}

fn over_initial(draft: &Draft, changes: &Object) -> Object {
    let mut parameters = views::parameters(&draft.bundle);
    parameters.extend(changes.clone());
    parameters
}
