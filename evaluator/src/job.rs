//! What passes between the supervisor and the evaluator jail: a job in, and a report out.

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use parlatory_benchmarks::{Suite, VerificationSpec};
use parlatory_evaluator_base::{Bundle, Points, Secret};
use serde::{Deserialize, Serialize};

use crate::candidate::CALLS_PER_MATRIX;
use crate::novelty::Fingerprint;
use crate::plot::{MatrixSample, PLOT_FILE, PlotData};
use crate::script::BenchmarkProcess;
use crate::spot_check::SpotChecker;
use crate::{Abort, Candidate, Client, EvaluationRecord, EvidenceRecord, score, verify};

/// The file in the task directory that holds the [`EvaluationJob`].
pub const JOB_FILE: &str = "job.json";
/// The file that holds its suite. Many runs share a suite, so a store keeps it only once.
pub const SUITE_FILE: &str = "suite.json";
/// The file in the results directory that holds the [`JobReport`].
pub const REPORT_FILE: &str = "report.json";

const SOCKET_VARIABLE: &str = "AGENTIC_CANDIDATE_SOCKET";
/// The jail sets it to the cores that it may use.
const THREADS_VARIABLE: &str = "OMP_NUM_THREADS";

/// One bundle to verify and, if it passes, to probe and to score.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EvaluationJob {
    pub bundle: Bundle,
    pub trials: VerificationSpec,
    /// The dimensions of the novelty probes, if any.
    pub probes: Vec<usize>,
    #[serde(skip)]
    pub suite: Option<Suite>,
    /// New for every job. It orders the rows and picks those that are computed again.
    pub secret: Secret,
}

/// The result of a job. It is stored with the run.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum JobReport {
    Finished {
        secret: Secret,
        #[serde(flatten)]
        findings: Box<BundleFindings>,
    },
    Aborted(Abort),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BundleFindings {
    pub evidence: EvidenceRecord,
    pub unread_parameters: Vec<String>,
    pub fingerprint: Option<Fingerprint>,
    pub evaluation: Option<EvaluationRecord>,
    /// It has a file of its own, which only a report reads.
    #[serde(skip)]
    plot: Option<PlotData>,
}

/// The evaluator could not do its part. A failure of the candidate is a [`JobReport`] instead.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{SOCKET_VARIABLE} is not set; the kernel evaluator runs only in its jail")]
    NoSocket,
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Json(#[from] serde_json::Error),
}

impl From<EvidenceRecord> for BundleFindings {
    fn from(evidence: EvidenceRecord) -> Self {
        Self {
            evidence,
            unread_parameters: Vec::new(),
            fingerprint: None,
            evaluation: None,
            plot: None,
        }
    }
}

impl EvaluationJob {
    fn scored_matrices(&self) -> usize {
        self.suite.as_ref().map_or(0, Suite::matrices)
    }

    /// The most episodes that the job takes: one to verify and probe, one to recheck, and one for
    /// each matrix that is scored.
    pub fn max_resets(&self) -> u64 {
        2 + self.scored_matrices() as u64
    }

    /// The most calls that it takes, resets included.
    pub fn max_calls(&self) -> u64 {
        let matrices =
            verify::matrix_count(&self.trials) + self.probes.len() + 2 * self.scored_matrices();
        // Two calls ask about the source and the parameters.
        2 + self.max_resets() + (matrices * CALLS_PER_MATRIX) as u64
    }

    pub fn execute(&self, client: Client) -> Result<BundleFindings, Abort> {
        let candidate = &mut Candidate::new(client, &self.bundle);
        candidate.reset()?;
        let violations = candidate.violations()?;
        let gram = &mut |x: &_| candidate.gram(x);
        let evidence = verify::verify(&self.bundle, &violations, &self.trials, gram)?;
        let mut findings = BundleFindings::from(evidence);
        if findings.evidence.rejection().is_some() {
            return Ok(findings);
        }
        findings.unread_parameters = candidate.unread_parameters()?;

        if !self.probes.is_empty() {
            // The probes are as public as verification's points, so they need no new process.
            findings.fingerprint = match Fingerprint::take(&self.probes, &mut |x| candidate.gram(x))
            {
                Ok(fingerprint) => Some(fingerprint),
                Err(failure) => failure.into_message().map(|_| None)?,
            };
        }
        if let Some(suite) = &self.suite {
            findings.evaluation = self.score(candidate, suite, &mut findings)?;
        }
        Ok(findings)
    }

    /// The record, unless the bundle is rejected after all.
    fn score(
        &self,
        candidate: &mut Candidate<'_>,
        suite: &Suite,
        findings: &mut BundleFindings,
    ) -> Result<Option<EvaluationRecord>, Abort> {
        let evidence = &mut findings.evidence;
        let mut sample = None;
        let tier = evidence.tier.expect("a bundle that may be scored has a tier");
        let mut checker = SpotChecker::new(candidate, &self.secret);
        let gram = &mut |x: &Points, fitted| {
            let blocks = checker.blocks(x, fitted)?;
            sample.get_or_insert_with(|| MatrixSample::take(x, &blocks));
            Ok(blocks)
        };
        let scored = match suite.evaluator() {
            None => score::score(&self.bundle, tier, suite, gram, granted_threads()),
            Some(_) => BenchmarkProcess::start()?.evaluate(&self.bundle, tier, suite, &mut |x| {
                Ok(gram(x, x.count())?.into_symmetric())
            }),
        };
        let record = checker.finish(scored, evidence)?;
        let plot = |(record, sample)| PlotData::new(suite, record, sample);
        findings.plot = record.as_ref().zip(sample.as_ref()).map(plot);
        Ok(record)
    }
}

/// The evaluator's entry point in its jail: runs the job in `task` and reports to `results`.
pub fn run(task: &Path, results: &Path) -> Result<(), Error> {
    let client = connect()?;
    let mut job: EvaluationJob = serde_json::from_slice(&on_path(&task.join(JOB_FILE), fs::read)?)?;
    job.suite = serde_json::from_slice(&on_path(&task.join(SUITE_FILE), fs::read)?)?;
    let performed = job.execute(client);
    if let Ok(BundleFindings { plot: Some(plot), .. }) = &performed {
        let plot = serde_json::to_vec(plot)?;
        on_path(&results.join(PLOT_FILE), |path| fs::write(path, plot))?;
    }
    let report = match performed {
        Ok(findings) => JobReport::Finished { secret: job.secret, findings: Box::new(findings) },
        Err(abort) => JobReport::Aborted(abort),
    };
    let report = serde_json::to_vec(&report)?;
    on_path(&results.join(REPORT_FILE), |path| fs::write(path, report))
}

pub(crate) fn connect() -> Result<Client, Error> {
    let socket = PathBuf::from(env::var_os(SOCKET_VARIABLE).ok_or(Error::NoSocket)?);
    Ok(Client::new(on_path(&socket, UnixStream::connect)?))
}

fn granted_threads() -> usize {
    let threads = env::var(THREADS_VARIABLE).ok();
    threads.and_then(|count| count.parse().ok()).unwrap_or(1)
}

/// Does `action`, and names the path if it fails.
pub(crate) fn on_path<'a, T>(
    path: &'a Path,
    action: impl FnOnce(&'a Path) -> io::Result<T>,
) -> Result<T, Error> {
    action(path).map_err(|source| Error::Io { path: path.to_owned(), source })
}
