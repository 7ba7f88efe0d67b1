//! A batch of bundles, in this process or on Slurm. The runs only evaluate. The command finalises
//! their results, so novelty and the archive are the same on either.

use std::ffi::OsString;
use std::path::Path;
use std::sync::OnceLock;

use parlatory_audit::StoredRun;
use parlatory_benchmarks::{Suite, SuiteData, VerificationSpec};
use parlatory_broker::FaultKind;
use parlatory_common::Error;
use parlatory_evaluator::EvaluationRecord;
use parlatory_evaluator::job::BundleFindings;
use parlatory_record::{Compute, digest};
use parlatory_runner::Turn;
use parlatory_runner::batch::Batch;
use parlatory_runtime::Interpreter;
use parlatory_slurm::{ArraySpec, Item, NodeJob, SlurmBatch};
use serde::{Deserialize, Serialize};

use crate::stage::to_json;
use crate::{KERNEL_COMPUTE, KernelRun, KernelRunner, Result, Scorer, Submission};

/// The hidden subcommand that calls [`serve`].
pub const COMMAND: &str = "slurm-kernels";

/// The time that a job allows for a bundle, where only its calls are timed.
const BUNDLE_SECONDS: u64 = 600;

#[derive(Serialize, Deserialize)]
pub struct SharedInput {
    trials: VerificationSpec,
    suite: Suite,
    /// Those of the suite's script, which it does not serialise.
    files: Vec<(String, Vec<u8>)>,
    baseline: Option<EvaluationRecord>,
    private: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub struct BundleInput {
    #[serde(flatten)]
    submission: Submission,
    probes: Vec<usize>,
}

/// Bundles to evaluate on a scorer's suite. An item that is `None` could not be read, and fails.
pub struct BundleBatch<'a, 'b> {
    scorer: &'a Scorer<'b>,
    submissions: Vec<Option<&'a Submission>>,
    /// Covers the suite and its trials. Only Slurm needs it.
    suite_digest: OnceLock<String>,
}

impl<'a, 'b> BundleBatch<'a, 'b> {
    pub fn new(scorer: &'a Scorer<'b>, submissions: Vec<Option<&'a Submission>>) -> Self {
        Self { scorer, submissions, suite_digest: OnceLock::new() }
    }

    fn submission(&self, index: usize) -> Result<&Submission> {
        self.submissions[index].ok_or_else(|| Error::host("evaluate a bundle", "it was not read"))
    }
}

impl Batch for BundleBatch<'_, '_> {
    /// What was found, and the faults of the run that found it.
    type Output = (BundleFindings, Vec<FaultKind>);

    fn count(&self) -> usize {
        self.submissions.len()
    }

    fn earlier(&self, index: usize) -> Result<Option<Self::Output>> {
        let findings = self.scorer.earlier(self.submission(index)?)?;
        Ok(findings.map(|findings| (findings, Vec::new())))
    }

    fn run(&self, index: usize) -> Result<Self::Output> {
        let run = self.scorer.evaluate(self.submission(index)?)?;
        Ok((run.findings, run.faults))
    }

    fn run_in_turn(&self, index: usize, turn: &Turn<'_>) -> Result<Self::Output> {
        let run = self.scorer.evaluate_in_turn(self.submission(index)?, turn)?;
        Ok((run.findings, run.faults))
    }
}

impl SlurmBatch for BundleBatch<'_, '_> {
    type Work = SharedInput;
    type Input = BundleInput;

    fn spec(&self) -> ArraySpec<'_, SharedInput> {
        let kernel_runner = self.scorer.kernel_runner;
        let suite = &self.scorer.suite;
        let files = suite.evaluator().into_iter().flat_map(|script| &script.files);
        ArraySpec {
            command: COMMAND,
            runner: &kernel_runner.runner,
            interpreter: &kernel_runner.interpreter,
            compute: Compute {
                wall_clock_seconds: suite.rules().map_or(BUNDLE_SECONDS, |it| it.run_seconds),
                ..KERNEL_COMPUTE
            },
            work: SharedInput {
                trials: self.scorer.protocol.verification().clone(),
                suite: suite.clone(),
                files: files.map(|(name, bytes)| (name.clone(), bytes.to_vec())).collect(),
                baseline: self.scorer.best_baseline().cloned(),
                private: kernel_runner.private.iter().map(Into::into).collect(),
            },
        }
    }

    fn item(&self, index: usize) -> Result<Item<BundleInput>> {
        let (scorer, submission) = (self.scorer, self.submission(index)?);
        let suite_digest = self
            .suite_digest
            .get_or_init(|| digest(&to_json(&(&scorer.suite, scorer.protocol.verification()))));
        let probes = scorer.probes(submission).to_vec();
        Ok(Item {
            key: digest(&to_json(&(suite_digest, &submission.bundle, &probes))),
            label: submission.label.clone(),
            input: BundleInput { submission: submission.clone(), probes },
        })
    }

    fn output(&self, index: usize, run: StoredRun) -> Result<Self::Output> {
        let results = run.results()?;
        let run = KernelRun::of(&self.submission(index)?.bundle, run.record, &results);
        Ok((run.findings, run.faults))
    }
}

/// Does one job of the array in this directory.
pub fn serve(array: &Path, job: usize) -> Result<()> {
    let (node, mut work, runner) = NodeJob::open::<SharedInput>(array, job)?;
    if let SuiteData::Episodes(set) = &mut work.suite.data
        && let Some(script) = set.rules.as_mut().and_then(|it| it.evaluator.as_mut())
    {
        let files = work.files.into_iter();
        script.files = files.map(|(name, bytes)| (name, bytes.into())).collect();
    }
    let interpreter = Interpreter::find(Some(&node.python), None)?;
    let kernel_runner = KernelRunner::new(runner, interpreter, work.private.iter().map(Path::new));
    node.serve(&kernel_runner.runner, |BundleInput { submission, probes }| {
        let (suite, baseline) = (Some(&work.suite), work.baseline.as_ref());
        Ok(kernel_runner
            .evaluate(&submission, &work.trials, &probes, suite, baseline, None)?
            .run_id)
    })
}
