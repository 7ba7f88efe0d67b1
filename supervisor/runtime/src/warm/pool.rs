//! The fork servers that a command keeps between its runs.

use std::sync::{Arc, Mutex, OnceLock};

use parlatory_common::Result;
use parlatory_jail::JailSpec;

use super::{Module, Server};

/// Each holds its libraries in memory, so the least recently used gives way.
const KEPT: usize = 8;
/// A builder makes one jail at a time, so more runs than this would wait for each other.
const RUNS_AT_ONCE: usize = 8;
const POISONED: &str = "no other job has panicked";

/// The most recently used is last.
#[derive(Default)]
pub struct ServerPool(Mutex<Vec<Arc<Place>>>);

struct Place {
    plan: blake3::Hash,
    wanted: Vec<Module>,
    /// Held by the run that starts the server, while those that want the same wait.
    starting: Mutex<()>,
    server: OnceLock<Arc<Server>>,
}

impl ServerPool {
    /// A server that is as good as one that `start` would make.
    pub(super) fn get(
        &self,
        plan: &JailSpec,
        wanted: &[Module],
        start: impl FnOnce(&[Module]) -> Result<Server>,
    ) -> Result<Arc<Server>> {
        let (place, _evicted) = self.place(blake3::hash(&plan.fingerprint()), wanted);
        let _starting = place.starting.lock().expect(POISONED);
        if place.server.get().is_none() {
            _ = place.server.set(Arc::new(start(wanted)?));
        }
        Ok(Arc::clone(place.server.wait()))
    }

    /// Also gives the place that made room, whose server is too slow to end under the lock.
    fn place(&self, plan: blake3::Hash, wanted: &[Module]) -> (Arc<Place>, Option<Arc<Place>>) {
        let mut places = self.0.lock().expect(POISONED);
        let fits = |place: &Arc<Place>| {
            // A run holds the place while it waits, and then the server twice.
            let runs = |server| Arc::strong_count(place) - 1 + Arc::strong_count(server) / 2;
            place.plan == plan
                && match place.server.get() {
                    Some(server) => runs(server) < RUNS_AT_ONCE && server.suits(wanted),
                    None => Arc::strong_count(place) <= RUNS_AT_ONCE && place.wanted == wanted,
                }
        };
        let place = match places.iter().rposition(fits) {
            Some(index) => places.remove(index),
            None => Arc::new(Place {
                plan,
                wanted: wanted.to_vec(),
                starting: Mutex::default(),
                server: OnceLock::new(),
            }),
        };
        places.push(Arc::clone(&place));
        (place, (places.len() > KEPT).then(|| places.remove(0)))
    }
}
