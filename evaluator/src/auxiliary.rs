//! Jobs that score no candidate: running a benchmark's Python, and computing with a kernel.

use std::fs;
use std::path::Path;

use parlatory_benchmarks::custom::RawEpisode;
use parlatory_benchmarks::{Baseline, BenchmarkScript, Suite};
use parlatory_evaluator_base::Origin;
use parlatory_evaluator_base::array::to_bytes;
use serde::{Deserialize, Serialize};

use crate::baseline::{self, ScoredBaselines};
use crate::candidate::CALLS_PER_MATRIX;
use crate::computation::Computation;
use crate::job::{self, Error, EvaluationJob, JOB_FILE, on_path};
use crate::script::BenchmarkProcess;
use crate::spot_check::SpotChecker;
use crate::{Abort, Candidate, Client, EvidenceRecord};

/// The file in the results directory that holds a `Result<AuxiliaryOutput, Abort>`.
pub const OUTPUT_FILE: &str = "answer.json";
/// The file that holds the numbers of [`AuxiliaryOutput::Computed`], as little-endian doubles.
pub const NUMBERS_FILE: &str = "numbers.f64";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuxiliaryJob {
    Episodes(BenchmarkScript),
    /// These two are for a suite with an evaluator of its own.
    ScoreBaselines(Suite, Vec<Baseline>),
    TuneBaselines(Suite, usize),
    /// The job verifies the bundle first.
    #[serde(rename = "use")]
    Compute(Box<EvaluationJob>, Computation),
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuxiliaryOutput {
    Episodes(Vec<RawEpisode>),
    Baselines(ScoredBaselines),
    /// [`NUMBERS_FILE`] exists unless the bundle was rejected.
    #[serde(rename = "used")]
    Computed(EvidenceRecord),
}

impl AuxiliaryJob {
    pub fn script(&self) -> Option<&BenchmarkScript> {
        match self {
            Self::Episodes(script) => Some(script),
            Self::ScoreBaselines(suite, _) | Self::TuneBaselines(suite, _) => suite.evaluator(),
            Self::Compute(..) => None,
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
            Self::Compute(job, computation) => {
                job.max_resets() + computation.batches(job.bundle.contract) as u64
            }
            _ => 1,
        }
    }

    pub fn max_calls(&self) -> u64 {
        match self {
            Self::Compute(job, computation) => {
                job.max_calls()
                    + (computation.batches(job.bundle.contract) * (1 + 2 * CALLS_PER_MATRIX)) as u64
            }
            _ => 1,
        }
    }

    fn execute(
        &self,
        [mut first, second]: [Client; 2],
    ) -> Result<(AuxiliaryOutput, Vec<f64>), Abort> {
        // A run must make a call, and this one shows that the Python has numpy.
        let mut python = || first.reset().and_then(|()| BenchmarkProcess::start());
        let output = match self {
            Self::Episodes(script) => AuxiliaryOutput::Episodes(python()?.episodes(script)?),
            Self::ScoreBaselines(suite, baselines) => {
                AuxiliaryOutput::Baselines(score(&mut python()?, suite, baselines.clone())?)
            }
            Self::TuneBaselines(suite, trials) => {
                let python = &mut python()?;
                let score_all = &mut |baselines| score(python, suite, baselines);
                AuxiliaryOutput::Baselines(baseline::tune(suite, *trials, score_all)?)
            }
            Self::Compute(job, computation) => {
                let mut evidence = job.execute(first)?.evidence;
                let numbers = match evidence.rejection() {
                    Some(_) => Vec::new(),
                    None => compute(job, computation, second, &mut evidence)?,
                };
                return Ok((AuxiliaryOutput::Computed(evidence), numbers));
            }
        };
        Ok((output, Vec::new()))
    }
}

fn score(
    python: &mut BenchmarkProcess,
    suite: &Suite,
    baselines: Vec<Baseline>,
) -> Result<ScoredBaselines, Abort> {
    let mut scored = ScoredBaselines::new();
    for baseline in baselines {
        match python.evaluate(&baseline.bundle, 2, suite, &mut |x| baseline::gram(&baseline, x)) {
            Ok(mut record) => {
                record.metadata.origin = Origin::Baseline;
                scored.push((baseline, record));
            }
            Err(failure) => drop(failure.into_message()?),
        }
    }
    Ok(scored)
}

/// Its matrices are spot-checked, like those that are scored.
fn compute(
    job: &EvaluationJob,
    computation: &Computation,
    client: Client,
    evidence: &mut EvidenceRecord,
) -> Result<Vec<f64>, Abort> {
    let candidate = &mut Candidate::new(client, &job.bundle);
    let mut checker = SpotChecker::new(candidate, &job.secret);
    let numbers = computation.compute(&mut checker, job.bundle.contract);
    Ok(checker.finish(numbers, evidence)?.unwrap_or_default())
}

/// Runs the job in `task`, and writes its output to `results`.
pub fn run(task: &Path, results: &Path) -> Result<(), Error> {
    let job: AuxiliaryJob = serde_json::from_slice(&on_path(&task.join(JOB_FILE), fs::read)?)?;
    let write = |name, bytes| on_path(&results.join(name), |path| fs::write(path, bytes));
    let (output, numbers) = match job.execute([job::connect()?, job::connect()?]) {
        Ok((output, numbers)) => (Ok(output), numbers),
        Err(abort) => (Err(abort), Vec::new()),
    };
    if !numbers.is_empty() {
        write(NUMBERS_FILE, to_bytes(&numbers))?;
    }
    write(OUTPUT_FILE, serde_json::to_vec(&output)?)
}
