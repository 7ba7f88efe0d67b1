//! One kernel run: the evaluator in one jail, and a bundle with its adapter in the other.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use parlatory_broker::{FaultKind, Resets};
use parlatory_engine::audit::Stored;
use parlatory_engine::record::{Blame, Outcome};
use parlatory_engine::run::{self, Evaluator, Judgement, Runner};
use parlatory_engine::store::Book;
use parlatory_engine::task::results::{ResultFile, Results};
use parlatory_engine::task::{Compute, Mode, Plane, Program};
use parlatory_engine::{Error, Interpreter};
use parlatory_evaluator::benchmark::{Split, Suite};
use parlatory_evaluator::job::{Findings, JOB_FILE, Job, REPORT_FILE, Report, SUITE_FILE};
use parlatory_evaluator::verify::Trials;
use parlatory_evaluator::{
    Abort, Bundle, Check, CheckName, EvaluationRecord, EvidenceRecord, Secret,
};

use crate::{Result, secret};

/// The hidden subcommand that is the evaluator.
pub const EVALUATOR_COMMAND: &str = "kernel-evaluator";

/// Kept beside the job, so that a report can set the run against it.
pub(crate) const BASELINE_FILE: &str = "baseline.json";

/// A policy can change both.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const RESET_TIMEOUT: Duration = Duration::from_secs(120);

/// What every kernel run is granted. The last two figures depend on its job.
pub const GRANT: Compute = Compute {
    evaluator_gpus: 0,
    candidate_gpus: 0,
    cpu_cores: 1,
    memory_gb: 4,
    wall_clock_seconds: 0,
    max_calls: 0,
};

const PROGRAM: &str = include_str!("../../../candidate-runtime/kernel_program.py");

pub struct Examiner {
    runner: Runner,
    interpreter: Interpreter,
    private: Vec<PathBuf>,
}

/// A bundle, and what the store's record calls it.
pub struct Submission {
    pub label: String,
    pub bundle: Bundle,
}

pub struct Examined {
    pub run_id: String,
    pub findings: Findings,
    pub faults: Vec<FaultKind>,
}

impl Examiner {
    /// No jail can reach the `private` files, even if they lie beside the interpreter's.
    pub fn new<'a>(
        runner: Runner,
        interpreter: Interpreter,
        private: impl Iterator<Item = &'a Path>,
    ) -> Self {
        Self {
            runner,
            interpreter,
            private: private.map(Path::to_owned).collect(),
        }
    }

    /// Looked up for each run, since the archive may have been made after `self`.
    fn hidden(&self) -> Vec<PathBuf> {
        let files = self.private.iter().flat_map(fs::canonicalize);
        // An archive from Kernaut keeps its newest rows in a write-ahead log beside it.
        let with_log = |file: PathBuf| {
            let mut log = file.clone().into_os_string();
            log.push("-wal");
            [file, log.into()]
        };
        Vec::from_iter(files.flat_map(with_log).filter(|path| path.exists()))
    }

    /// Verifies a bundle and, if it passes, takes its matrices on the `probes` and scores it.
    pub fn examine(
        &self,
        submission: &Submission,
        trials: &Trials,
        probes: &[usize],
        suite: Option<&Suite>,
        baseline: Option<&EvaluationRecord>,
    ) -> Result<Examined> {
        if self.runner.interrupted() {
            return Err(Error::Interrupted);
        }
        let job = Job {
            bundle: submission.bundle.clone(),
            trials: trials.clone(),
            probes: probes.to_vec(),
            suite: suite.cloned(),
            secret: Secret::new(secret::random()?),
        };
        let run::Finished {
            record,
            results,
            host_error,
            ..
        } = self.run(&job, submission, baseline)?;
        if let Some(error) = host_error {
            return Err(error);
        }

        let reason = record.reason.unwrap_or_default();
        let mut findings = match (record.outcome, record.blame, report(&results)) {
            (Outcome::Interrupted, ..) => return Err(Error::Interrupted),
            (_, Some(Blame::Host), _) => return Err(Error::host("run the bundle", reason)),
            (_, _, Ok(Report::Finished { findings, .. })) => *findings,
            _ => {
                let check = Check::new(CheckName::Run, false, reason);
                EvidenceRecord::new(Some(&job.bundle), check).into()
            }
        };
        if let Some(evaluation) = &mut findings.evaluation {
            evaluation.metadata.run_id = Some(record.run_id.clone());
        }
        Ok(Examined {
            run_id: record.run_id,
            findings,
            faults: record.faults.iter().map(|fault| fault.kind).collect(),
        })
    }

    fn run(
        &self,
        job: &Job,
        submission: &Submission,
        baseline: Option<&EvaluationRecord>,
    ) -> Result<run::Finished> {
        let cannot_stage = |error| Error::host("write the job into the store", error);
        let stage = tempfile::tempdir_in(self.runner.temporary_directory());
        let stage = stage.map_err(cannot_stage)?;
        let (task, program) = (stage.path().join("task"), stage.path().join("program"));
        write_task(&task, job, baseline).map_err(cannot_stage)?;
        write_program(&program, &submission.bundle).map_err(cannot_stage)?;

        let (name, task_digest) = match &job.suite {
            Some(suite @ Suite { stamp, .. }) => (
                format!("kernel:{}/{}", stamp.protocol_name, suite.split()),
                format!("sha256:{}", stamp.protocol_digest),
            ),
            None => {
                let trials = serde_json::to_vec(&job.trials).expect("they are plain numbers");
                (
                    "kernel:verify".to_owned(),
                    parlatory_engine::digest(&trials),
                )
            }
        };
        let (book, plane) = match job.suite.as_ref().map(Suite::split) {
            None | Some(Split::Train) => (Book::Search, Plane::Search),
            Some(Split::Validation | Split::Test) => (Book::Sealed, Plane::Final),
        };
        self.runner.run(&run::Job {
            book,
            plane,
            mode: Mode::Production,
            task: &name,
            program: &submission.label,
            evaluator: &Evaluator::built_in(&[EVALUATOR_COMMAND], &task, task_digest)?,
            snapshot: &self.runner.snapshot(&Program::open(&program)?)?,
            interpreter: &self.interpreter,
            compute: Compute {
                // Every call is timed, so this only has to stay out of their way.
                wall_clock_seconds: job.max_calls() * RESET_TIMEOUT.as_secs(),
                max_calls: job.max_calls(),
                ..GRANT
            },
            reset_timeout: Some(RESET_TIMEOUT),
            call_timeout: Some(CALL_TIMEOUT),
            resets: Resets::Open {
                limit: job.max_resets(),
            },
            hidden: &self.hidden(),
            out: None,
            attempt: None,
            judge: &judge,
        })
    }
}

fn write_task(directory: &Path, job: &Job, baseline: Option<&EvaluationRecord>) -> io::Result<()> {
    let files = [
        (JOB_FILE, serde_json::to_vec(job)?),
        (SUITE_FILE, serde_json::to_vec(&job.suite)?),
        (BASELINE_FILE, serde_json::to_vec(&baseline)?),
    ];
    fs::create_dir(directory)?;
    // The jail may have a uid of its own, whatever the umask is. The directory above is private.
    fs::set_permissions(directory, Permissions::from_mode(0o755))?;
    files.into_iter().try_for_each(|(name, bytes)| {
        fs::write(directory.join(name), bytes)?;
        fs::set_permissions(directory.join(name), Permissions::from_mode(0o644))
    })
}

fn write_program(directory: &Path, bundle: &Bundle) -> io::Result<()> {
    let (directory, parameters) = (directory.join("src"), bundle.parameters.encode());
    fs::create_dir_all(&directory)?;
    let files = [
        ("program.py", PROGRAM),
        ("bundle.py", bundle.source.as_str()),
        ("parameters.json", &parameters),
    ];
    files
        .into_iter()
        .try_for_each(|(name, text)| fs::write(directory.join(name), text))
}

/// Whether a recorded run's evaluator was this one.
pub fn is_kernel_run(run: &Stored) -> bool {
    run.record.fingerprint.is_none() && run.record.task.starts_with("kernel:")
}

pub(crate) fn report(files: &[ResultFile]) -> serde_json::Result<Report> {
    let file = files.iter().find(|file| file.path == REPORT_FILE);
    serde_json::from_slice(file.map_or(&[], |file| &file.bytes))
}

/// A rejected bundle is a completed run that is not `correct`.
fn judge(files: &[ResultFile]) -> Judgement {
    match report(files) {
        Ok(Report::Finished { findings, .. }) => {
            let score = findings.evaluation.map(|record| record.score);
            Ok(Results {
                metrics: score
                    .map(|score| ("score".to_owned(), score.into()))
                    .into_iter()
                    .collect(),
                correct: findings.evidence.rejection().is_none(),
                feasible: None,
            })
        }
        Ok(Report::Aborted(abort @ Abort::Startup(_))) => Err((
            Blame::Host,
            format!(
                "{abort}\nKernels need numpy: if this Python lacks it, install it or name another \
                 with --python. --follow shows the log."
            ),
        )),
        Ok(Report::Aborted(abort)) => Err((Blame::Evaluator, abort.to_string())),
        Err(error) => Err((Blame::Evaluator, format!("{REPORT_FILE}: {error}"))),
    }
}
