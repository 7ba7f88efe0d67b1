//! A batch of bundles on Slurm. The jobs only evaluate. The command finalises their results, so
//! novelty and the archive are as in a batch on one host.

use std::ffi::OsString;
use std::path::Path;

use parlatory_benchmarks::{Suite, SuiteData, VerificationSpec};
use parlatory_engine::Interpreter;
use parlatory_engine::audit::Stored;
use parlatory_engine::run::slurm::{Item, Notify, Order, Share, Slurm, Spread};
use parlatory_engine::task::Compute;
use parlatory_evaluator::EvaluationRecord;
use parlatory_evaluator_base::Bundle;
use serde::{Deserialize, Serialize};

use crate::stage::to_json;
use crate::{KERNEL_COMPUTE, KernelRun, KernelRunner, Result, Scorer, Submission};

/// The hidden subcommand that calls [`serve`].
pub const COMMAND: &str = "slurm-kernels";

/// The time that a job allows for a bundle, where only its calls are timed.
const BUNDLE_SECONDS: u64 = 600;

#[derive(Serialize, Deserialize)]
struct SharedInput {
    trials: VerificationSpec,
    suite: Suite,
    /// Those of the suite's script, which it does not serialise.
    files: Vec<(String, Vec<u8>)>,
    baseline: Option<EvaluationRecord>,
    private: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
struct BundleInput {
    label: String,
    bundle: Bundle,
    probes: Vec<usize>,
}

impl Scorer<'_> {
    /// Submits jobs for the bundles. Each comes with its index, and whether it has a result
    /// already.
    pub fn spread<'a, 'b>(
        &'a self,
        submissions: impl Iterator<Item = (usize, &'b Submission, bool)>,
        slurm: &Slurm,
        notify: &'a Notify<'a>,
    ) -> Result<Spread<'a>> {
        let (kernel_runner, suite) = (self.kernel_runner, self.suite());
        let trials = self.protocol().verification();
        let terms = parlatory_engine::digest(&to_json(&(suite, trials)));
        let item = |(index, submission, has_result): (usize, &Submission, bool)| {
            let Submission { label, bundle } = submission.clone();
            let probes = self.probes(submission).to_vec();
            Item {
                index,
                key: parlatory_engine::digest(&to_json(&(&terms, &bundle, &probes))),
                label: label.clone(),
                input: BundleInput {
                    label,
                    bundle,
                    probes,
                },
                has_result,
            }
        };
        let files = suite
            .evaluator()
            .into_iter()
            .flat_map(|script| &script.files);
        let files: Vec<_> = files
            .map(|(name, bytes)| (name.clone(), bytes.to_vec()))
            .collect();
        let order = Order {
            command: COMMAND,
            work: SharedInput {
                trials: trials.clone(),
                suite: suite.clone(),
                files,
                baseline: self.best_baseline().cloned(),
                private: kernel_runner.private.iter().map(Into::into).collect(),
            },
            compute: Compute {
                wall_clock_seconds: suite.rules().map_or(BUNDLE_SECONDS, |it| it.run_seconds),
                ..KERNEL_COMPUTE
            },
            interpreter: &kernel_runner.interpreter,
            items: submissions.map(item).collect(),
        };
        Spread::start(&kernel_runner.runner, slurm, order, notify)
    }
}

/// What a job found of this bundle.
pub fn kernel_run(submission: &Submission, run: Stored) -> Result<KernelRun> {
    let results = run.results()?;
    Ok(KernelRun::of(&submission.bundle, run.record, &results))
}

/// Does one job of the array in this directory.
pub fn serve(array: &Path, job: usize) -> Result<()> {
    let (share, mut work, runner) = Share::open::<SharedInput>(array, job)?;
    if let SuiteData::Episodes(set) = &mut work.suite.data
        && let Some(script) = set.rules.as_mut().and_then(|it| it.evaluator.as_mut())
    {
        let files = work.files.into_iter();
        script.files = files.map(|(name, bytes)| (name, bytes.into())).collect();
    }
    let interpreter = Interpreter::find(Some(&share.python), None)?;
    let kernel_runner = KernelRunner::new(runner, interpreter, work.private.iter().map(Path::new));
    share.serve(&kernel_runner.runner, |input: BundleInput| {
        let submission = Submission {
            label: input.label,
            bundle: input.bundle,
        };
        let (suite, baseline) = (Some(&work.suite), work.baseline.as_ref());
        let kernel_run =
            kernel_runner.evaluate(&submission, &work.trials, &input.probes, suite, baseline);
        Ok(kernel_run?.run_id)
    })
}
