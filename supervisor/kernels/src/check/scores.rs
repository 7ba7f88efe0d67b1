//! Checks that the control kernels get the expected scores and verdicts.

use std::collections::BTreeSet;

use parlatory_evaluator::CheckName;
use parlatory_evaluator_base::{Bundle, Points};
use serde_json::json;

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
        let scores = || {
            let records = self.score(controls.smooth.clone(), &suite);
            records.map(|all| all.iter().map(|record| record.score).collect::<Vec<_>>())
        };
        if scores()? == scores()? {
            passed("a second run gives the same episodes and the same scores")
        } else {
            failed("a kernel's score differs from run to run; seed the evaluator")
        }
    }

    pub(super) fn check_ranking(&self) -> CheckResult {
        let (suite, controls) = self.train()?;
        let best = |kernels| {
            let records = self.score(kernels, &suite);
            records.map(|all| all.iter().map(|record| record.score).fold(f64::MIN, f64::max))
        };
        let (smooth, constant) = (best(controls.smooth)?, best(vec![controls.constant])?);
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
            let bundle = json!({"name": "check", "contract": "unverified", "source": source});
            let submission = Submission {
                label: "kernel check".to_owned(),
                bundle: Bundle::parse(&bundle.to_string()).expect("it is a bundle"),
            };
            let trials = self.protocol.verification();
            let kernel_run = self.kernel_runner.evaluate(&submission, trials, &[], None, None);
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
        let Some(failing) = self.score(vec![controls.failing], &suite)?.pop() else {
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
        let smooth = self.score(controls.smooth, &suite)?;
        if smooth.iter().flat_map(|record| record.losses()).any(|losses| losses.mean < penalty) {
            passed(format_args!("each of {count} failed episodes counts {penalty}"))
        } else {
            failed(format_args!(
                "at a penalty of {penalty}, failing beats a Matern kernel; raise failure_penalty"
            ))
        }
    }
}
