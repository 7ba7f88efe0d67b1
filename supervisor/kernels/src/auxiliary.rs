//! The runs that score no candidate: a benchmark's own Python, and computing with a kernel.

use std::path::Path;

use parlatory_benchmarks::custom::{EpisodeSource, RawEpisode};
use parlatory_benchmarks::{Protocol, ProtocolError, Split, Suite, rollout};
use parlatory_common::Error;
use parlatory_evaluator::auxiliary::{AuxiliaryJob, AuxiliaryOutput, NUMBERS_FILE, OUTPUT_FILE};
use parlatory_evaluator::baseline::ScoredBaselines;
use parlatory_evaluator::computation::Computation;
use parlatory_evaluator::job::{EvaluationJob, JOB_FILE};
use parlatory_evaluator::{Abort, Check, CheckName};
use parlatory_evaluator_base::json::Value;
use parlatory_evaluator_base::{Bundle, Contract, Secret, array};
use parlatory_record::Blame;
use parlatory_runner::{Judgement, RunResult};
use parlatory_store::ResultFile;
use parlatory_store::results::Results;

use crate::kernel_run::bytes_of;
use crate::kernel_runner::{self, KernelRunSpec};
use crate::stage::to_json;
use crate::{KernelRunner, Result, Submission, secret};

/// The hidden subcommand that runs an [`AuxiliaryJob`].
pub const AUXILIARY_COMMAND: &str = "kernel-errand";

/// The numbers of a [`Computation`], or the check that the bundle failed.
pub type ComputationResult = std::result::Result<Vec<f64>, Check>;

impl KernelRunner {
    /// The data of `split`. Episodes that come from Python are made in a run of their own.
    pub fn suite(
        &self,
        protocol: &Protocol,
        split: Split,
        rollouts: Option<rollout::RolloutLength>,
    ) -> Result<Suite> {
        match protocol.suite(split, rollouts) {
            Err(ProtocolError::Scripted(_)) => {
                protocol.suite_of(split, &self.raw_episodes(protocol, split)?)
            }
            suite => suite,
        }
        .map_err(invalid(protocol))
    }

    pub(crate) fn raw_episodes(
        &self,
        protocol: &Protocol,
        split: Split,
    ) -> Result<Vec<RawEpisode>> {
        match protocol.episode_source(split).map_err(invalid(protocol))? {
            Some(EpisodeSource::Ready(episodes)) => Ok(episodes),
            Some(EpisodeSource::Scripted(script)) => {
                match self.run_script(protocol, "episodes", &AuxiliaryJob::Episodes(script))? {
                    AuxiliaryOutput::Episodes(episodes) => Ok(episodes),
                    _ => unreachable!("each job has one kind of output"),
                }
            }
            None => match protocol.suite(split, None) {
                Ok(suite) => Ok(suite.episodes().iter().map(RawEpisode::from).collect()),
                // Kernaut's exporter leaves the adults out.
                Err(ProtocolError::NoPatients(_)) => Ok(Vec::new()),
                Err(error) => Err(refusal(protocol, error)),
            },
        }
    }

    pub(crate) fn baselines(
        &self,
        protocol: &Protocol,
        auxiliary: &AuxiliaryJob,
    ) -> Result<ScoredBaselines> {
        match self.run_script(protocol, "baselines", auxiliary)? {
            AuxiliaryOutput::Baselines(scored) => Ok(scored),
            _ => unreachable!("each job has one kind of output"),
        }
    }

    fn run_script(
        &self,
        protocol: &Protocol,
        purpose: &str,
        auxiliary: &AuxiliaryJob,
    ) -> Result<AuxiliaryOutput> {
        let script = auxiliary.script().expect("it runs Python");
        // A run has two sides, but this one's candidate is never asked for anything.

        let submission = Submission {
            label: format!("{}/{}", protocol.id().protocol_name, script.split),
            bundle: Bundle::new("idle", Contract::Closure, "pass", Value::empty_object()),
        };
        let finished =
            self.run_auxiliary(auxiliary, purpose, &submission, script.split != Split::Train)?;
        match output(&finished.results) {
            Ok(Ok(output)) => Ok(output),
            _ => Err(refusal(protocol, finished.record.reason.unwrap_or_default())),
        }
    }

    /// Verifies a bundle on the range of the points, and then computes with it. The run is sealed,
    /// since the rows may be anyone's.
    pub fn compute(
        &self,
        submission: &Submission,
        computation: Computation,
    ) -> Result<ComputationResult> {
        let purpose = match computation {
            Computation::Predict(_) => "predict",
            Computation::Gram(_) => "gram",
        };
        let job = EvaluationJob {
            bundle: submission.bundle.clone(),
            trials: computation.trials(),
            probes: Vec::new(),
            suite: None,
            secret: Secret::new(secret::random()?),
        };
        let auxiliary = AuxiliaryJob::Compute(job.into(), computation);
        let RunResult { record, results, .. } =
            self.run_auxiliary(&auxiliary, purpose, submission, true)?;
        let Ok(Ok(AuxiliaryOutput::Computed(evidence))) = output(&results) else {
            let reason = record.reason.unwrap_or_default();
            return Ok(Err(Check::new(CheckName::Run, false, reason)));
        };

        Ok(match evidence.rejection() {
            Some(check) => Err(check.clone()),
            None => Ok(array::from_bytes(bytes_of(&results, NUMBERS_FILE))),
        })
    }

    fn run_auxiliary(
        &self,
        auxiliary: &AuxiliaryJob,
        purpose: &str,
        submission: &Submission,
        is_sealed: bool,
    ) -> Result<RunResult> {
        let job = to_json(auxiliary);
        self.run(&KernelRunSpec {
            task_digest: parlatory_record::digest(&job),
            command: AUXILIARY_COMMAND,
            files: &[(JOB_FILE, job)],
            script: auxiliary.script(),
            submission,
            name: &format!("kernel {purpose}"),
            is_sealed,
            held_out: None,
            seconds: auxiliary.seconds(),
            max_calls: auxiliary.max_calls(),
            max_resets: auxiliary.max_resets(),
            judge,
            turn: None,
        })
    }
}

/// An error about the benchmark, under the name by which the user knows it.
pub(crate) fn refusal(protocol: &Protocol, message: impl ToString) -> Error {
    let name = Path::new(&protocol.id().protocol_name);
    Error::invalid(protocol.custom().map_or(name, |custom| &custom.directory), message.to_string())
}

pub(crate) fn invalid(protocol: &Protocol) -> impl Fn(ProtocolError) -> Error {
    |error| refusal(protocol, error)
}

fn output(files: &[ResultFile]) -> serde_json::Result<Result<AuxiliaryOutput, Abort>> {
    serde_json::from_slice(bytes_of(files, OUTPUT_FILE))
}

fn judge(files: &[ResultFile]) -> Judgement {
    match output(files) {
        Ok(Ok(output)) => Ok(Results {
            metrics: Default::default(),
            correct: !matches!(output, AuxiliaryOutput::Computed(evidence) if evidence.rejection().is_some()),
            feasible: None,
        }),
        Ok(Err(abort)) => Err(kernel_runner::blame(&abort)),
        Err(error) => Err((Blame::Evaluator, format!("{OUTPUT_FILE}: {error}"))),
    }
}
