//! Checks that a run, a pack or a whole store has not changed since it was written.

mod chain;
mod deleted;
mod directory;
mod transcript;

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parlatory_common::{Error, Problem, Result};
use parlatory_record::Publication;
use parlatory_store::key::PublicKey;
use parlatory_store::{Database, Partition, Signers, Store, Trust};
use serde::Serialize;
use std::collections::hash_map::Entry;

use crate::read::{FileKind, Origin, Pack, RunReader, StoredRun};

/// The result of checking one run, or of a check of a whole store or pack.
pub struct Verification {
    pub run_id: Option<String>,
    /// The error is the first bad record.
    pub result: Result<VerifiedRun, Problem>,
}

/// A run that passed verification.
pub struct VerifiedRun {
    pub run: StoredRun,
    pub signer: PublicKey,
    pub trust: Trust,
    pub notes: Vec<Caveat>,
    /// The record's own. For a named run or a pack's, the other attempts beside it count too.
    pub publication: Option<Publication>,
}

impl VerifiedRun {
    fn set_publication(&mut self, attempts: &[StoredRun]) {
        self.publication = self.run.publication(Some(self.signer), self.trust, attempts);
    }
}

/// Something that limits what was checked, but is not a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Caveat {
    Running,
    NoDirectory,
    Replaced,
    Unfinished,
    Pruned,
    PastBudget,
    OtherPacker,
}

impl fmt::Display for Caveat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Running => "the run has not ended, and was checked as far as it has come",
            Self::NoDirectory => "the run's directory is absent, so only the store was checked",
            Self::Replaced => "a later run has the run's directory, so only the store was checked",
            Self::Unfinished => "the supervisor has not finished the run's directory",
            Self::Pruned => "the payloads were pruned, so only their digests were checked",
            Self::PastBudget => "payloads were past the budget, and have only a digest",
            Self::OtherPacker => {
                "no trusted key made the pack, so it may leave out a later attempt"
            }
        })
    }
}

pub struct Verifier {
    signers: Signers,
    /// Whether a signer who is not among them is a failure.
    needs_trust: bool,
    /// Whether each run's directory is compared with its verdict.
    directories: bool,
    databases: HashMap<PathBuf, DatabaseState>,
}

/// Cached results for one database.
struct DatabaseState {
    own_key: Option<PublicKey>,
    ledger_problem: Option<Problem>,
    /// The digests of the programs and evaluators that are intact, which many runs share.
    intact_digests: HashSet<String>,
    /// When the last run in each directory started, once that has been needed.
    last_use: Option<HashMap<String, i64>>,
}

type Visit<'a, E> = &'a mut dyn FnMut(Verification) -> Result<(), E>;

impl Verifier {
    /// If any of the `signers` were given, only those may have signed.
    pub fn new(signers: Signers) -> Self {
        Self { signers, needs_trust: true, directories: true, databases: HashMap::new() }
    }

    /// Leaves it to the caller what follows from a run's [`Trust`].
    pub fn of_any_signer(signers: Signers) -> Self {
        Self { needs_trust: false, ..Self::new(signers) }
    }

    /// For what is to be copied. A user's change to a run's directory must not block that.
    pub(super) fn without_directories(signers: Signers) -> Self {
        Self { directories: false, ..Self::of_any_signer(signers) }
    }

    /// Checks a run that has been read already.
    pub fn verify(&mut self, run: &StoredRun) -> Result<VerifiedRun> {
        match &run.origin {
            Origin::Store(database, number) => self.in_store(database, *number),
            Origin::Pack(packed) => {
                packed.pack.packer()?;
                self.run(&run.origin)
            }
        }
    }

    /// Checks the run of a store that `name` means.
    pub fn named(&mut self, reader: &RunReader, name: &str) -> Result<Verification> {
        let (database, number) = reader.locate(name)?;
        let checked = self.in_store(&database, number).and_then(|mut verified| {
            let consequence = "That is in another run, so the attempts cannot be counted";
            let attempts = verified.run.attempts().map_err(|it| it.if_damaged(consequence))?;
            verified.set_publication(&attempts);
            Ok(verified)
        });
        verification(database.id(number)?, checked)
    }

    /// Gives `visit` a result for each run, and one for each other problem.
    pub fn store<E: From<Error>>(&mut self, store: &Store, visit: Visit<'_, E>) -> Result<(), E> {
        for partition in Partition::ALL {
            let database = Database::open(store, partition)?;
            let identity = Database::check_identity(store, partition, database.as_deref());
            report(identity, visit)?;
            let Some(database) = database else { continue };
            let ledger = self.state(&database)?.ledger_problem.clone();
            report(ledger.map(Error::Damaged).map_or(Ok(()), Err), visit)?;
            database.numbers("", |number| {
                let id = database.id(number)?;
                visit(verification(id, self.in_store(&database, number))?)
            })?;
            for (id, error) in deleted::runs(&database)? {
                visit(verification(id, Err(error))?)?;
            }
            report(database.check_tables(), visit)?;
        }
        Ok(())
    }

    /// Fails unless `partition` still has the chain of every run that it ever had, unchanged.
    pub fn chains(store: &Store, partition: Partition) -> Result<()> {
        let database = Database::open(store, partition)?;
        Database::check_identity(store, partition, database.as_deref())?;
        let Some(database) = database else {
            return Ok(());
        };
        let own_key = store.own_key()?;
        let signers = Signers::of(store.dir(), None)?;
        database.reading(|| database.check_ledger(own_key, &signers))?;
        database.numbers("", |number| {
            let origin = Origin::Store(database.clone(), number);
            database.reading(|| chain::check(&origin)).map(drop)
        })?;
        deleted::runs(&database)?.pop().map_or(Ok(()), |(_, error)| Err(error))
    }

    /// As [`store`](Self::store), for the pack at `path`.
    pub fn pack<E: From<Error>>(&mut self, path: &Path, visit: Visit<'_, E>) -> Result<(), E> {
        let pack = Pack::open(path)?;
        let packer = pack.packer()?;
        let other_packer = self.needs_trust && !self.accepts(self.signers.trust(packer));
        let mut all_verified = true;
        let mut older = Vec::new();
        for packed in pack.runs() {
            let origin = Origin::Pack(packed.clone());
            let checked = self.run(&origin).and_then(|mut verified| {
                let listed = packed.listed();
                if other_packer && listed.pruned {
                    return Err(origin.damaged(format!(
                        "the payloads are missing, and only {packer} says that they were pruned"
                    )));
                }
                if packed.is_main() {
                    check_related(&verified.run, &pack)?;
                    verified.notes.extend(other_packer.then_some(Caveat::OtherPacker));
                }

                verified.set_publication(&older);
                if verified.run.record.spent_attempt() {
                    older.push(verified.run.clone());
                }
                Ok(verified)
            });
            all_verified &= checked.is_ok();
            visit(verification(origin.id()?, checked)?)?;
        }
        let stray = pack.archive().unread_member().filter(|_| all_verified);
        let stray = stray.map(|name| pack.archive().damaged(format!("{name} belongs to no run")));
        report(stray.map_or(Ok(()), Err), visit)
    }

    fn accepts(&self, trust: Option<Trust>) -> bool {
        match trust {
            None | Some(Trust::Untrusted) => false,
            Some(trust) => trust == Trust::Given || !self.signers.are_given(),
        }
    }

    fn state(&mut self, database: &Database) -> Result<&mut DatabaseState> {
        let slot = match self.databases.entry(database.path()) {
            Entry::Occupied(known) => return Ok(known.into_mut()),
            Entry::Vacant(slot) => slot,
        };
        let own_key = database.store.own_key()?;
        let ledger = database.reading(|| database.check_ledger(own_key, &self.signers));
        Ok(slot.insert(DatabaseState {
            own_key,
            ledger_problem: split_damage(ledger)?.err(),
            intact_digests: HashSet::new(),
            last_use: None,
        }))
    }

    fn in_store(&mut self, database: &Arc<Database>, number: i64) -> Result<VerifiedRun> {
        self.state(database)?;
        let origin = Origin::Store(database.clone(), number);
        let mut verified = database.reading(|| self.run(&origin))?;
        let directories = self.directories;
        let state = self.state(database)?;
        let is_known = verified.trust < Trust::Merged || Some(verified.signer) == state.own_key;
        // Only the ledger shows that another key's run was accepted, or that a run was pruned.
        if let Some(problem) = &state.ledger_problem
            && (!is_known || verified.notes.contains(&Caveat::Pruned))
        {
            return Err(Error::Damaged(problem.clone()));
        }
        if directories {
            let caveat = directory::check(&verified.run, || state.reused(database, &verified.run))?;
            verified.notes.extend(caveat);
        }
        Ok(verified)
    }

    /// The checks that are the same for a store and a pack.
    fn run(&mut self, origin: &Origin) -> Result<VerifiedRun> {
        let (run, signer) = chain::check(origin)?;
        match origin {
            Origin::Store(database, _) => {
                check_files(&run, &mut self.state(database)?.intact_digests)?
            }
            Origin::Pack(_) => check_files(&run, &mut HashSet::new())?,
        }
        let pruned = run.pruned()?;
        let past_budget = run.record.dropped_payloads > 0;
        // Otherwise a request that leaked the answers could be hidden as pruned.
        if run.partition == Partition::Sealed && (pruned || past_budget) {
            return Err(origin.damaged("payloads are missing, and a sealed run keeps them all"));
        }
        // Last, so that the message can say that nothing else is wrong.
        let trust = run.trust(signer, &self.signers)?;
        if self.needs_trust && !self.accepts(Some(trust)) {
            let what = match origin {
                Origin::Store(..) => "run",
                Origin::Pack(_) => "pack",
            };
            return Err(origin.damaged(if self.signers.are_given() {
                format!("the {what} is intact, but is signed by {signer}, not by a key given with --key")
            } else {
                format!(
                    "the {what} is intact, but is signed by {signer}, which is not trusted. Anybody \
                     can sign with a key of their own. {}",
                    Signers::advice(signer)
                )
            }));
        }
        let notes = [
            (run.running, Caveat::Running),
            (pruned, Caveat::Pruned),
            (past_budget, Caveat::PastBudget),
        ];
        Ok(VerifiedRun {
            publication: run.publication(Some(signer), trust, &[]),
            run,
            signer,
            trust,
            notes: notes
                .into_iter()
                .filter_map(|(applies, caveat)| applies.then_some(caveat))
                .collect(),
        })
    }
}

impl DatabaseState {
    fn reused(&mut self, database: &Database, run: &StoredRun) -> Result<bool> {
        if self.last_use.is_none() {
            self.last_use = Some(database.reused_directories()?);
        }
        let last = self.last_use.as_ref().and_then(|it| it.get(&run.header.directory));
        Ok(last.is_some_and(|last| *last > run.header.started_at.as_microsecond()))
    }
}

/// Fails unless the pack has the runs that `run` depends on.
fn check_related(run: &StoredRun, pack: &Pack) -> Result<()> {
    let attempt = run.header.attempt.as_ref();
    let search = attempt.and_then(|it| it.search_run.as_ref());
    for (what, id) in run.required_runs() {
        let Some(packed) = pack.runs().find(|it| it.listed().run_id == *id) else {
            return Err(run.origin.damaged(format!("the {what} {id} is missing")));
        };
        if search == Some(id) && !packed.run()?.record.qualifies(&run.record.digests.program) {
            let why = format!("the search run {id} is no correct production run of this program");
            return Err(run.origin.damaged(why));
        }
    }
    Ok(())
}

/// Checks a run's files, except those whose digests are in `intact`.
fn check_files(run: &StoredRun, intact: &mut HashSet<String>) -> Result<()> {
    if run.source()?.is_some() {
        run.check_program(None)?;
    } else if !intact.contains(&run.header.digests.program) {
        run.check_program(None)?;
        intact.insert(run.header.digests.program.clone());
    }
    let in_store = matches!(run.origin, Origin::Store(..));
    for file in run.hashed_files()? {
        let shared = file.shared().filter(|_| in_store).map(|it| &it.digest);
        let skipped = match &file.kind {
            // It was read with the verdict.
            FileKind::Result(_) => true,
            // It is in the run's directory.
            FileKind::Log(payload) => in_store && !payload.kept,
            _ => shared.is_some_and(|digest| intact.contains(digest)),
        };
        if !skipped && run.read(&file, 0)?.is_some() {
            intact.extend(shared.cloned());
        }
    }
    Ok(())
}

/// Separates damage from the errors that prevent checking.
fn split_damage<T>(result: Result<T>) -> Result<Result<T, Problem>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Error::Damaged(problem)) => Ok(Err(problem)),
        // Such as a link among a snapshot's files.
        Err(Error::Invalid(mut invalid)) => Ok(Err(invalid.problems.swap_remove(0))),
        Err(error) => Err(error),
    }
}

fn verification(run_id: String, checked: Result<VerifiedRun>) -> Result<Verification> {
    Ok(Verification { run_id: Some(run_id), result: split_damage(checked)? })
}

fn report<E: From<Error>>(checked: Result<()>, visit: Visit<'_, E>) -> Result<(), E> {
    split_damage(checked)?.or_else(|problem| visit(problem.into()))
}

impl From<Problem> for Verification {
    fn from(problem: Problem) -> Self {
        Self { run_id: None, result: Err(problem) }
    }
}
