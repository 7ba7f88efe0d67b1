//! Checks that the control kernels get the expected scores and verdicts.

use std::collections::BTreeSet;

use parlatory_benchmarks::SuiteData;
use parlatory_evaluator::CheckName;
use parlatory_evaluator_base::json::Value;
use parlatory_evaluator_base::{Bundle, Contract, Points};

use super::{CheckResult, Checker, failed, in_sample, passed};
use crate::Submission;

/// The relative margin by which a smooth kernel must beat the constant one.
const MARGIN: f64 = 0.01;

impl Checker<'_> {
    pub(super) fn check_reproducible(&self) -> CheckResult {
        for (&split, first) in &self.episodes {
            if *first != self.kernel_runner.raw_episodes(self.protocol, split)? {
                return failed(format_args!(
                    "the episodes of {split} differ from run to run; draw every random number from \
                     split.rng(), and sort what comes from a set or a directory"
                ));
            }
        }
        let (suite, controls) = self.train()?;
        let scores = || self.measure(&controls.smooth, &suite, |record| record.score);
        if scores()? == scores()? {
            passed("a second run gives the same episodes and the same scores")
        } else {
            failed("a kernel's score differs from run to run; seed the evaluator")
        }
    }

    pub(super) fn check_ranking(&self) -> CheckResult {
        let (suite, controls) = self.train()?;
        let smooth = self.measure(&controls.smooth, &suite, |record| record.score)?;
        // With groups, even a constant kernel would have their levels and their common trend.
        let mut pooled = suite.clone();
        if let SuiteData::Episodes(set) = &mut pooled.data {
            set.episodes.iter_mut().flat_map(|it| &mut it.custom).for_each(|it| it.groups.clear());
        }
        let constant = self.measure(&[controls.constant], &pooled, |record| record.score)?;
        let [smooth, constant] =
            [smooth, constant].map(|all| all.into_iter().fold(f64::MIN, f64::max));
        let scores =
            format!("a Matern kernel scores {smooth:.4}, and a constant one {constant:.4}");
        if smooth - constant > MARGIN * constant.abs() {
            passed(scores)
        } else {
            failed(format_args!(
                "{scores}; either the inputs say next to nothing about the target, \
             or a higher score is not a better one"
            ))
        }
    }

    /// The bad kernel is invalid only in the episodes' dimensions, so verification must cover
    /// those.
    pub(super) fn check_rejection(&self) -> CheckResult {
        let raw = self.episodes.values().flatten().map(|episode| &episode.fit_x);
        let all = raw.chain(self.protocol.dataset().map(|dataset| dataset.x()));
        let dimensions: BTreeSet<_> = all.map(Points::dimension).collect();
        let dimensions: Vec<_> = dimensions.into_iter().collect();
        let rejection = |sign: f64| {
            let source = format!(
                "import numpy as np\n\ndef kernel_matrix(x, parameters):\n    \
                 return np.eye(len(x)) * ({sign} if x.shape[1] in {dimensions:?} else 1)\n"
            );
            let submission = Submission {
                label: "kernel check".to_owned(),
                bundle: Bundle::new("check", Contract::Unverified, &source, Value::empty_object()),
            };
            let trials = self.protocol.verification();
            let kernel_run = self.kernel_runner.verify(&submission, trials, &[]);
            kernel_run.map(|kernel_run| kernel_run.findings.evidence.rejection().cloned())
        };
        match (rejection(1.0)?, rejection(-1.0)?) {
            (Some(check), _) => {
                failed(format_args!("a valid kernel failed {}: {}", check.name, check.detail))
            }
            (None, Some(check)) if check.name == CheckName::RandomizedPsd => {
                passed("a kernel with a negative variance is rejected, and its valid twin is not")
            }
            _ => failed(format_args!(
                "a kernel with a negative variance passed verification; \
                 set verification.dimensions to those of the episodes, {dimensions:?}"
            )),
        }
    }

    pub(super) fn check_penalty(&self) -> CheckResult {
        if self.episodes.is_empty() {
            return in_sample();
        }
        let (suite, controls) = self.train()?;
        let Some(failing) = self.measure(&[controls.failing], &suite, |record| record)?.pop()
        else {
            return failed(
                "the evaluator lets a CandidateError out; catch it, and list the episode in failures",
            );
        };
        let losses = failing.losses().expect("it has episodes");
        let penalty = losses.failure_penalty;
        let count = suite.episodes().len();
        if failing.failures().count() != count
            || (losses.mean - penalty).abs() > 1e-9 * penalty.abs()
        {
            return failed(format_args!(
                "a kernel that gives no matrix has the loss {}, and not the penalty of {penalty}",
                losses.mean
            ));
        }
        let smooth =
            self.measure(&controls.smooth, &suite, |record| record.losses().map(|it| it.mean))?;
        if smooth.into_iter().flatten().any(|loss| loss < penalty) {
            passed(format_args!("each of {count} failed episodes counts {penalty}"))
        } else {
            failed(format_args!(
                "at a penalty of {penalty}, failing beats a Matern kernel; raise failure_penalty"
            ))
        }
    }
}
