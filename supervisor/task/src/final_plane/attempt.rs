//! The final attempt: spending it, or finding the one that was spent.

use std::path::{Path, PathBuf};

use parlatory_audit::{RunReader, StoredRun, Verifier};
use parlatory_common::{Error, Result};
use parlatory_held_out::HeldOutUse;
use parlatory_record::{Attempt, Mode, Outcome, Publication, Record};
use parlatory_runner::{RunOptions, RunResult, seal};
use parlatory_store::directory::{RECORD, write_record};
use parlatory_store::manifest::is_announced;
use parlatory_store::{Partition, Snapshot, Trust};

use super::frozen::{FinalDataLock, FrozenProgram};
use super::history::FinalHistory;
use super::{FinalData, FinalPlane, preflight};
use crate::ranking::{Ranking, changed_files};
use crate::run::TaskRunner;

/// An attempt, made now or found in the store.
pub struct AttemptResult {
    pub finished: RunResult,
    /// Whether it was found, and nothing was run.
    pub was_stored: bool,
    /// The store's other attempts of the task or on its data, oldest first.
    pub others: Vec<Record>,
    /// Its current status, which may differ from what the record says.
    pub publication: Option<Publication>,
    /// Caveats on the verification of an attempt that was found.
    pub notes: Vec<String>,
}

impl FinalPlane<'_> {
    /// Spends the attempt on the frozen program, or finds the attempt that was spent.
    ///
    /// `again` is the reason for a further attempt. `report` gets warnings. An error spends nothing.
    /// It is [`Error::Damaged`] if the store, or the attempt that was found, does not verify.
    pub fn attempt(
        self,
        program: Option<&Path>,
        again: Option<&str>,
        report: &dyn Fn(&str),
    ) -> Result<AttemptResult> {
        let out = self.out;
        let (mut plane, _output) = self.open(Mode::Production, program)?;
        let (store, context) = (plane.runner.store(), &plane.context);
        let named = program.map(|path| plane.snapshot(path)).transpose()?;
        let fingerprint = plane.fingerprint().clone();
        let lock = FinalDataLock::acquire(store, &fingerprint, || {
            report("Another command is using these final data. Waiting for it to end.");
            Ok(())
        })?;
        let own = lock.own_attempts()?;
        // Only a merge can put an attempt after one that completed.
        let completed = own.iter().find(|run| run.record.outcome == Outcome::Completed);
        let spent = completed.or(own.last());
        // Once an attempt is spent, its chain says what is frozen.
        let frozen = match spent.and_then(|run| FrozenProgram::spent_on(&run.record)) {
            None => FrozenProgram::find(store, plane.fingerprint())?,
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
                tracing::debug!(run = %run.record.run_id, "the final attempt is already spent");
                return plane.verify_stored(run);
            }
            if completed.is_some() {
                return Err(context.invalid(format!(
                    "has a completed final attempt (run {}), and neither its evaluator nor its data \
                     have changed; leave --again out to see the result",
                    run.record.run_id
                )));
            }
        }

        preflight::check_store(store)?;
        let data = FinalData::of(store, &context.task)?;
        let history = FinalHistory::of(store, &context.task, plane.fingerprint(), &data)?;
        plane.check_again(&history, &data, again)?;
        plane.check_named(
            frozen.as_ref(),
            named.as_ref(),
            "leave PROGRAM out to run it, or change it with `parlatory freeze`",
        )?;
        // An edit of the data keeps the program that was attempted on them.
        let attempted = history
            .attempts
            .iter()
            .rev()
            .find(|run| named.is_none() && history.on_same_data.contains(&run.record.run_id));
        let frozen = frozen.or_else(|| FrozenProgram::spent_on(&attempted?.record));
        let ranking = Ranking::of(context, None)?;
        let (mut frozen, snapshot) = plane.choose(frozen, named, &ranking)?;
        let search = plane.search_run(&ranking, &frozen)?;
        preflight::check_evaluator(&plane)?;
        if let Some(run) = &search {
            preflight::check_limits(&plane, run)?;
        }
        preflight::check_space(&plane, search.as_ref(), out)?;
        plane.list_hidden(search.as_ref());
        let search = search.filter(|run| run.record.qualifies(&frozen.program_digest));
        frozen.search_run = search.map(|run| run.record.run_id);
        frozen.fingerprint = plane.fingerprint().clone();
        lock.freeze(&frozen)?;

        if let Some(warning) = frozen.warning() {
            report(&warning);
        }
        let others: Vec<Record> = history.attempts.into_iter().map(|run| run.record).collect();
        let attempt = Attempt {
            number: others.len() as u32 + 1,
            evaluator_sha256: plane.context.task.final_evaluator_sha256.clone().unwrap_or_default(),
            reason: again.map(str::to_owned),
            earlier_attempts: others.iter().map(|it| it.run_id.clone()).collect(),
            earlier_on_same_data: Some(history.on_same_data),
            smoke_runs: history.smoke_runs,
            smoke_programs: Some(history.smoke_programs.len() as u64),
            copy_of_search_data: Some(data.is_copy),
            search_run: frozen.search_run,
            frozen_at: frozen.frozen_at,
        };
        let held_out = history.lock.into_held_out(HeldOutUse::Attempt(attempt), Some(data.sketch));
        let options = RunOptions { out, held_out: Some(&held_out), ..RunOptions::default() };
        let finished = plane.start(&frozen.program, &snapshot, options)?;
        if finished.record.spent_attempt() {
            tracing::info!(run = %finished.record.run_id, number = others.len() + 1, "spent a final attempt");
        }
        Ok(AttemptResult {
            publication: finished.record.publication.clone(),
            finished,
            was_stored: false,
            others,
            notes: Vec::new(),
        })
    }
}

impl TaskRunner<'_> {
    /// Refuses a further attempt without a reason, and a reason for a first one.
    fn check_again(
        &self,
        history: &FinalHistory,
        data: &FinalData,
        again: Option<&str>,
    ) -> Result<()> {
        let last = match (history.attempts.last(), again) {
            (Some(last), None) => last,
            (None, Some(_)) => {
                return Err(self
                    .context
                    .invalid("has not spent its final attempt; leave --again out"));
            }
            _ => return Ok(()),
        };
        let changed = changed_files(&self.evaluator.code, last);
        let is_new = history.on_same_data.is_empty();
        let eligibility = if is_new && !data.is_copy {
            "It can be eligible for publication, so make it only on data that are really new"
        } else {
            "It will not be eligible for publication"
        };
        let data = if is_new { "other data" } else { "data that are largely the same" };
        Err(self.context.invalid(format!(
            "has spent a final attempt on {data}: run {}{}. `--again --reason TEXT` makes a further \
             one, which lists those before it. {eligibility}",
            last.record.run_id,
            changed.map_or(String::new(), |files| format!(", whose task differs in {files}"))
        )))
    }

    /// Refuses a `named` program that is not the frozen one.
    fn check_named(
        &self,
        frozen: Option<&FrozenProgram>,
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
        frozen: Option<FrozenProgram>,
        named: Option<(String, Snapshot)>,
        ranking: &Ranking,
    ) -> Result<(FrozenProgram, Snapshot)> {
        match (frozen, named) {
            (Some(frozen), Some((_, snapshot))) => Ok((frozen, snapshot)),
            (Some(frozen), None) => {
                self.stored_snapshot(&frozen.program_digest).map(|it| (frozen, it))
            }
            (None, Some((name, snapshot))) => {
                let digest = snapshot.digest.clone();
                Ok((FrozenProgram::new(name, digest, ranking, self.fingerprint()), snapshot))
            }
            (None, None) => Err(self.context.invalid(
                "has no frozen program for its final data; run `parlatory freeze`, or name one",
            )),
        }
    }

    /// The program's correct run in search, of the task as it is or as it was when frozen. Failing
    /// that, any that completed.
    fn search_run(&self, ranking: &Ranking, frozen: &FrozenProgram) -> Result<Option<StoredRun>> {
        let digest = &frozen.program_digest;
        let id = ranking
            .correct_run(digest)
            .or(frozen.search_run.as_deref())
            .or_else(|| Some(&ranking.best_run(digest)?.run_id));
        let reader = RunReader::open(self.runner.store(), &[Partition::Search])?;
        Ok(id.and_then(|id| reader.find(id).ok()))
    }

    fn verify_stored(&self, run: &StoredRun) -> Result<AttemptResult> {
        let signers = self.runner.signers()?;
        let mut verifier = Verifier::of_any_signer(signers.clone());
        let verified = complete_directory(run)
            .and_then(|()| verifier.verify(run))
            .map_err(|error| error.if_damaged("The spent attempt does not verify"))?;
        let status = run.trust_status(&signers)?;
        let mut notes: Vec<_> = verified.notes.iter().map(ToString::to_string).collect();
        if status.trust != Trust::Store {
            notes.push(format!("it was signed by {}", status.signed_by()));
        }
        let others = run.attempts()?.into_iter().map(|it| it.record);
        Ok(AttemptResult {
            finished: status.shown(&run.record).into(),
            was_stored: true,
            others: others.filter(|it| it.run_id != run.record.run_id).collect(),
            publication: status.publication,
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
