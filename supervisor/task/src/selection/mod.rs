//! Chooses the program that the final plane will run.

mod custody;
mod earlier_files;
mod history;
mod ranking;

use std::path::Path;

pub(crate) use custody::Custody;
pub use custody::Frozen;
use custody::SCHEMA_VERSION;
pub use history::FinalData;
pub(crate) use history::History;
use jiff::Timestamp;
use parlatory_audit::RunReader;
use parlatory_common::{Error, Result};
use parlatory_record::{Fingerprint, Plane, Record};
use parlatory_store::{Partition, Program, Snapshot, Store, StoreSession};
pub(crate) use ranking::changed_files;
pub use ranking::{ConditionSet, LeftOut, Ranked, Ranking};

use crate::context::TaskContext;

/// Which program to freeze.
#[derive(Clone, Copy)]
pub enum Choice<'a> {
    /// The first of the ranking, which must be correct.
    Best,
    Program(&'a Path),
    /// The snapshot of the search run with this id.
    Run(&'a str),
}

/// Fixes the program that the task's final plane will run. `context` may lack that plane's files.
pub fn freeze(
    store: &Store,
    context: &TaskContext,
    ranking: &Ranking,
    choice: Choice<'_>,
) -> Result<Frozen> {
    let (_, fingerprint) = context.survey(Plane::Final)?;
    let custody = Custody::take(store, &fingerprint, || {
        Err(context.invalid("is being attempted by another command; wait for it to end"))
    })?;
    let session = StoreSession::open(store.clone(), None)?;
    let (program, snapshot) = match choice {
        Choice::Program(path) => (
            path.display().to_string(),
            session.snapshot(&context.program(path)?)?,
        ),
        Choice::Run(id) => {
            let run = RunReader::open(store, &[Partition::Search])?
                .find(id)?
                .record;
            (run.program, stored(&session, &run.digests.program)?)
        }
        Choice::Best => {
            let best = ranking.runs.first().filter(|best| best.correct);
            let best = best.ok_or_else(|| {
                context.invalid(
                    "has no correct production run to freeze; see `parlatory rank`, or name a \
                     program",
                )
            })?;
            (
                best.program.clone(),
                stored(&session, &best.program_digest)?,
            )
        }
    };
    if let Some(spent) = custody.own_attempts()?.first()
        && spent.record.digests.program != snapshot.digest
    {
        return Err(context.invalid(format!(
            "has spent its final attempt on {} (run {}), so no other program can be frozen",
            spent.record.program, spent.record.run_id
        )));
    }
    let frozen = Frozen::new(program, snapshot.digest, ranking, &fingerprint);
    custody.freeze(&frozen)?;
    Ok(frozen)
}

impl Frozen {
    pub(crate) fn new(
        program: String,
        digest: String,
        ranking: &Ranking,
        fingerprint: &Fingerprint,
    ) -> Self {
        Self {
            schema_version: SCHEMA_VERSION,
            search_run: ranking.correct_run(&digest).map(str::to_owned),
            program,
            program_digest: digest,
            frozen_at: Timestamp::now(),
            fingerprint: fingerprint.clone(),
        }
    }

    /// The choice that an attempt was spent on.
    pub(crate) fn spent_on(record: &Record) -> Option<Self> {
        let attempt = record.attempt.as_ref()?;
        Some(Self {
            schema_version: SCHEMA_VERSION,
            program: record.program.clone(),
            program_digest: record.digests.program.clone(),
            search_run: attempt.search_run.clone(),
            frozen_at: attempt.frozen_at,
            fingerprint: record.fingerprint.clone()?,
        })
    }

    /// What to say of a program that cannot give a publishable result.
    pub fn warning(&self) -> Option<String> {
        self.search_run.is_none().then(|| {
            format!(
                "warning: {} has no correct production run in search, so a final result would \
                 not be eligible for publication; run it first, or merge the store that did",
                self.program
            )
        })
    }
}

/// A private copy of the store's program with this digest, hashed anew.
pub(crate) fn stored(session: &StoreSession, digest: &str) -> Result<Snapshot> {
    let path = session.store.snapshot_directory(digest);
    let copy = (Program::open_snapshot(&path).ok()).map(|program| session.snapshot(&program));
    let copy = copy.transpose()?.filter(|copy| copy.digest == digest);
    copy.ok_or_else(|| {
        let message = "is missing or has changed; name the program itself, which repairs it";
        Error::invalid(&path, message)
    })
}
