//! One run: two jails, the broker between them, a verdict and its record.

pub mod batch;
mod clocks;
mod echo;
mod episodes;
pub(crate) mod estimate;
mod final_plane;
mod gpu;
mod host;
mod jailed;
mod jails;
mod job;
mod log;
mod nvidia;
mod plan;
pub(crate) mod probe;
mod processes;
mod readiness;
pub mod replay;
mod resume;
mod sealed;
pub mod slurm;
mod task;
mod trial;
mod verdict;
mod warm;
mod workshop;
pub mod wrap;

use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;

pub use echo::Echo;
pub use final_plane::{Attempted, FinalPlane};
pub use host::Host;
pub use job::{Evaluator, HeldOut, Job, Judgement};
pub use task::TaskRunner;

use crate::conditions::Limits;
use crate::error::{Error, Result, Step};
use crate::interrupt::Interrupt;
use crate::record::{Conditions, Digests, Record, Roles, Runtime, SCHEMA_VERSION, Start};
use crate::store::chain::{Header, Payload};
use crate::store::directory::{Directory, write_record};
use crate::store::{Book, Budget, Desk, Signers, Snapshot, Store, Writer};
use crate::task::results::{self, ResultFile};
use crate::task::{Compute, Mode, Program};
use crate::{Inputs, Interpreter};
use echo::Follower;
use gpu::Lease;
use jails::Jails;
use job::Executable;
use log::Log;
use resume::Earlier;
use warm::Servers;

/// Runs jobs on a host, into a store.
pub struct Runner {
    /// First, so that they are gone before their cgroups and their shelf are.
    servers: Servers,
    host: Host,
    desk: Desk,
    /// The store that the runs are for. It is the desk's, except in a Slurm job.
    home: Store,
    interrupt: Interrupt,
    earlier: Option<Earlier>,
    probe: Option<probe::Probe>,
    /// Gets both roles' output as it comes.
    pub echo: Option<Echo>,
    /// Whether nothing is preloaded, built ahead, or shared between runs.
    pub cold: bool,
}

/// A run that has ended, in whatever way.
pub struct Finished {
    pub record: Record,
    /// Empty unless they were valid.
    pub results: Vec<ResultFile>,
    /// What the host failed to do, if anything.
    pub host_error: Option<Error>,
    /// Whether the record is an earlier command's. It then comes without its results.
    pub resumed: bool,
    /// The evaluator's error in a final smoke run, which keeps it nowhere. It may quote sealed data.
    pub evaluator_error: Option<String>,
}

impl Finished {
    /// A run that another process made.
    fn recorded(record: Record, resumed: bool) -> Self {
        Self {
            record,
            results: Vec::new(),
            host_error: None,
            resumed,
            evaluator_error: None,
        }
    }
}

impl Runner {
    pub fn new(host: Host, store: Store) -> Result<Self> {
        Error::unless_utf8(store.dir())?;
        Self::at(Desk::take(store, host.policy.signing_key.as_deref())?, host)
    }

    fn at(desk: Desk, host: Host) -> Result<Self> {
        Ok(Self {
            home: desk.store.clone(),
            desk,
            host,
            interrupt: Interrupt::new().step("watch for signals")?,
            earlier: None,
            probe: None,
            servers: Servers::default(),
            echo: None,
            cold: false,
        })
    }

    /// From now on, a job that the store holds a finished search run of gets that run's record.
    pub fn resume(&mut self) -> Result<()> {
        self.earlier = Some(Earlier::of(self.store())?);
        Ok(())
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn store(&self) -> &Store {
        &self.home
    }

    /// Whose runs its store accepts.
    pub fn signers(&self) -> Result<Signers> {
        Signers::of(self.home.dir(), self.host.policy.signing_key.as_deref())
    }

    /// What jails can read beside a task's own files. None sees the canonical paths `private`.
    pub fn inputs(&self, interpreter: &Interpreter, private: &[PathBuf]) -> Inputs {
        Inputs::survey(
            &self.home,
            &self.host.policy,
            Some(interpreter),
            None,
            // A Slurm job has a store of its own.
            &[private, &[self.desk.store.dir().to_owned()]].concat(),
        )
    }

    /// The conditions of a job with these digests of its evaluator and its data.
    pub fn conditions(
        &self,
        [evaluator, data]: [&str; 2],
        compute: Compute,
        call_timeout: Option<Duration>,
        interpreter: &Interpreter,
        inputs: &Inputs,
    ) -> Conditions {
        let limits = Limits::of(&self.host.policy, compute, call_timeout);
        Conditions::new(evaluator, data, &limits, Some(interpreter), inputs)
    }

    /// A private directory in the store. It is removed with this runner, or after its death.
    pub fn temporary_directory(&self) -> &Path {
        self.desk.path()
    }

    /// Copies a program into the store, under its digest.
    pub fn snapshot(&self, program: &Program) -> Result<Snapshot> {
        self.desk.snapshot(program)
    }

    /// Whether a signal has asked us to stop. A batch should start no further run.
    pub fn interrupted(&self) -> bool {
        self.interrupt.signal().is_some()
    }

    /// Runs `job` and records it. An error means that there was no run.
    pub fn run(&self, job: &Job<'_>) -> Result<Finished> {
        job.out.map_or(Ok(()), Error::unless_utf8)?;
        self.interrupt.arm().step("watch for signals")?;
        let digests = self.digests(job.evaluator, &job.snapshot.digest, job.interpreter);
        if let Some(finished) =
            self.earlier(job.conditions, &digests.program, job.mode, job.program)?
        {
            return Ok(finished);
        }
        let run_id = uuid::Uuid::new_v4().simple().to_string();
        let (directory, log_files) = match job.out {
            Some(out) => Directory::named(out)?,
            None => {
                let _making = self.desk.store.lock()?;
                Directory::private(&self.store().run_directory(job.book, &run_id))?
            }
        };
        let policy = &self.host.policy;
        let log = |file, role, name| Ok::<_, Error>(Log::new(file, role, self.follower(name)?));
        let logs = Roles {
            evaluator: log(log_files.evaluator, &policy.evaluator, "evaluator")?,
            candidate: log(log_files.candidate, &policy.candidate, "candidate")?,
        };
        if crate::attempt::withholds(job.plane, job.mode) {
            logs.evaluator.withhold();
            logs.candidate.withhold();
        }
        let lease = Lease::take(policy, job, &self.home, &self.interrupt);

        let mut header = self.header(job, digests, run_id, &directory);
        let mut hidden = vec![self.home.dir(), self.desk.store.dir(), directory.path()];
        hidden.dedup();
        hidden.extend(self.desk.named_key.as_deref());
        let jails = lease.and_then(|lease| {
            let (plans, granted) =
                plan::both(&self.host, job, &self.desk.shelf(), &hidden, &lease)?;
            header.granted = granted;
            Jails::build(self, job, plans, &logs, lease)
        });
        if let Ok(jails) = &jails {
            header.enforced = jails.enforced();
            header.start = jails.start.clone();
        }
        // Up to here, an attempt has cost nothing.
        if job.attempt().is_some() && (jails.is_err() || self.interrupted()) {
            let error = jails.err().unwrap_or(Error::Interrupted);
            directory.abandon();
            return Err(error);
        }

        let mut record = header.clone().into_record();
        let (mut writer, jails) = match Writer::begin(
            &self.desk,
            job.book,
            header,
            &job.evaluator.code,
            self.budget(job),
        ) {
            Ok(writer) => (Some(writer), jails),
            Err(error) => (None, jails.and(Err(error))),
        };
        if let Some(Ok(mut counting)) = job.held_out.map(|it| it.counting.lock()) {
            *counting = None;
        }
        record.rolled_back = job.attempt().is_some();
        let mut last_words = String::new();
        let results = jails.and_then(|jails| {
            let writer = writer.as_mut().expect("jails are kept only with a writer");
            sealed::announce(directory.path(), &record)?;
            let mut ended = jails.serve(job, record.limits, writer, None, self)?;
            ended.store_wait = writer.waited;
            record.rolled_back = false;
            last_words.clone_from(&ended.evaluator.last_words);
            let files = verdict::decide(job, ended, &mut record)?;
            job.inputs.check().map(|()| files)
        });
        let mut results = match (results, self.interrupt.signal()) {
            (Err(Error::Interrupted), Some(signal)) => {
                record.reason = Some(format!("the supervisor was stopped by {signal}"));
                Ok(Vec::new())
            }
            (results, _) => results,
        };
        logs.evaluator.finish(&mut record.usage.evaluator);
        logs.candidate.finish(&mut record.usage.candidate);
        let evaluator_error = sealed::withhold(&mut record, &mut results, &last_words);
        // In a store that lacks the run, its `run.json` would be the sign of a lost one.
        let with_record = job.out.is_some() || self.home.dir() == self.desk.store.dir();
        Ok(Finished {
            evaluator_error,
            ..conclude(record, results, writer, &directory, with_record)
        })
    }

    fn follower(&self, role: &'static str) -> Result<Option<Follower>> {
        let follower = self.echo.map(|echo| Follower::start(role, echo));
        follower.transpose().step("follow a log")
    }

    /// The stored run that takes the place of a new one, if this runner resumes.
    fn earlier(
        &self,
        conditions: &Conditions,
        digest: &str,
        mode: Mode,
        program: &str,
    ) -> Result<Option<Finished>> {
        let Some(earlier) = &self.earlier else {
            return Ok(None);
        };
        let record = earlier.find(conditions, digest, mode, program)?;
        Ok(record.map(|record| Finished::recorded(record, true)))
    }

    fn header(
        &self,
        job: &Job<'_>,
        digests: Digests,
        run_id: String,
        directory: &Directory,
    ) -> Header {
        let policy = &self.host.policy;
        let python = job.interpreter.runtime();
        let evaluator = match job.evaluator.executable {
            Executable::Python => python.clone(),
            _ => Runtime {
                language: "built_in".into(),
                toolchain: None,
                build: None,
            },
        };
        Header {
            kind: Some(job.kind),
            left_out: job.snapshot.left_out.clone(),
            separated: true,
            runtimes: Roles {
                evaluator: Some(evaluator),
                candidate: Some(python),
            },
            conditions: Some(job.conditions.clone()),
            selection: job.held_out.and_then(|it| it.selection.clone()),
            smoke_reason: job.held_out.and_then(|it| it.smoke_reason.clone()),
            held_out: job.held_out.and_then(|it| it.sketch.clone()),
            schema_version: SCHEMA_VERSION,
            parlatory_version: env!("CARGO_PKG_VERSION").into(),
            run_id,
            plane: job.plane,
            mode: job.mode,
            task: job.task.to_owned(),
            program: job.program.to_owned(),
            directory: directory.path().display().to_string(),
            started_at: Timestamp::now(),
            limits: job.limits(policy),
            granted: Roles::default(),
            enforced: Roles::default(),
            start: Start::default(),
            digests,
            python: job.interpreter.record(),
            fingerprint: job.evaluator.fingerprint.clone(),
            attempt: job.attempt().cloned(),
            entrypoint: job.snapshot.entrypoint.display().to_string(),
            policy: policy.clone(),
            allowed_resets: job.resets.clone(),
            evaluator_code: Payload::of(&job.evaluator.code.index()),
            whole_policy: Payload::of(&policy.whole()),
        }
    }

    fn digests(&self, evaluator: &Evaluator, program: &str, interpreter: &Interpreter) -> Digests {
        Digests {
            task: evaluator.task_digest.clone(),
            evaluator: evaluator.digest.clone(),
            program: program.to_owned(),
            policy: self.host.policy.digest(),
            interpreter: interpreter.digest.clone(),
            packages: interpreter.packages_digest(),
            results: None,
        }
    }

    fn budget(&self, job: &Job<'_>) -> Budget {
        let payloads = self.host.policy.payloads;
        let bytes = |mib: u32| match job.book {
            Book::Search => u64::from(mib) << 20,
            Book::Sealed => u64::MAX,
        };
        Budget {
            run: bytes(payloads.run_mib),
            store: bytes(payloads.store_mib),
        }
    }
}

/// Writes the results, the verdict and `run.json`, in that order, so that each vouches for those
/// before it.
fn conclude(
    mut record: Record,
    results: Result<Vec<ResultFile>>,
    writer: Option<Writer>,
    directory: &Directory,
    with_record: bool,
) -> Finished {
    record.finished_at = Timestamp::now();
    let written = results.and_then(|files| directory.write_results(&files).map(|()| files));
    let (mut results, host_error) = match written {
        Ok(files) => (files, None),
        Err(error) => {
            record.fail_for_host(&error);
            (Vec::new(), Some(error))
        }
    };
    record.digests.results = (!results.is_empty()).then(|| results::digest(&results));
    record.assess();
    if let Some(writer) = writer {
        directory.mark_unfinished();
        record = writer.finish(record, &results);
    }
    if record.digests.results.is_none() {
        results.clear();
        directory.discard_results();
    }
    let kept = sealed::seal(directory.path(), &record, &results).and_then(|()| {
        if with_record {
            write_record(directory.path(), &record)
        } else {
            Ok(())
        }
    });
    Finished {
        host_error: host_error.or(kept.err()),
        evaluator_error: None,
        record,
        results,
        resumed: false,
    }
}
