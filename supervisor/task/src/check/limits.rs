//! Whether a production run will fit the call ceiling and the wall clock.

use parlatory_audit::RunReader;
use parlatory_common::Verdict::{Failed, Passed, Skipped};
use parlatory_common::{Result, shell_word};
use parlatory_contract::CONTRACT_FILE;
use parlatory_record::{Mode, Record};
use parlatory_store::Partition;

use super::CheckResult;
use super::runs::{CallSummary, RunChecks, ceiling_place};
use crate::context::TaskContext;
use crate::ranking::Ranking;
use crate::run::RunEstimate;

const NAME: &str = "call_ceiling";

impl RunChecks<'_> {
    /// A smoke run can show that the ceiling is too low. Its episodes may be shorter than real ones,
    /// so only a production run can show that it is enough.
    pub(super) fn check_ceiling(
        &self,
        smoke: &Record,
        summary: &CallSummary,
    ) -> Result<CheckResult> {
        let plane = smoke.plane;
        let contract = &self.task.contract;
        let terms = contract.plane(plane);
        let policy = self.runner.policy();
        let ceiling = terms.compute.max_calls;
        let result =
            |verdict, detail: String| self.result(NAME, smoke, verdict, CONTRACT_FILE, detail);
        let without_file = |verdict, detail| CheckResult { file: None, ..result(verdict, detail) };

        let [short, production] = [Mode::Smoke, Mode::Production].map(|it| terms.resets(it).len());
        // An evaluator that repeats its first seed in smoke will do so in production.
        let episodes = summary.resets + production as u64 - short as u64;
        let least = (summary.calls * episodes).div_ceil(summary.resets);
        if least > ceiling {
            let need = if smoke.is_withheld() { "more".into() } else { least.to_string() };
            let detail = format!(
                "is {ceiling}, and at the smoke run's rate production needs {need}; raise it"
            );
            return Ok(result(Failed, detail).at(ceiling_place(plane)));
        }

        let context =
            TaskContext::of(&self.runner, self.task.clone(), self.given, &self.interpreter, None)?;
        let ranking = Ranking::of(&context, None)?;
        let Some(real) = ranking.best_run(&smoke.digests.program) else {
            let detail = format!(
                "a smoke run cannot tell whether {ceiling} calls are enough; run `parlatory run {}`, \
                 and check again",
                shell_word(self.given)
            );
            return Ok(without_file(Skipped, detail));
        };
        let real = RunReader::open(&context.store, &[Partition::Search])?.find(&real.run_id)?;
        let estimate = RunEstimate::of(&real, contract, plane)?;
        Ok(match estimate.exceeded_limit(&policy.run_limits(terms.compute, None, None)) {
            Some((key, need)) => result(Failed, format!("program_0 {need}; raise it")).at(key),
            None => {
                let RunEstimate { calls, basis, .. } = estimate;
                let detail = format!(
                    "the ceiling is {ceiling} calls, and program_0 needs about {calls}, judging by search run {basis}"
                );
                without_file(Passed, detail)
            }
        })
    }
}
