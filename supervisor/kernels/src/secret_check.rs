//! Catches a table of answers on a benchmark whose seeds are public: a kernel that leads the
//! baselines there is scored again on episodes that nobody can know.

use parlatory_benchmarks::{BenchmarkOptions, Suite};
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator::{Check, CheckName, EvaluationRecord, baseline};
use parlatory_evaluator_base::Secret;
use parlatory_evaluator_base::rng::Generator;
use parlatory_evaluator_base::stats::mean;

use crate::auxiliary::invalid;
use crate::compare::differences;
use crate::{Result, Scorer, Submission};

/// Fewer would not show the loss of an advantage on a split of five episodes.
const EPISODES_PER_FAMILY: usize = 10;
/// The chance of rejecting a kernel that is as good on secret episodes as on public ones.
const FALSE_ALARM: f64 = 0.001;
const PERMUTATIONS: usize = 20_000;

/// The secret episodes, and the record on them of the baseline that is best on the public ones.
pub(crate) struct SecretEpisodes {
    suite: Suite,
    baseline: EvaluationRecord,
}

impl Scorer<'_> {
    /// From now on, [`Self::evaluate`] also scores on episodes from `secret`. Call it after
    /// [`Self::score_baselines`], for a protocol whose seeds are public.
    pub fn check_on_secret_episodes(&mut self, secret: Secret) -> Result<()> {
        let episodes_per_family = Some(EPISODES_PER_FAMILY);
        let more =
            self.protocol.with(&BenchmarkOptions { episodes_per_family, ..Default::default() });
        // Very large episodes leave no room for more of them.
        let protocol = more.unwrap_or_else(|_| self.protocol.clone()).with_secret(secret);
        let suite = protocol.and_then(|protocol| protocol.suite(self.suite.split(), None));
        let suite = suite.map_err(invalid(self.protocol))?;
        let best = self.best_baseline().map(|record| &record.candidate_id);
        let best = self.baselines.iter().find(|(_, record)| Some(&record.candidate_id) == best);
        let baseline = best.and_then(|(best, _)| baseline::score(best, &suite));
        self.secret_episodes = baseline.map(|baseline| SecretEpisodes { suite, baseline });
        Ok(())
    }

    /// Rejects the bundle if it leads the best baseline only on the public episodes.
    pub(crate) fn check_advantage(
        &self,
        submission: &Submission,
        findings: &mut BundleFindings,
    ) -> Result<()> {
        let (Some(secret), Some(record), Some(best)) =
            (&self.secret_episodes, &findings.evaluation, self.best_baseline())
        else {
            return Ok(());
        };
        let Some(public) = differences(record, best).filter(|all| mean(all) < 0.0) else {
            return Ok(());
        };
        let trials = self.protocol.verification();
        let suite = Some(&secret.suite);
        let again =
            self.kernel_runner.evaluate(submission, trials, &[], suite, None, None)?.findings;
        let unseen = again.evaluation.and_then(|record| differences(&record, &secret.baseline));
        let detail = match (unseen, again.evidence.rejection()) {
            (Some(unseen), _) if is_advantage_gone(&public, &unseen) => format!(
                "its CRPS differs from that of {} by {:+.4} on the public episodes, but by {:+.4} \
                 on {} secret ones, which chance does not explain; it may look the answers up",
                best.metadata.candidate_name,
                mean(&public),
                mean(&unseen),
                unseen.len()
            ),
            (_, Some(check)) => {
                format!("on secret episodes it failed {}: {}", check.name, check.detail)
            }
            _ => return Ok(()),
        };
        findings.evidence.add(Check::new(CheckName::SecretEpisodes, false, detail));
        findings.evaluation = None;
        Ok(())
    }
}

/// Whether over half of a lead is lost, and more than a permutation test puts down to chance. Both
/// are a kernel's losses less the baseline's.
fn is_advantage_gone(public: &[f64], secret: &[f64]) -> bool {
    let mut pooled = [public, secret].concat();
    let observed: f64 = public.iter().sum();
    let mut generator = Generator::new(0);
    let is_as_good = |_: &usize| {
        for place in 0..public.len() {
            let other = place + generator.below(pooled.len() - place);
            pooled.swap(place, other);
        }
        pooled[..public.len()].iter().sum::<f64>() <= observed
    };
    mean(secret) > mean(public) / 2.0
        && ((0..PERMUTATIONS).filter(is_as_good).count() as f64) < FALSE_ALARM * PERMUTATIONS as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lead_that_is_luck_or_lasts_is_kept_and_one_from_a_table_is_not() {
        let mut generator = Generator::new(1);
        let mut draw = |count, mean: f64| -> Vec<_> {
            (0..count).map(|_| mean + 0.1 * generator.normal()).collect()
        };
        for lead in [0.0, -0.05].repeat(10) {
            assert!(!is_advantage_gone(&draw(10, lead), &draw(50, lead)));
        }
        assert!(is_advantage_gone(&draw(5, -0.5), &draw(50, 0.0)));
        let half_known = [draw(5, -0.5), draw(5, 0.0)].concat();
        assert!(is_advantage_gone(&half_known, &draw(50, 0.0)));
    }
}
