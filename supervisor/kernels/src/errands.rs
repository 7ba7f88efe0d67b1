//! The runs that score no candidate: a benchmark's own Python, and a kernel put to use.

use std::path::Path;

use parlatory_benchmarks::custom::{RawEpisode, Supply};
use parlatory_benchmarks::{Protocol, ProtocolError, Split, Suite, rollout};
use parlatory_engine::Error;
use parlatory_engine::record::Blame;
use parlatory_engine::run::{Finished, Judgement};
use parlatory_engine::task::results::{ResultFile, Results};
use parlatory_evaluator::baseline::Scored;
use parlatory_evaluator::errand::{ANSWER_FILE, Answer, Errand, NUMBERS_FILE};
use parlatory_evaluator::job::{JOB_FILE, Job};
use parlatory_evaluator::usage::Usage;
use parlatory_evaluator::{Abort, Check, CheckName};
use parlatory_evaluator_base::{Bundle, Secret};
use serde_json::json;

use crate::examiner::{self, Order, bytes_of};
use crate::stage::to_json;
use crate::{Examiner, Result, Submission, secret};

/// The hidden subcommand that does an errand.
pub const ERRAND_COMMAND: &str = "kernel-errand";

/// The numbers of a [`Usage`], or the check that the bundle failed.
pub type Used = std::result::Result<Vec<f64>, Check>;

impl Examiner {
    /// The data of `split`. Episodes that come from Python are made in a run of their own.
    pub fn suite(
        &self,
        protocol: &Protocol,
        split: Split,
        rollouts: Option<rollout::Length>,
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
        match protocol.supply(split).map_err(invalid(protocol))? {
            Some(Supply::Ready(episodes)) => Ok(episodes),
            Some(Supply::Scripted(script)) => {
                match self.run_script(protocol, "episodes", &Errand::Episodes(script))? {
                    Answer::Episodes(episodes) => Ok(episodes),
                    _ => unreachable!("an errand has one kind of answer"),
                }
            }
            None => match protocol.suite(split, None) {
                Ok(suite) => Ok(suite.episodes().iter().map(RawEpisode::from).collect()),
                // Kernaut's exporter leaves the adults out.
                Err(ProtocolError::NoPatients(_)) => Ok(Vec::new()),
                Err(error) => Err(invalid(protocol)(error)),
            },
        }
    }

    pub(crate) fn baselines(&self, protocol: &Protocol, errand: &Errand) -> Result<Scored> {
        match self.run_script(protocol, "baselines", errand)? {
            Answer::Baselines(scored) => Ok(scored),
            _ => unreachable!("an errand has one kind of answer"),
        }
    }

    fn run_script(&self, protocol: &Protocol, purpose: &str, errand: &Errand) -> Result<Answer> {
        let (script, stamp) = (errand.script().expect("it runs Python"), protocol.stamp());
        // A run has two sides, but this one's candidate is never asked for anything.
        let idle = json!({"name": "idle", "contract": "closure", "source": "pass"});
        let submission = Submission {
            label: format!("{}/{}", stamp.protocol_name, script.split),
            bundle: Bundle::parse(&idle.to_string()).expect("it is a bundle"),
        };
        let finished =
            self.run_errand(errand, purpose, &submission, script.split != Split::Train)?;
        match answer(&finished.results) {
            Ok(Ok(answer)) => Ok(answer),
            _ => Err(Error::invalid(
                place(protocol),
                finished.record.reason.unwrap_or_default(),
            )),
        }
    }

    /// Verifies a bundle on the range of the points, and then computes with it. The run is sealed,
    /// since the rows may be anyone's.
    pub fn put_to_use(&self, submission: &Submission, usage: Usage) -> Result<Used> {
        let purpose = match usage {
            Usage::Predict { .. } => "predict",
            Usage::Gram(_) => "gram",
        };
        let job = Job {
            bundle: submission.bundle.clone(),
            trials: usage.trials(),
            probes: Vec::new(),
            suite: None,
            secret: Secret::new(secret::random()?),
        };
        let errand = Errand::Use(job.into(), usage);
        let Finished {
            record, results, ..
        } = self.run_errand(&errand, purpose, submission, true)?;
        let Ok(Ok(Answer::Used(evidence))) = answer(&results) else {
            let reason = record.reason.unwrap_or_default();
            return Ok(Err(Check::new(CheckName::Run, false, reason)));
        };
        let doubles = bytes_of(&results, NUMBERS_FILE).as_chunks().0;
        Ok(match evidence.rejection() {
            Some(check) => Err(check.clone()),
            None => Ok(doubles.iter().copied().map(f64::from_le_bytes).collect()),
        })
    }

    fn run_errand(
        &self,
        errand: &Errand,
        purpose: &str,
        submission: &Submission,
        is_sealed: bool,
    ) -> Result<Finished> {
        let job = to_json(errand);
        self.run(&Order {
            task_digest: parlatory_engine::digest(&job),
            command: ERRAND_COMMAND,
            files: &[(JOB_FILE, job)],
            script: errand.script(),
            submission,
            name: &format!("kernel {purpose}"),
            is_sealed,
            held_out: None,
            seconds: errand.seconds(),
            max_calls: errand.max_calls(),
            max_resets: errand.max_resets(),
            judge,
        })
    }
}

/// What the user calls the benchmark.
pub(crate) fn place(protocol: &Protocol) -> &Path {
    let name = Path::new(&protocol.stamp().protocol_name);
    protocol.custom().map_or(name, |custom| custom.directory())
}

pub(crate) fn invalid(protocol: &Protocol) -> impl Fn(ProtocolError) -> Error {
    |error| Error::invalid(place(protocol), error.to_string())
}

fn answer(files: &[ResultFile]) -> serde_json::Result<std::result::Result<Answer, Abort>> {
    serde_json::from_slice(bytes_of(files, ANSWER_FILE))
}

fn judge(files: &[ResultFile]) -> Judgement {
    match answer(files) {
        Ok(Ok(answer)) => Ok(Results {
            metrics: Default::default(),
            correct: !matches!(answer, Answer::Used(evidence) if evidence.rejection().is_some()),
            feasible: None,
        }),
        Ok(Err(abort)) => Err(examiner::blame(&abort)),
        Err(error) => Err((Blame::Evaluator, format!("{ANSWER_FILE}: {error}"))),
    }
}
