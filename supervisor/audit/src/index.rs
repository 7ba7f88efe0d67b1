//! Finds the runs of a store that a batch need not make again.

use std::collections::HashMap;
use std::sync::Mutex;

use parlatory_common::Result;
use parlatory_record::{Blame, Conditions, Kind, Mode, Outcome, Record, Runtime};
use parlatory_store::{Partition, Store};

use crate::{Format1, RunReader, StoredRun};

/// The search runs that had finished when it was made.
pub struct RunIndex {
    reader: Mutex<RunReader>,
    /// The newest run's id for each key, with and without the program's path.
    ids: HashMap<blake3::Hash, String>,
}

/// What must be the same of a program, for one of its runs to stand for another.
#[derive(Clone, serde::Serialize)]
pub struct ProgramDigests {
    pub source: String,
    /// `None` for Python, which the conditions cover.
    pub toolchain: Option<String>,
}

impl RunIndex {
    pub fn of(store: &Store) -> Result<Self> {
        let reader = RunReader::open(store, &[Partition::Search])?;
        let mut ids = HashMap::new();
        let mut format_1 = Format1::default();
        reader.summaries(|run| {
            let has_ended = run.outcome.is_some_and(|it| it != Outcome::Interrupted);
            let resumes = run.fingerprint.is_some() || run.kind == Some(Kind::Grade);
            if !has_ended || run.blame == Some(Blame::Host) || !resumes {
                return Ok(());
            }
            let conditions = match run.conditions {
                None => format_1.conditions(&run.digests, || reader.find(&run.run_id))?,
                recorded => recorded,
            };
            if let Some(conditions) = &conditions {
                let toolchain = run.runtimes.candidate.as_ref().and_then(Runtime::own_toolchain);
                let toolchain = toolchain.map(|it| it.digest.clone());
                let program = ProgramDigests { source: run.digests.program, toolchain };
                let keys = keys(conditions, &program, run.mode, &run.program);
                ids.extend(keys.map(|key| (key, run.run_id.clone())));
            }
            Ok(())
        })?;
        let reader = Mutex::new(reader);
        Ok(Self { reader, ids })
    }

    /// A run of the program with these digests: at this path if there is one, or else of a copy.
    pub fn find(
        &self,
        conditions: &Conditions,
        digest: &ProgramDigests,
        mode: Mode,
        path: &str,
    ) -> Result<Option<Record>> {
        Ok(self.find_run(conditions, digest, mode, path)?.map(|run| run.record))
    }

    /// The same, with the run's files.
    pub fn find_run(
        &self,
        conditions: &Conditions,
        digest: &ProgramDigests,
        mode: Mode,
        path: &str,
    ) -> Result<Option<StoredRun>> {
        let id = keys(conditions, digest, mode, path).iter().find_map(|key| self.ids.get(key));
        let reader = self.reader.lock().expect("reading does not panic");
        id.map(|id| reader.find(id)).transpose()
    }
}

fn keys(
    conditions: &Conditions,
    digest: &ProgramDigests,
    mode: Mode,
    path: &str,
) -> [blake3::Hash; 2] {
    [Some(path), None].map(|path| {
        let key = (&conditions.digest, &conditions.unhashed, digest, mode, path);
        blake3::hash(&serde_json::to_vec(&key).expect("they are plain text"))
    })
}
