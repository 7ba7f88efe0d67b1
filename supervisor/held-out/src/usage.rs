//! Counts a store's uses of held-out data, and adds to them.

use std::fs::File;
use std::path::Path;
use std::sync::Mutex;

use parlatory_audit::{RunReader, StoredRun};
use parlatory_common::files::{private_directory, private_file};
use parlatory_common::{Error, Result, Step};
use parlatory_record::{Attempt, Record, Selection, Sketch};
use parlatory_runner::HeldOut;
use parlatory_store::{Partition, Store, waiting};

/// Each kind is counted separately.
#[derive(Clone, Copy, Debug)]
pub enum HeldOutKind {
    FinalPlane,
    TestSplit,
}

/// What a new run does with held-out data.
pub enum HeldOutUse {
    Attempt(Attempt),
    /// A smoke run on a final plane. It has a reason if its program is past the limit.
    Smoke {
        reason: Option<String>,
    },
    /// The caller must have stored the selection already.
    Test(Selection),
}

/// Keeps other processes from counting the uses of one kind, or adding to them.
pub struct UsageLock(File);

impl HeldOutKind {
    /// Older releases that share the store lock these same files.
    fn lock_file(self) -> &'static str {
        match self {
            Self::FinalPlane => "attempts.lock",
            Self::TestSplit => "sealed-selections/lock",
        }
    }

    fn counts(self, record: &Record) -> bool {
        match self {
            Self::FinalPlane => record.spent_attempt() || record.is_withheld(),
            Self::TestSplit => record.task.ends_with("/test"),
        }
    }
}

impl UsageLock {
    /// Waits for any other holder. The store need not exist yet.
    pub fn acquire(store: &Path, kind: HeldOutKind) -> Result<Self> {
        let path = store.join(kind.lock_file());
        private_directory(path.parent().unwrap_or(store))
            .and_then(|()| private_file(&path))
            .and_then(waiting::lock)
            .map(Self)
            .step_on("lock", &path)
    }

    /// Describes a new use for the runner. The lock is held until the store records that use.
    pub fn into_held_out(self, usage: HeldOutUse, sketch: Option<Sketch>) -> HeldOut {
        let mut held_out =
            HeldOut { sketch, counting: Mutex::new(Some(self.0)), ..HeldOut::default() };
        match usage {
            HeldOutUse::Attempt(attempt) => held_out.attempt = Some(attempt),
            HeldOutUse::Smoke { reason } => held_out.smoke_reason = reason,
            HeldOutUse::Test(selection) => {
                held_out.selection = Some(selection);
                // The stored selection is the record, so nothing waits for a run's header.
                held_out.counting = Mutex::new(None);
            }
        }
        held_out
    }
}

/// The store's sealed runs on any held-out data of this kind, oldest first.
pub fn earlier_runs(store: &Store, kind: HeldOutKind) -> Result<Vec<StoredRun>> {
    let mut runs = Vec::new();
    RunReader::open(store, &[Partition::Sealed])?.runs("", |run| {
        runs.extend(kind.counts(&run.record).then_some(run));
        Ok::<_, Error>(())
    })?;
    Ok(runs)
}
