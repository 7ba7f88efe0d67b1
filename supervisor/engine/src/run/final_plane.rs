//! A task's final plane: the one attempt, and the smoke runs that spend nothing.

use std::path::Path;

use super::readiness::{self, Out};
use super::{Finished, Runner, TaskRunner, sealed};
use crate::attempt::{Attempt, Fingerprint};
use crate::audit::{Audit, Stored, Trust, Verifier};
use crate::error::{Error, Result};
use crate::record::{Outcome, Record};
use crate::selection::{self, Custody, Frozen, Ranking};
use crate::store::{Book, Snapshot};
use crate::task::{BASELINE, Mode, Plane, Task};
use crate::{Interpreter, Setting};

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
    /// It is `resumed` if it was found.
    pub finished: Finished,
    /// The store's other attempts on the same data, oldest first.
    pub others: Vec<Record>,
    /// What limits the check of an attempt that was found.
    pub notes: Vec<String>,
}

impl<'a> FinalPlane<'a> {
    /// A short run of `program`, else of the frozen program, else of `program_0`.
    ///
    /// Nothing that it keeps or returns tells of the data, but for the outcome and the blame. Only
    /// the task's own `program_0` gets an `evaluator_error`.
    pub fn smoke(self, program: Option<&Path>) -> Result<Finished> {
        let (out, baseline) = (self.out, self.given.join(BASELINE));
        let (plane, _made) = self.open(Mode::Smoke)?;
        let (name, snapshot) = match program {
            Some(path) => plane.named(path)?,
            None => match Frozen::find(plane.runner.store(), plane.fingerprint())? {
                Some(frozen) => (frozen.program, plane.stored(&frozen.program_digest)?),
                None => plane.named(&baseline)?,
            },
        };
        let mut finished = plane.start(&name, &snapshot, out, None)?;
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
        let (plane, _made) = self.open(Mode::Production)?;
        let (store, setting) = (plane.runner.store(), &plane.setting);
        let named = program.map(|path| plane.named(path)).transpose()?;
        let custody = Custody::take(store, plane.fingerprint(), || {
            tell("Another command is using these final data. Waiting for it to end.");
            Ok(())
        })?;
        let history = custody.history()?;
        let others = |but: &str| {
            let records = history.attempts.iter().map(|run| &run.record);
            records.filter(|it| it.run_id != but).cloned().collect()
        };

        // Only a merge can put an attempt after one that completed.
        let completed = (history.own()).find(|run| run.record.outcome == Outcome::Completed);
        let spent = completed.or(history.own().last());
        // Once an attempt is spent, its chain says what is frozen.
        let frozen = match spent.and_then(|run| Frozen::spent_on(&run.record)) {
            None => Frozen::find(store, plane.fingerprint())?,
            frozen => frozen,
        };
        if let (Some(frozen), Some((name, snapshot))) = (&frozen, &named)
            && frozen.program_digest != snapshot.digest
        {
            let remedy = match spent {
                Some(_) => "its attempt is spent; leave PROGRAM out to see the result",
                None => "leave PROGRAM out to run it, or change it with `parlatory freeze`",
            };
            return Err(setting.invalid(format!(
                "has {} ({}) frozen, and {name} is another program; {remedy}",
                frozen.program, frozen.program_digest
            )));
        }
        match (spent, again, completed) {
            (Some(run), ..) if run.running => {
                let cause = format!("run {} has no verdict yet", run.record.run_id);
                return Err(Error::host("read the final attempt", cause));
            }
            (Some(run), None, _) => return plane.recall(run, others(&run.record.run_id)),
            (_, Some(_), Some(run)) => {
                return Err(setting.invalid(format!(
                    "has a completed final attempt (run {}), and --again is only for one that \
                     did not complete; leave it out to see the result",
                    run.record.run_id
                )));
            }
            (_, Some(_), _) if history.attempts.is_empty() => {
                return Err(setting.invalid("has not spent its final attempt; leave --again out"));
            }
            _ => {}
        }

        readiness::check_store(store)?;
        let ranking = Ranking::of(store, setting)?;
        let (mut frozen, snapshot) = match (frozen, named) {
            (Some(frozen), Some((_, snapshot))) => (frozen, snapshot),
            (Some(frozen), None) => {
                let snapshot = plane.stored(&frozen.program_digest)?;
                (frozen, snapshot)
            }
            (None, Some((name, snapshot))) => {
                let digest = snapshot.digest.clone();
                (
                    Frozen::new(name, digest, &ranking, plane.fingerprint()),
                    snapshot,
                )
            }
            (None, None) => {
                return Err(setting.invalid(
                    "has no frozen program for its final data; run `parlatory freeze`, or name one",
                ));
            }
        };
        let search = plane.search_run(&ranking, &frozen)?;
        readiness::check_evaluator(&plane)?;
        readiness::check_space(&plane, search.as_ref(), out)?;
        frozen.search_run = search.map(|run| run.record.run_id);
        frozen.fingerprint = plane.fingerprint().clone();
        custody.freeze(&frozen)?;

        frozen.warning().inspect(|warning| tell(warning));
        let earlier: Vec<Record> = others("");
        if let (None, Some(last)) = (spent, history.attempts.last()) {
            let changed = selection::changed_files(&plane.evaluator.code, last);
            tell(&format!(
                "warning: this is not the first attempt on these data. Run {} used them with \
                 another evaluator{}",
                last.record.run_id,
                changed.map_or(String::new(), |files| format!(", which differs in {files}"))
            ));
        }
        let attempt = Attempt {
            number: earlier.len() as u32 + 1,
            evaluator_sha256: (setting.task.final_evaluator_sha256.clone()).unwrap_or_default(),
            reason: again.map(str::to_owned),
            earlier_attempts: earlier.iter().map(|it| it.run_id.clone()).collect(),
            smoke_runs: history.smoke_runs,
            search_run: frozen.search_run,
            frozen_at: frozen.frozen_at,
        };
        Ok(Attempted {
            finished: plane.start(&frozen.program, &snapshot, out, Some(&attempt))?,
            others: earlier,
            notes: Vec::new(),
        })
    }

    fn open(self, mode: Mode) -> Result<(TaskRunner<'a>, Option<Out<'a>>)> {
        let Self {
            runner,
            task,
            given,
            interpreter,
            out,
        } = self;
        let made = out.map(|out| Out::prepare(out, &task.dir)).transpose()?;
        let (store, policy) = (runner.store(), &runner.host.policy);
        let setting = Setting::new(store, policy, task, given, Some(&interpreter), out)?;
        let plane = TaskRunner::on(Plane::Final, runner, setting, mode, interpreter)?;
        Ok((plane, made))
    }
}

impl TaskRunner<'_> {
    fn fingerprint(&self) -> &Fingerprint {
        (self.evaluator.fingerprint.as_ref()).expect("a task's evaluator has one")
    }

    fn stored(&self, digest: &str) -> Result<Snapshot> {
        selection::stored(&self.runner.desk, digest)
    }

    /// The program's correct run in search: of the task as it is, or as it was at the freezing.
    fn search_run(&self, ranking: &Ranking, frozen: &Frozen) -> Result<Option<Stored>> {
        let digest = &frozen.program_digest;
        let id = ranking.correct_run(digest).or(frozen.search_run.as_deref());
        let audit = Audit::open(self.runner.store(), &[Book::Search])?;
        let run = id.and_then(|id| audit.find(id).ok());
        Ok(run.filter(|run| {
            run.record.digests.program == *digest && run.record.correct == Some(true)
        }))
    }

    /// Verifies a stored attempt.
    fn recall(&self, run: &Stored, others: Vec<Record>) -> Result<Attempted> {
        let sound = (sealed::complete(run).and_then(|()| Verifier::new(&[]).sound(run)))
            .map_err(|error| error.if_damaged("The spent attempt does not verify"))?;
        let mut notes = Vec::from_iter(sound.notes.iter().map(ToString::to_string));
        if sound.trust != Trust::Store && sound.signer != self.runner.desk.keys.runs.public() {
            let signer = sound.signer;
            notes.push(format!(
                "it was signed by {signer}, which is not this store's key"
            ));
        }
        Ok(Attempted {
            finished: Finished::recorded(run.record.clone(), true),
            others,
            notes,
        })
    }
}
