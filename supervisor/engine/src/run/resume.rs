//! Finds the runs of a store that a batch need not make again.

use std::collections::HashMap;
use std::sync::Mutex;

use crate::audit::Audit;
use crate::error::{Error, Result};
use crate::record::{Blame, Digests, Outcome, Record};
use crate::store::{Book, Store};
use crate::task::Mode;

/// The search runs that had finished when it was made.
pub struct Earlier {
    audit: Mutex<Audit>,
    /// The newest run's id for each key, with and without the program's path.
    ids: HashMap<blake3::Hash, String>,
}

impl Earlier {
    pub fn of(store: &Store) -> Result<Self> {
        let (audit, mut ids) = (Audit::open(store, &[Book::Search])?, HashMap::new());
        audit.runs("", |run| {
            let record = run.record;
            if record.outcome != Outcome::Interrupted && record.blame != Some(Blame::Host) {
                for key in keys(&record.digests, record.mode, &record.program) {
                    ids.insert(key, record.run_id.clone());
                }
            }
            Ok::<_, Error>(())
        })?;
        let audit = Mutex::new(audit);
        Ok(Self { audit, ids })
    }

    /// A run with these digests: of the program at this path if there is one, or else of a copy.
    pub fn find(&self, digests: &Digests, mode: Mode, path: &str) -> Result<Option<Record>> {
        let id = (keys(digests, mode, path).iter()).find_map(|key| self.ids.get(key));
        let audit = self.audit.lock().expect("reading does not panic");
        id.map(|id| Ok(audit.find(id)?.record)).transpose()
    }
}

fn keys(digests: &Digests, mode: Mode, path: &str) -> [blake3::Hash; 2] {
    let inputs = Digests {
        results: None,
        ..digests.clone()
    };
    [Some(path), None].map(|path| {
        blake3::hash(&serde_json::to_vec(&(&inputs, mode, path)).expect("they are plain text"))
    })
}
