//! The steps of one run, in order.

use std::fs::File;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parlatory_broker::{Candidate, Transcript};
use parlatory_common::{Error, Result, Step, signals};
use parlatory_record::{
    Digests, Plane, Policy, Record, Roles, Runtime, SCHEMA_VERSION, Start, withholds,
};
use parlatory_runtime::Interpreter;
use parlatory_store::chain::{Header, Payload};
use parlatory_store::directory::RunDirectory;
use parlatory_store::{
    ChainWriter, Partition, PayloadBudget, ResultFile, Signers, Store, StoreSession,
};
use rustix::fs::{MemfdFlags, memfd_create};
use tracing::{debug, info, info_span};

use crate::build::{BuildError, BuildSpec, Builds};
use crate::echo::{Echo, Follower};
use crate::episodes::Episodes;
use crate::evaluator::Executable;
use crate::evaluator_jail::EvaluatorSetup;
use crate::gpu::Lease;
use crate::host::Host;
use crate::inputs::Inputs;
use crate::jails::{Jails, Shared};
use crate::log::Log;
use crate::spares::Spares;
use crate::spec::RunSpec;
use crate::turns::Turn;
use crate::{jail_specs, outputs, run_files, verdict};

/// Makes runs on a host, into a store. Any number of threads may use it, for any number of runs.
pub struct Runner {
    /// First, so that its jails are gone before their cgroups and their snapshots are.
    shared: Shared,
    pub(crate) builds: Builds,
    host: Host,
    session: StoreSession,
    /// The store that the runs are for. It is the session's, except on a remote executor's node.
    home: Store,
    /// Gets both roles' output as it comes.
    pub echo: Option<Echo>,
    /// Makes every run cold, whatever its options say.
    pub cold: bool,
}

/// A run that has ended, in whatever way.
pub struct RunResult {
    pub record: Record,
    /// Empty unless they were valid.
    pub results: Vec<ResultFile>,
    /// What the host failed to do, if anything.
    pub host_error: Option<Error>,
    /// The evaluator's error in a final smoke run, which keeps it nowhere. It may quote sealed data.
    pub evaluator_error: Option<String>,
}

/// A run that another process made. It comes without its results.
impl From<Record> for RunResult {
    fn from(record: Record) -> Self {
        Self { record, results: Vec::new(), host_error: None, evaluator_error: None }
    }
}

impl Drop for Runner {
    /// Each server's end waits for the kernel, and so does closing the database.
    fn drop(&mut self) {
        self.shared.spares.clear();
        self.shared.servers.evaluator.hang_up();
        self.shared.servers.candidate.hang_up();
        self.session.close_connections();
    }
}

impl Runner {
    pub fn new(host: Host, store: Store) -> Result<Self> {
        Error::unless_utf8(store.dir())?;
        let session = StoreSession::open(store.clone(), host.policy.signing_key.as_deref())?;
        Ok(Self::on_behalf_of(store, host, session))
    }

    /// One that writes its chains into the session's store, for runs that will be merged into `home`.
    pub fn on_behalf_of(home: Store, host: Host, session: StoreSession) -> Self {
        Self {
            shared: Shared::default(),
            builds: Builds::default(),
            host,
            session,
            home,
            echo: None,
            cold: false,
        }
    }

    /// From now on, each of up to `jobs` runs at a time leaves jails built for a run like it.
    pub fn keep_spare_jails(&mut self, jobs: usize) {
        if self.host.executor(jobs).overlaps {
            self.shared.spares = Spares::up_to(2 * jobs);
        }
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    /// The user's policy. A run may have a variant of it.
    pub fn policy(&self) -> &Policy {
        &self.host.policy
    }

    pub fn store(&self) -> &Store {
        &self.home
    }

    /// Where snapshots and temporary files go. They are removed with this runner, or after its death.
    pub fn session(&self) -> &StoreSession {
        &self.session
    }

    /// Whose runs its store accepts.
    pub fn signers(&self) -> Result<Signers> {
        Signers::of(self.home.dir(), self.policy().signing_key.as_deref())
    }

    /// What jails can read beside an evaluator's own files. None sees the canonical paths `private`.
    pub fn inputs(&self, interpreter: &Interpreter, private: &[PathBuf]) -> Inputs {
        let private = [private, &[self.session.store.dir().to_owned()]].concat();
        Inputs::survey(&self.home, self.policy(), Some(interpreter), None, &private)
    }

    /// Whether a signal has asked us to stop. A batch should start no further run.
    pub fn interrupted(&self) -> bool {
        signals::received().is_some()
    }

    /// Makes a run and records it. An error means that there was no run.
    pub fn run(&self, spec: &RunSpec<'_>) -> Result<RunResult> {
        signals::catch()?;
        let run_id = uuid::Uuid::new_v4().simple().to_string();
        let _span = info_span!("run", id = %&run_id[..10]).entered();
        info!(task = ?spec.task, program = ?spec.program, plane = %spec.plane, mode = %spec.mode, "starting");
        let wait_for_turn = || spec.options.turn.map_or(Ok(false), Turn::begin);
        if !self.may_prepare_early(spec) {
            wait_for_turn()?;
        }
        let (directory, log_files) = self.make_directory(spec, &run_id)?;
        let logs = self.logs(spec, log_files)?;

        let path = directory.as_ref().map(RunDirectory::path);
        let mut header = header(spec, run_id, path.unwrap_or(Path::new("")));
        let jails = self.prepare(spec, path, &logs, &mut header);
        match wait_for_turn() {
            Ok(true) => header.started_at = Timestamp::now(),
            Ok(false) => {}
            Err(stopped) => {
                directory.into_iter().for_each(RunDirectory::abandon);
                return Err(stopped);
            }
        }
        // Up to here, an attempt has cost nothing.
        let is_ready = matches!(jails, Ok(Ok(_))) && !spec.options.cancel.is_cancelled();
        if spec.attempt().is_some() && !is_ready {
            let error = match jails {
                Ok(Ok(_)) => Error::Interrupted,
                Ok(Err(failed)) => {
                    let message =
                        format!("does not build, so no attempt was spent: {}", failed.message());
                    Error::invalid(Path::new(spec.program), message)
                }
                Err(error) => error,
            };
            directory.into_iter().for_each(RunDirectory::abandon);
            return Err(error);
        }

        let mut record = header.clone().into_record();
        let (mut writer, jails) = match self.begin_chain(spec, header) {
            Ok(writer) => (Some(writer), jails),
            Err(error) => (None, jails.and(Err(error))),
        };
        record.rolled_back = spec.attempt().is_some();
        let (mut last_output, mut ended_at) = (String::new(), None);
        let mut served = None;
        let results = jails.and_then(|jails| {
            let jails = match jails {
                Ok(jails) => served.insert(jails),
                Err(failed) => {
                    failed.blame_in(&mut record);
                    return Ok(Vec::new());
                }
            };
            let writer = writer.as_mut().expect("jails are kept only with a writer");
            path.map_or(Ok(()), |path| outputs::announce(path, &record))?;
            let mut ended =
                jails.serve(spec, writer, None::<&mut Episodes>, self.session.path())?;
            ended_at = Some(ended.at);
            ended.store_wait = writer.waited;
            record.rolled_back = false;
            last_output.clone_from(&ended.evaluator.last_output);
            let files = verdict::decide(spec, ended, &mut record)?;
            spec.inputs.check().map(|()| files)
        });
        let mut results = match (results, spec.options.cancel.reason()) {
            (Err(Error::Interrupted), Some(reason)) => {
                record.reason = Some(reason);
                Ok(Vec::new())
            }
            (results, _) => results,
        };
        record.finished_at = ended_at.unwrap_or_else(Timestamp::now);
        finish_logs(&logs, &mut record);
        let evaluator_error = outputs::withhold(&mut record, &mut results, &last_output);
        // In a store that lacks the run, its `run.json` would be the sign of a lost one.
        let with_record = spec.options.out.is_some() || self.home.dir() == self.session.store.dir();
        let write = || match &directory {
            Some(directory) => outputs::write(&mut record, results, writer, directory, with_record),
            None => outputs::write_compact(&mut record, results, writer, &logs),
        };
        let (results, host_error) = match served {
            Some(jails) => jails.free_during(spec.evaluator, &self.shared.spares, write),
            None => write(),
        };
        info!(outcome = %record.outcome, blame = ?record.blame, calls = record.rpc_calls, "recorded");
        Ok(RunResult { record, results, host_error, evaluator_error })
    }

    /// Makes a run of which the store keeps nothing, and gives the record that it would have had.
    /// Its calls go to `transcript`. A `substitute` answers in the program's place.
    pub fn run_unrecorded(
        &self,
        spec: &RunSpec<'_>,
        transcript: &mut impl Transcript,
        substitute: Option<&mut impl Candidate>,
    ) -> Result<Record> {
        signals::catch()?;
        let nowhere = || File::options().write(true).open("/dev/null").step("open /dev/null");
        let logs = self.logs(spec, Roles { evaluator: nowhere()?, candidate: nowhere()? })?;
        let mut header = header(spec, String::new(), Path::new(""));
        let mut jails = match self.prepare(spec, None, &logs, &mut header)? {
            Ok(jails) => jails,
            Err(failed) => {
                let mut record = header.into_record();
                failed.blame_in(&mut record);
                return Ok(record);
            }
        };
        let ended = jails.serve(spec, transcript, substitute, self.session.path())?;
        let mut record = header.into_record();
        let decided = verdict::decide(spec, ended, &mut record);
        finish_logs(&logs, &mut record);
        decided.map(|_| record)
    }

    /// A build or a GPU would be taken from the runs under way, and `out` may hold an earlier run.
    fn may_prepare_early(&self, spec: &RunSpec<'_>) -> bool {
        let has_gpus = spec.compute.evaluator_gpus > 0 || spec.compute.candidate_gpus > 0;
        !(self.cold || has_gpus || spec.options.out.is_some() || spec.runtime.toolchain().is_some())
    }

    fn make_directory(
        &self,
        spec: &RunSpec<'_>,
        run_id: &str,
    ) -> Result<(Option<RunDirectory>, Roles<File>)> {
        let (directory, logs) = if spec.options.compact {
            let log =
                || memfd_create("log", MemfdFlags::CLOEXEC).map(File::from).step("make a log");
            return Ok((None, Roles { evaluator: log()?, candidate: log()? }));
        } else if let Some(out) = spec.options.out {
            Error::unless_utf8(out)?;
            RunDirectory::named(out)?
        } else {
            let _making = self.session.store.lock()?;
            RunDirectory::private(&self.home.run_directory(Partition::of(spec.plane), run_id))?
        };
        Ok((Some(directory), logs))
    }

    fn logs(&self, spec: &RunSpec<'_>, files: Roles<File>) -> Result<Roles<Log>> {
        let log = |file, policy, role| -> Result<Log> {
            let follower = self.echo.map(|echo| Follower::start(role, echo));
            let log = Log::new(file, policy, follower.transpose().step("follow a log")?);
            if withholds(spec.plane, spec.mode) {
                log.withhold();
            }
            Ok(log)
        };
        Ok(Roles {
            evaluator: log(files.evaluator, &spec.policy.evaluator, "evaluator")?,
            candidate: log(files.candidate, &spec.policy.candidate, "candidate")?,
        })
    }

    /// The store and the key, which no jail may reach.
    pub(crate) fn own_paths(&self) -> Vec<PathBuf> {
        let mut paths = vec![self.home.dir().to_owned(), self.session.store.dir().to_owned()];
        paths.dedup();
        paths.extend(self.session.named_key.clone());
        paths
    }

    /// Builds the program if its language needs that, and then the jails. The inner error is the
    /// program's. Notes in the `header` what was built, granted and enforced.
    fn prepare(
        &self,
        spec: &RunSpec<'_>,
        directory: Option<&Path>,
        logs: &Roles<Log>,
        header: &mut Header,
    ) -> Result<Result<Jails, BuildError>> {
        let own = self.own_paths();
        let hidden: Vec<&Path> = own.iter().map(AsRef::as_ref).chain(directory).collect();
        let mut program = spec.snapshot.clone();
        if let Some(toolchain) = spec.runtime.toolchain() {
            let RunSpec { policy, inputs, .. } = *spec;
            let mut hidden = [spec.hidden, &spec.evaluator.private].concat();
            hidden.extend(directory.map(Into::into));
            let build = BuildSpec {
                toolchain,
                policy,
                inputs,
                hidden: &hidden,
                cancel: &spec.options.cancel,
            };
            let runtime = header.runtimes.candidate.get_or_insert_with(|| spec.runtime.describe());
            match self.build(&build, spec.snapshot, spec.options.build_seconds)? {
                Ok(built) => (program, runtime.build) = (built.snapshot, built.digest),
                Err(failed) => {
                    runtime.build_error = Some(failed.message());
                    header.enforced.candidate = failed.enforced.as_deref().cloned();
                    logs.candidate.print(&(failed.message() + "\n"));
                    return Ok(Err(failed));
                }
            }
        }
        let lease = Lease::take(spec, &self.home)?;
        // A wait for GPUs is no part of the run.
        header.started_at = Timestamp::now();
        let pool = (!self.cold && !spec.options.cold).then_some(&self.shared);
        let specs;
        (specs, header.granted) =
            jail_specs::both(&self.host, spec, &self.session, &hidden, &lease, pool.is_some())?;
        let run_files = run_files::stage(spec, &self.session)?;
        let specs = (EvaluatorSetup { spec: specs.evaluator, run_files }, specs.candidate);
        let jails = Jails::build(spec, program, specs, self.host.cgroups()?, pool, logs, lease)?;
        header.enforced = jails.enforced();
        header.start = jails.start.clone();
        debug!(start = ?header.start, "both jails are confined");
        Ok(Ok(jails))
    }

    /// Stores the header, which spends an attempt.
    fn begin_chain(&self, spec: &RunSpec<'_>, header: Header) -> Result<ChainWriter> {
        let bytes = |mib: u32| match spec.plane {
            Plane::Search => u64::from(mib) << 20,
            Plane::Final => u64::MAX,
        };
        let payloads = spec.policy.payloads;
        let budget =
            PayloadBudget { run: bytes(payloads.run_mib), store: bytes(payloads.store_mib) };
        let writer = ChainWriter::begin(
            &self.session,
            Partition::of(spec.plane),
            header,
            &spec.evaluator.code,
            spec.snapshot.source.as_deref(),
            budget,
        );
        if let Some(Ok(mut counting)) = spec.options.held_out.map(|it| it.counting.lock()) {
            *counting = None;
        }
        writer
    }
}

fn finish_logs(logs: &Roles<Log>, record: &mut Record) {
    logs.evaluator.finish(&mut record.usage.evaluator);
    logs.candidate.finish(&mut record.usage.candidate);
}

/// All that is fixed before the jails are built.
fn header(spec: &RunSpec<'_>, run_id: String, directory: &Path) -> Header {
    let RunSpec { evaluator, interpreter, snapshot, policy, .. } = *spec;
    let (held_out, whole_policy) = (spec.options.held_out, Payload::of(&policy.whole()));
    let evaluator_runtime = match evaluator.executable {
        Executable::Python => interpreter.runtime(),
        _ => {
            Runtime { language: "built_in".into(), toolchain: None, build: None, build_error: None }
        }
    };
    Header {
        schema_version: SCHEMA_VERSION,
        parlatory_version: env!("CARGO_PKG_VERSION").into(),
        run_id,
        kind: Some(spec.kind),
        plane: spec.plane,
        mode: spec.mode,
        task: spec.task.to_owned(),
        program: spec.program.to_owned(),
        left_out: snapshot.left_out.clone(),
        directory: directory.display().to_string(),
        started_at: Timestamp::now(),
        limits: spec.limits(),
        granted: Roles::default(),
        enforced: Roles::default(),
        separated: !evaluator.runs_program,
        start: Start::default(),
        python: interpreter.record(),
        runtimes: Roles {
            evaluator: Some(evaluator_runtime),
            candidate: Some(spec.runtime.describe()),
        },
        digests: Digests {
            task: evaluator.task_digest.clone(),
            evaluator: evaluator.digest.clone(),
            program: snapshot.digest.clone(),
            policy: whole_policy.digest.clone(),
            interpreter: interpreter.digest.clone(),
            packages: interpreter.packages_digest(),
            results: None,
        },
        conditions: Some(spec.conditions.clone()),
        fingerprint: evaluator.fingerprint.clone(),
        attempt: spec.attempt().cloned(),
        selection: held_out.and_then(|it| it.selection.clone()),
        smoke_reason: held_out.and_then(|it| it.smoke_reason.clone()),
        held_out: held_out.and_then(|it| it.sketch.clone()),
        entrypoint: snapshot.entrypoint.display().to_string(),
        source: snapshot.source.as_deref().map(Payload::of),
        policy: policy.clone(),
        allowed_resets: spec.resets.clone(),
        evaluator_code: Payload::of(&evaluator.code.index()),
        whole_policy,
    }
}
