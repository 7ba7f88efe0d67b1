//! Chooses the program that the final plane will run.

use std::path::Path;

use parlatory_audit::RunReader;
use parlatory_common::Result;
use parlatory_record::Plane;
use parlatory_store::{Partition, StoreSession};

use super::frozen::{FinalDataLock, FrozenProgram};
use super::stored_snapshot;
use crate::context::TaskContext;
use crate::ranking::Ranking;

/// Which program to freeze.
#[derive(Clone, Copy)]
pub enum FreezeChoice<'a> {
    /// The first of the ranking, which must be correct.
    Best,
    Program(&'a Path),
    /// The snapshot of the search run with this id.
    Run(&'a str),
}

/// Records the program that the task's final plane will run. `context` may lack that plane's files.
pub fn freeze(
    context: &TaskContext,
    ranking: &Ranking,
    choice: FreezeChoice<'_>,
) -> Result<FrozenProgram> {
    let store = &context.store;
    let (_, fingerprint) = context.view_and_fingerprint(Plane::Final)?;
    let lock = FinalDataLock::acquire(store, &fingerprint, || {
        Err(context.invalid("is being attempted by another command; wait for it to end"))
    })?;
    let session = StoreSession::open(store.clone(), None)?;
    let (program, snapshot) = match choice {
        FreezeChoice::Program(path) => {
            (path.display().to_string(), session.snapshot(&context.program(path)?)?)
        }
        FreezeChoice::Run(id) => {
            let run = RunReader::open(store, &[Partition::Search])?.find(id)?.record;
            (run.program, stored_snapshot(&session, &run.digests.program, &context.policy)?)
        }
        FreezeChoice::Best => {
            let best = ranking.runs.first().filter(|best| best.correct);
            let best = best.ok_or_else(|| {
                context.invalid(
                    "has no correct production run to freeze; see `parlatory rank`, or name a \
                     program",
                )
            })?;
            (
                best.program.clone(),
                stored_snapshot(&session, &best.program_digest, &context.policy)?,
            )
        }
    };
    if let Some(spent) = lock.own_attempts()?.first()
        && spent.record.digests.program != snapshot.digest
    {
        return Err(context.invalid(format!(
            "has spent its final attempt on {} (run {}), so no other program can be frozen",
            spent.record.program, spent.record.run_id
        )));
    }
    let frozen = FrozenProgram::new(program, snapshot.digest, ranking, &fingerprint);
    lock.freeze(&frozen)?;
    Ok(frozen)
}
