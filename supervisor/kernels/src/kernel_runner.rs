//! One kernel run: the evaluator in one jail, and a bundle with its adapter in the other.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use parlatory_audit::RunReader;
use parlatory_benchmarks::{BenchmarkScript, Split, Suite, VerificationSpec};
use parlatory_broker::Resets;
use parlatory_common::{Error, Step};
use parlatory_evaluator::job::{
    BundleFindings, EvaluationJob, JOB_FILE, JobReport, REPORT_FILE, SUITE_FILE,
};
use parlatory_evaluator::script::PYTHON_VARIABLE;
use parlatory_evaluator::{Abort, EvaluationRecord};
use parlatory_evaluator_base::Secret;
use parlatory_record::{
    Blame, Compute, Conditions, Kind, Mode, Outcome, Plane, Record, ScoringLimits, digest,
};
use parlatory_runner::batch::Local;
use parlatory_runner::{
    Evaluator, HeldOut, Inputs, Judgement, RunOptions, RunResult, RunSpec, Runner, Turn,
};
use parlatory_runtime::Interpreter;
use parlatory_store::results::Results;
use parlatory_store::{Partition, Program, ResultFile};

use crate::kernel_run::report;
use crate::recovery::PastRuns;
use crate::stage::{runtime, task_files, to_json, write_program};
use crate::{KernelRun, Result, Submission, secret};

/// The hidden subcommand that is the evaluator.
pub const EVALUATOR_COMMAND: &str = "kernel-evaluator";

/// Stored with the job, so that a report can compare the run with it.
pub(crate) const BASELINE_FILE: &str = "baseline.json";

/// A policy can change both.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const RESET_TIMEOUT: Duration = Duration::from_secs(120);

/// What every kernel run is granted. The last two figures depend on its job.
pub const KERNEL_COMPUTE: Compute = Compute {
    evaluator_gpus: 0,
    candidate_gpus: 0,
    cpu_cores: 1,
    memory_gb: 4,
    wall_clock_seconds: 0,
    max_calls: 0,
};

pub struct KernelRunner {
    pub(crate) runner: Runner,
    pub(crate) interpreter: Interpreter,
    pub(crate) private: Vec<PathBuf>,
    inputs: Inputs,
    /// Read from the store when first needed.
    past: OnceLock<PastRuns>,
    /// What each run on the test split records.
    pub test: Option<HeldOut>,
}

/// One run, of an evaluation job or an auxiliary job.
pub(crate) struct KernelRunSpec<'a> {
    pub command: &'static str,
    /// The evaluator's input files, other than those of the script.
    pub files: &'a [(&'a str, Vec<u8>)],
    pub script: Option<&'a BenchmarkScript>,
    pub submission: &'a Submission,
    /// What the record calls the task, and its digest.
    pub name: &'a str,
    pub task_digest: String,
    pub is_sealed: bool,
    pub held_out: Option<&'a HeldOut>,
    pub seconds: Option<u64>,
    pub max_calls: u64,
    pub max_resets: u64,
    pub judge: fn(&[ResultFile]) -> Judgement,
    pub turn: Option<&'a Turn<'a>>,
}

impl KernelRunner {
    /// No jail can reach the `private` files, even if they are next to the interpreter's.
    pub fn new<'a>(
        runner: Runner,
        interpreter: Interpreter,
        private: impl Iterator<Item = &'a Path>,
    ) -> Self {
        let private: Vec<_> = private.map(Path::to_owned).collect();
        // An archive in a mounted directory is written as we go, with SQLite's files beside it.
        let real =
            private.iter().flat_map(|it| fs::canonicalize(it).or_else(|_| std::path::absolute(it)));
        let written =
            real.flat_map(|file| ["", "-journal", "-wal", "-shm"].map(|it| with_suffix(&file, it)));
        Self {
            inputs: runner.inputs(&interpreter, &written.collect::<Vec<_>>()),
            runner,
            interpreter,
            private,
            past: OnceLock::new(),
            test: None,
        }
    }

    /// Whether the archived result of the bundle `id` can replace a new run on `suite`. It can,
    /// unless the store shows that it was made under other conditions.
    pub(crate) fn may_reuse(
        &self,
        id: &str,
        findings: &BundleFindings,
        suite: &Suite,
    ) -> Result<bool> {
        let (name, task_digest) = task_of(suite);
        let run_ids = match &findings.evaluation {
            Some(record) => record.metadata.run_id.as_slice(),
            None => self.past_runs(&[])?.rejections.get(id).map_or(&[][..], Vec::as_slice),
        };
        let reader = RunReader::open(self.runner.store(), &[Partition::Search])?;
        let conditions = self.conditions(&name, &task_digest);
        let mut runs = run_ids.iter().filter_map(|id| reader.find(id).ok());
        let newest = runs.rfind(|run| run.record.digests.task == task_digest);
        Ok(newest.is_none_or(|run| run.had_conditions(&conditions, KERNEL_COMPUTE)))
    }

    /// The name has the split in it, which the protocol's digest does not.
    fn conditions(&self, name: &str, task_digest: &str) -> Conditions {
        let [evaluator, data] =
            [EVALUATOR_COMMAND, &format!("{name} {task_digest}")].map(|it| digest(it.as_bytes()));
        let limits = ScoringLimits::of(self.runner.policy(), KERNEL_COMPUTE, None);
        self.inputs.conditions(&evaluator, &data, &limits, Some(&self.interpreter))
    }

    /// Reads the store at the first call. From then on, a bundle whose label starts with one of
    /// that call's `prefixes` is not run if the store had a completed run of it under that label.
    pub fn past_runs(&self, prefixes: &[&str]) -> Result<&PastRuns> {
        if let Some(past) = self.past.get() {
            return Ok(past);
        }
        let past = PastRuns::read(self.runner.store(), prefixes)?;
        Ok(self.past.get_or_init(|| past))
    }

    /// Whether a signal has asked us to stop.
    pub fn interrupted(&self) -> bool {
        self.runner.interrupted()
    }

    /// The executor for `jobs` runs at a time in this process.
    pub fn executor(&self, jobs: usize) -> Local {
        self.runner.host().executor(jobs)
    }

    /// Looked up for each run, since the archive may have been made after `self`.
    fn hidden(&self) -> Vec<PathBuf> {
        let files = self.private.iter().flat_map(fs::canonicalize);
        // An archive from Kernaut keeps its newest rows in a write-ahead log beside it.
        let with_log = |file: PathBuf| [with_suffix(&file, "-wal"), file];
        files.flat_map(with_log).filter(|path| path.exists()).collect()
    }

    /// Verifies a bundle and, if it passes, takes its matrices on the `probes`.
    pub fn verify(
        &self,
        submission: &Submission,
        trials: &VerificationSpec,
        probes: &[usize],
    ) -> Result<KernelRun> {
        self.evaluate(submission, trials, probes, None, None, None)
    }

    /// The same, and then scores it on the `suite`.
    pub(crate) fn evaluate(
        &self,
        submission: &Submission,
        trials: &VerificationSpec,
        probes: &[usize],
        suite: Option<&Suite>,
        baseline: Option<&EvaluationRecord>,
        turn: Option<&Turn<'_>>,
    ) -> Result<KernelRun> {
        let job = EvaluationJob {
            bundle: submission.bundle.clone(),
            trials: trials.clone(),
            probes: probes.to_vec(),
            suite: suite.cloned(),
            secret: Secret::new(secret::random()?),
        };
        let (name, task_digest) = match suite {
            Some(suite) => task_of(suite),
            None => ("kernel:verify".to_owned(), digest(&to_json(trials))),
        };
        if let Some(past) = self.past.get()
            && let Some(kernel_run) =
                past.recover(&self.conditions(&name, &task_digest), submission)
        {
            return Ok(kernel_run);
        }
        let split = suite.map_or(Split::Train, Suite::split);
        let RunResult { record, results, .. } = self.run(&KernelRunSpec {
            command: EVALUATOR_COMMAND,
            files: &[
                (JOB_FILE, to_json(&job)),
                (SUITE_FILE, to_json(&suite)),
                (BASELINE_FILE, to_json(&baseline)),
            ],
            script: suite.and_then(Suite::evaluator),
            submission,
            name: &name,
            task_digest,
            is_sealed: split != Split::Train,
            held_out: self.test.as_ref().filter(|_| split == Split::Test),
            seconds: suite.and_then(Suite::rules).map(|rules| rules.run_seconds),
            max_calls: job.max_calls(),
            max_resets: job.max_resets(),
            judge,
            turn,
        })?;
        Ok(KernelRun::of(&job.bundle, record, &results))
    }

    /// An interruption and a failure of the host are errors.
    pub(crate) fn run(&self, spec: &KernelRunSpec<'_>) -> Result<RunResult> {
        if self.runner.interrupted() {
            return Err(Error::Interrupted);
        }
        let mut finished = self.stage_and_run(spec)?;
        let Record { outcome, blame, reason, .. } = &finished.record;
        match (finished.host_error.take(), outcome, blame) {
            (Some(error), ..) => Err(error),
            (_, Outcome::Interrupted, _) => Err(Error::Interrupted),
            (.., Some(Blame::Host)) => {
                Err(Error::host("run the bundle", reason.as_deref().unwrap_or_default()))
            }
            _ => Ok(finished),
        }
    }

    fn stage_and_run(&self, spec: &KernelRunSpec<'_>) -> Result<RunResult> {
        let step = "write the job into the store";
        let stage = tempfile::tempdir_in(self.runner.session().path()).step(step)?;
        let (task, program) = (task_files(spec.files, spec.script), stage.path().join("program"));
        write_program(&program, &spec.submission.bundle).step(step)?;

        let mut evaluator = Evaluator::built_in(&[spec.command], task, spec.task_digest.clone())?;
        if spec.script.is_some() {
            evaluator = evaluator.with_python(PYTHON_VARIABLE);
        }
        let plane = if spec.is_sealed { Plane::Final } else { Plane::Search };
        // Every call is timed, so this limit only has to exceed their sum.
        let default_seconds = spec.max_calls * RESET_TIMEOUT.as_secs();
        self.runner.run(&RunSpec {
            kind: Kind::Kernel,
            plane,
            mode: Mode::Production,
            task: spec.name,
            program: &spec.submission.label,
            evaluator: &evaluator,
            interpreter: &self.interpreter,
            judge: &spec.judge,
            snapshot: &self.runner.session().snapshot(&Program::open(&program)?)?,
            runtime: &runtime(&self.interpreter),
            policy: self.runner.policy(),
            compute: Compute {
                wall_clock_seconds: spec.seconds.unwrap_or(default_seconds),
                max_calls: spec.max_calls,
                ..KERNEL_COMPUTE
            },
            resets: Resets::Open { limit: spec.max_resets },
            conditions: &self.conditions(spec.name, &spec.task_digest),
            inputs: &self.inputs,
            hidden: &self.hidden(),
            options: RunOptions {
                reset_timeout: Some(RESET_TIMEOUT),
                call_timeout: Some(CALL_TIMEOUT),
                held_out: spec.held_out,
                turn: spec.turn,
                // Verification is long, and the episodes after it are shorter than a jail's making.
                jails_ahead: 6,
                ..RunOptions::default()
            },
        })
    }
}

/// What a record calls the task of a suite, and its digest.
fn task_of(suite @ Suite { protocol_id, .. }: &Suite) -> (String, String) {
    (
        format!("kernel:{}/{}", protocol_id.protocol_name, suite.split()),
        format!("sha256:{}", protocol_id.protocol_digest),
    )
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// A rejected bundle is a completed run that is not `correct`.
pub(crate) fn judge(files: &[ResultFile]) -> Judgement {
    match report(files) {
        Ok(JobReport::Finished { findings, .. }) => {
            let scores = findings.evaluation.iter().map(|it| ("score".to_owned(), it.score.into()));
            Ok(Results {
                metrics: scores.collect(),
                correct: findings.evidence.rejection().is_none(),
                feasible: None,
            })
        }
        Ok(JobReport::Aborted(abort)) => Err(blame(&abort)),
        Err(error) => Err((Blame::Evaluator, format!("{REPORT_FILE}: {error}"))),
    }
}

pub(crate) fn blame(abort: &Abort) -> (Blame, String) {
    match abort {
        Abort::Startup(_) => (
            Blame::Host,
            format!(
                "{abort}\nKernels need numpy: if this Python lacks it, install it or name another \
                 with --python. --follow shows the log."
            ),
        ),
        _ => (Blame::Evaluator, abort.to_string()),
    }
}
