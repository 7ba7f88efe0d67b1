//! What the evaluator's jail is asked beside scoring a candidate: to run a benchmark's Python, or
//! to put a kernel to use.

use std::fs;
use std::path::Path;

use parlatory_benchmarks::custom::RawEpisode;
use parlatory_benchmarks::{Baseline, Script, Suite};
use parlatory_evaluator_base::Origin;
use parlatory_evaluator_base::array::to_bytes;
use serde::{Deserialize, Serialize};

use crate::baseline::{self, Scored};
use crate::candidate::CALLS_PER_MATRIX;
use crate::job::{self, Error, JOB_FILE, Job, on_path};
use crate::script::Host;
use crate::scrutiny::Scrutiny;
use crate::usage::Usage;
use crate::{Abort, Candidate, Client, EvidenceRecord};

/// The file in the results directory that holds a `Result<Answer, Abort>`.
pub const ANSWER_FILE: &str = "answer.json";
/// The one with the numbers of [`Answer::Used`], as little-endian doubles.
pub const NUMBERS_FILE: &str = "numbers.f64";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Errand {
    Episodes(Script),
    /// These two are for a suite with an evaluator of its own.
    ScoreBaselines(Suite, Vec<Baseline>),
    TuneBaselines(Suite, usize),
    /// The job verifies the bundle first.
    Use(Box<Job>, Usage),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Episodes(Vec<RawEpisode>),
    Baselines(Scored),
    /// There are numbers unless it has a rejection.
    Used(EvidenceRecord),
}

impl Errand {
    pub fn script(&self) -> Option<&Script> {
        match self {
            Self::Episodes(script) => Some(script),
            Self::ScoreBaselines(suite, _) | Self::TuneBaselines(suite, _) => suite.evaluator(),
            Self::Use(..) => None,
        }
    }

    /// The benchmark's budget is for one kernel, and there are at most ten kinds.
    pub fn seconds(&self) -> Option<u64> {
        let kernels = match self {
            Self::ScoreBaselines(_, baselines) => baselines.len().max(1),
            Self::TuneBaselines(_, trials) => 10 * trials,
            _ => 1,
        };
        Some(self.script()?.run_seconds * kernels as u64)
    }

    pub fn max_resets(&self) -> u64 {
        match self {
            Self::Use(job, usage) => job.max_resets() + usage.matrices() as u64,
            _ => 1,
        }
    }

    pub fn max_calls(&self) -> u64 {
        match self {
            Self::Use(job, usage) => {
                job.max_calls() + (usage.matrices() * (1 + 2 * CALLS_PER_MATRIX)) as u64
            }
            _ => 1,
        }
    }

    fn perform(&self, [mut first, second]: [Client; 2]) -> Result<(Answer, Vec<f64>), Abort> {
        // A run must make a call, and this one shows that the Python has numpy.
        let mut host = || first.reset().and_then(|()| Host::start());
        let answer = match self {
            Self::Episodes(script) => Answer::Episodes(host()?.episodes(script)?),
            Self::ScoreBaselines(suite, baselines) => {
                Answer::Baselines(score(&mut host()?, suite, baselines.clone())?)
            }
            Self::TuneBaselines(suite, trials) => {
                let host = &mut host()?;
                let judge = &mut |baselines| score(host, suite, baselines);
                Answer::Baselines(baseline::tune(suite, *trials, judge)?)
            }
            Self::Use(job, usage) => {
                let mut evidence = job.perform(first)?.evidence;
                let numbers = match evidence.rejection() {
                    Some(_) => Vec::new(),
                    None => compute(job, usage, second, &mut evidence)?,
                };
                return Ok((Answer::Used(evidence), numbers));
            }
        };
        Ok((answer, Vec::new()))
    }
}

fn score(host: &mut Host, suite: &Suite, baselines: Vec<Baseline>) -> Result<Scored, Abort> {
    let mut scored = Scored::new();
    for baseline in baselines {
        match host.evaluate(&baseline.bundle, 2, suite, &mut |x| {
            baseline::gram(&baseline, x)
        }) {
            Ok(mut record) => {
                record.metadata.origin = Origin::Baseline;
                scored.push((baseline, record));
            }
            Err(failure) => drop(failure.verdict()?),
        }
    }
    Ok(scored)
}

/// Under the same scrutiny as matrices that are scored.
fn compute(
    job: &Job,
    usage: &Usage,
    client: Client,
    evidence: &mut EvidenceRecord,
) -> Result<Vec<f64>, Abort> {
    let candidate = &mut Candidate::new(client, &job.bundle);
    let mut scrutiny = Scrutiny::new(candidate, &job.secret);
    let numbers = usage.compute(&mut |x, fitted| scrutiny.blocks(x, fitted));
    Ok(scrutiny.conclude(numbers, evidence)?.unwrap_or_default())
}

/// Does the errand in `task`, and answers in `results`.
pub fn run(task: &Path, results: &Path) -> Result<(), Error> {
    let errand: Errand = serde_json::from_slice(&on_path(&task.join(JOB_FILE), fs::read)?)?;
    let write = |name, bytes| on_path(&results.join(name), |path| fs::write(path, bytes));
    let (answer, numbers) = match errand.perform([job::connect()?, job::connect()?]) {
        Ok((answer, numbers)) => (Ok(answer), numbers),
        Err(abort) => (Err(abort), Vec::new()),
    };
    if !numbers.is_empty() {
        write(NUMBERS_FILE, to_bytes(&numbers))?;
    }
    write(ANSWER_FILE, serde_json::to_vec(&answer)?)
}
