//! A task's final plane: the one attempt, and the smoke runs that spend nothing.

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use parlatory_audit::{RunReader, StoredRun, Verifier};
use parlatory_common::{Error, Result};
use parlatory_contract::BASELINE;
use parlatory_record::{
    Attempt, Fingerprint, MAX_SMOKE_PROGRAMS, Mode, Outcome, Plane, Publication, Record,
};
use parlatory_runner::{HeldOut, RunOptions, RunResult, Runner, seal};
use parlatory_runtime::Interpreter;
use parlatory_store::directory::{RECORD, write_record};
use parlatory_store::manifest::is_announced;
use parlatory_store::{Partition, Snapshot, Trust};

use crate::context::TaskContext;
use crate::format::Task;
use crate::readiness::Out;
use crate::runner::TaskRunner;
use crate::selection::{Custody, FinalData, Frozen, History, Ranking};
use crate::{readiness, selection};

/// A task's final plane, ready for one command.
pub struct FinalPlane<'a> {
    pub runner: &'a Runner,
    /// Loaded for [`Plane::Final`].
    pub task: Task,
    /// The path that the task was loaded from.
    pub given: &'a Path,
    pub interpreter: Interpreter,
    /// The run's directory. The default is in the store.
    pub out: Option<&'a Path>,
}

/// An attempt, made now or found in the store.
pub struct Attempted {
    pub finished: RunResult,
    /// Whether it was found, and nothing was run.
    pub was_stored: bool,
    /// The store's other attempts of the task or on its data, oldest first.
    pub others: Vec<Record>,
    /// As it stands now, which may not be what the record says.
    pub publication: Option<Publication>,
    /// What limits the check of an attempt that was found.
    pub notes: Vec<String>,
}

impl<'a> FinalPlane<'a> {
    /// A short run of `program`, else of the frozen program, else of `program_0`.
    ///
    /// Nothing that it keeps or returns tells of the data, but for the outcome and the blame. Only
    /// the task's own `program_0` gets an `evaluator_error`. `again` is the reason for a program past
    /// the limit.
    pub fn smoke(self, program: Option<&Path>, again: Option<&str>) -> Result<RunResult> {
        let (out, baseline) = (self.out, self.given.join(BASELINE));
        let (plane, _made) = self.open(Mode::Smoke, program)?;
        let (name, snapshot) = match program {
            Some(path) => plane.named(path)?,
            None => match Frozen::find(plane.runner.store(), plane.fingerprint())? {
                Some(frozen) => (frozen.program, plane.stored(&frozen.program_digest)?),
                None => plane.named(&baseline)?,
            },
        };
        let data = FinalData::of(plane.runner.store(), &plane.context.task)?;
        let mut finished = plane.final_smoke(
            &name,
            &snapshot,
            RunOptions {
                out,
                ..RunOptions::default()
            },
            &data,
            again,
        )?;
        // Any other program could make the evaluator quote what it was sent.
        finished.evaluator_error.take_if(|_| {
            !(plane.named(&baseline)).is_ok_and(|(_, baseline)| baseline.digest == snapshot.digest)
        });
        Ok(finished)
    }

    /// Spends the attempt on the frozen program, or finds the attempt that was spent.
    ///
    /// `again` is the reason for a further attempt. `tell` gets warnings. An error spends nothing.
    /// It is [`Error::Damaged`] if the store, or the attempt that was found, does not verify.
    pub fn attempt(
        self,
        program: Option<&Path>,
        again: Option<&str>,
        tell: &dyn Fn(&str),
    ) -> Result<Attempted> {
        let out = self.out;
        let (plane, _made) = self.open(Mode::Production, program)?;
        let (store, context) = (plane.runner.store(), &plane.context);
        let named = program.map(|path| plane.named(path)).transpose()?;
        let custody = Custody::take(store, plane.fingerprint(), || {
            tell("Another command is using these final data. Waiting for it to end.");
            Ok(())
        })?;
        let own = custody.own_attempts()?;
        // Only a merge can put an attempt after one that completed.
        let completed = own
            .iter()
            .find(|run| run.record.outcome == Outcome::Completed);
        let spent = completed.or(own.last());
        // Once an attempt is spent, its chain says what is frozen.
        let frozen = match spent.and_then(|run| Frozen::spent_on(&run.record)) {
            None => Frozen::find(store, plane.fingerprint())?,
            frozen => frozen,
        };
        if let Some(run) = spent {
            plane.check_named(
                frozen.as_ref(),
                named.as_ref(),
                "its attempt is spent; leave PROGRAM out to see the result",
            )?;
            if run.running {
                let cause = format!("run {} has no verdict yet", run.record.run_id);
                return Err(Error::host("read the final attempt", cause));
            }
            if again.is_none() {
                return plane.recall(run);
            }
            if completed.is_some() {
                return Err(context.invalid(format!(
                    "has a completed final attempt (run {}), and neither its evaluator nor its data \
                     have changed; leave --again out to see the result",
                    run.record.run_id
                )));
            }
        }

        readiness::check_store(store)?;
        let data = FinalData::of(store, &context.task)?;
        let history = History::of(store, &context.task, plane.fingerprint(), &data)?;
        plane.check_again(&history, &data, again)?;
        plane.check_named(
            frozen.as_ref(),
            named.as_ref(),
            "leave PROGRAM out to run it, or change it with `parlatory freeze`",
        )?;
        // An edit of the data keeps the program that was attempted on them.
        let attempted = (history.attempts.iter().rev())
            .find(|run| named.is_none() && history.on_same_data.contains(&run.record.run_id));
        let frozen = frozen.or_else(|| Frozen::spent_on(&attempted?.record));
        let ranking = Ranking::of(context, None)?;
        let (mut frozen, snapshot) = plane.choose(frozen, named, &ranking)?;
        let search = plane.search_run(&ranking, &frozen)?;
        readiness::check_evaluator(&plane)?;
        (search.iter()).try_for_each(|run| readiness::check_limits(&plane, run))?;
        readiness::check_space(&plane, search.as_ref(), out)?;
        let search = search.filter(|run| run.record.qualifies(&frozen.program_digest));
        frozen.search_run = search.map(|run| run.record.run_id);
        frozen.fingerprint = plane.fingerprint().clone();
        custody.freeze(&frozen)?;

        frozen.warning().inspect(|warning| tell(warning));
        let others: Vec<Record> = history.attempts.into_iter().map(|run| run.record).collect();
        let attempt = Attempt {
            number: others.len() as u32 + 1,
            evaluator_sha256: (context.task.final_evaluator_sha256.clone()).unwrap_or_default(),
            reason: again.map(str::to_owned),
            earlier_attempts: others.iter().map(|it| it.run_id.clone()).collect(),
            earlier_on_same_data: Some(history.on_same_data),
            smoke_runs: history.smoke_runs,
            smoke_programs: Some(history.smoke_programs.len() as u64),
            copy_of_search_data: Some(data.is_copy),
            search_run: frozen.search_run,
            frozen_at: frozen.frozen_at,
        };
        let held_out = HeldOut {
            attempt: Some(attempt),
            sketch: Some(data.sketch),
            counting: Mutex::new(Some(history.lock)),
            ..HeldOut::default()
        };
        let options = RunOptions {
            out,
            held_out: Some(&held_out),
            ..RunOptions::default()
        };
        let finished = plane.start(&frozen.program, &snapshot, options)?;
        Ok(Attempted {
            publication: finished.record.publication.clone(),
            finished,
            was_stored: false,
            others,
            notes: Vec::new(),
        })
    }

    fn open(self, mode: Mode, program: Option<&Path>) -> Result<(TaskRunner<'a>, Option<Out<'a>>)> {
        let Self {
            runner,
            task,
            given,
            interpreter,
            out,
        } = self;
        let made = out.map(|out| Out::prepare(out, &task.dir)).transpose()?;
        let (store, policy) = (runner.store(), runner.policy());
        let context = TaskContext::new(store, policy, task, given, Some(&interpreter), out)?;
        context.admit(program.as_slice())?;
        let plane = TaskRunner::on(Plane::Final, runner, context, mode, interpreter)?;
        Ok((plane, made))
    }
}

impl TaskRunner<'_> {
    fn fingerprint(&self) -> &Fingerprint {
        (self.evaluator.fingerprint.as_ref()).expect("a task's evaluator has one")
    }

    fn stored(&self, digest: &str) -> Result<Snapshot> {
        selection::stored(&self.runner.session(), digest)
    }

    /// Makes a smoke run, unless its program would be one too many and `again` gives no reason.
    pub(super) fn final_smoke(
        &self,
        name: &str,
        snapshot: &Snapshot,
        options: RunOptions<'_>,
        data: &FinalData,
        again: Option<&str>,
    ) -> Result<RunResult> {
        let history = History::of(
            self.runner.store(),
            &self.context.task,
            self.fingerprint(),
            data,
        )?;
        let is_past_limit = history.is_past_smoke_limit(&snapshot.digest);
        if is_past_limit && again.is_none() {
            return Err(self.context.invalid(format!(
                "has had smoke runs of {} different programs on these final data, and each tells a \
                 little of them. With more than {MAX_SMOKE_PROGRAMS}, no result on these data is \
                 eligible for publication. Try {name} on the search plane, or insist with \
                 `parlatory final --smoke --again --reason TEXT`",
                history.smoke_programs.len()
            )));
        }
        let held_out = HeldOut {
            smoke_reason: again.filter(|_| is_past_limit).map(str::to_owned),
            sketch: Some(data.sketch.clone()),
            counting: Mutex::new(Some(history.lock)),
            ..HeldOut::default()
        };
        let held_out = Some(&held_out);
        self.start(
            name,
            snapshot,
            RunOptions {
                held_out,
                ..options
            },
        )
    }

    /// Refuses a further attempt without a reason, and a reason for a first one.
    fn check_again(&self, history: &History, data: &FinalData, again: Option<&str>) -> Result<()> {
        let last = match (history.attempts.last(), again) {
            (Some(last), None) => last,
            (None, Some(_)) => {
                return Err(self
                    .context
                    .invalid("has not spent its final attempt; leave --again out"));
            }
            _ => return Ok(()),
        };
        let changed = selection::changed_files(&self.evaluator.code, last);
        let is_new = history.on_same_data.is_empty();
        let standing = if is_new && !data.is_copy {
            "It can be eligible for publication, so make it only on data that are really new"
        } else {
            "It will not be eligible for publication"
        };
        let data = if is_new {
            "other data"
        } else {
            "data that are largely the same"
        };
        Err(self.context.invalid(format!(
            "has spent a final attempt on {data}: run {}{}. `--again --reason TEXT` makes a further \
             one, which lists those before it. {standing}",
            last.record.run_id,
            changed.map_or(String::new(), |files| format!(", whose task differs in {files}"))
        )))
    }

    /// Refuses a `named` program that is not the frozen one.
    fn check_named(
        &self,
        frozen: Option<&Frozen>,
        named: Option<&(String, Snapshot)>,
        remedy: &str,
    ) -> Result<()> {
        match frozen.zip(named) {
            Some((frozen, (name, snapshot))) if frozen.program_digest != snapshot.digest => {
                Err(self.context.invalid(format!(
                    "has {} ({}) frozen, and {name} is another program; {remedy}",
                    frozen.program, frozen.program_digest
                )))
            }
            _ => Ok(()),
        }
    }

    /// The program to attempt. If both are there, they are the same.
    fn choose(
        &self,
        frozen: Option<Frozen>,
        named: Option<(String, Snapshot)>,
        ranking: &Ranking,
    ) -> Result<(Frozen, Snapshot)> {
        match (frozen, named) {
            (Some(frozen), Some((_, snapshot))) => Ok((frozen, snapshot)),
            (Some(frozen), None) => self.stored(&frozen.program_digest).map(|it| (frozen, it)),
            (None, Some((name, snapshot))) => {
                let digest = snapshot.digest.clone();
                Ok((
                    Frozen::new(name, digest, ranking, self.fingerprint()),
                    snapshot,
                ))
            }
            (None, None) => Err(self.context.invalid(
                "has no frozen program for its final data; run `parlatory freeze`, or name one",
            )),
        }
    }

    /// The program's correct run in search, of the task as it is or as it was at the freezing. Failing
    /// that, any that completed.
    fn search_run(&self, ranking: &Ranking, frozen: &Frozen) -> Result<Option<StoredRun>> {
        let digest = &frozen.program_digest;
        let id = (ranking.correct_run(digest).or(frozen.search_run.as_deref()))
            .or_else(|| Some(&ranking.best_run(digest)?.run_id));
        let audit = RunReader::open(self.runner.store(), &[Partition::Search])?;
        Ok(id.and_then(|id| audit.find(id).ok()))
    }

    /// Verifies a stored attempt.
    fn recall(&self, run: &StoredRun) -> Result<Attempted> {
        let signers = self.runner.signers()?;
        let mut verifier = Verifier::of_any_signer(signers.clone());
        let sound = (complete_directory(run).and_then(|()| verifier.verify(run)))
            .map_err(|error| error.if_damaged("The spent attempt does not verify"))?;
        let standing = run.trust_status(&signers)?;
        let mut notes: Vec<_> = sound.notes.iter().map(ToString::to_string).collect();
        if standing.trust != Trust::Store {
            notes.push(format!("it was signed by {}", standing.signed_by()));
        }
        let others = run.attempts()?.into_iter().map(|it| it.record);
        Ok(Attempted {
            finished: standing.shown(&run.record).into(),
            was_stored: true,
            others: others.filter(|it| it.run_id != run.record.run_id).collect(),
            publication: standing.publication,
            notes,
        })
    }
}

/// Writes what a supervisor that was killed did not get to, if the directory is this attempt's.
fn complete_directory(run: &StoredRun) -> Result<()> {
    let record = &run.record;
    let is_unfinished =
        |directory: &PathBuf| !directory.join(RECORD).exists() && is_announced(directory, record);
    let Some(directory) = run.directory().filter(is_unfinished) else {
        return Ok(());
    };
    seal(&directory, record, &run.results()?)?;
    write_record(&directory, record)
}
