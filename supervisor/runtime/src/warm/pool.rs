//! The fork servers that a command keeps between its runs.

use std::sync::{Arc, Mutex, OnceLock};

use parlatory_common::Result;
use parlatory_jail::JailSpec;

use super::{Module, Server};

/// Each holds its libraries in memory, so the least recently used idle one gives way.
const MAX_SERVERS: usize = 8;
/// A builder makes one jail at a time, so more runs than this would wait for each other.
const RUNS_AT_ONCE: usize = 8;
const POISONED: &str = "no other job has panicked";

/// The most recently used is last.
#[derive(Default)]
pub struct ServerPool(Mutex<Vec<Arc<PoolEntry>>>);

struct PoolEntry {
    jail: blake3::Hash,
    wanted: Vec<Module>,
    /// Held by the run that starts the server, while those that want the same wait.
    starting: Mutex<()>,
    server: OnceLock<Arc<Server>>,
}

impl ServerPool {
    /// A server that is as good as one that `start` would make.
    pub(crate) fn get(
        &self,
        jail: &JailSpec,
        wanted: &[Module],
        start: impl FnOnce(&[Module]) -> Result<Server>,
    ) -> Result<Arc<Server>> {
        let (entry, _evicted) = self.entry(blake3::hash(&jail.fingerprint()), wanted);
        let _starting = entry.starting.lock().expect(POISONED);
        if entry.server.get().is_none() {
            _ = entry.server.set(Arc::new(start(wanted)?));
        }
        Ok(Arc::clone(entry.server.wait()))
    }

    /// Begins to end every server. No run may be using one.
    pub fn hang_up(&mut self) {
        let entries = self.0.get_mut().into_iter().flatten();
        entries.filter_map(|entry| entry.server.get()).for_each(|server| server.builder.hang_up());
    }

    /// Also gives the entry that made room, whose server is too slow to end under the lock.
    fn entry(
        &self,
        jail: blake3::Hash,
        wanted: &[Module],
    ) -> (Arc<PoolEntry>, Option<Arc<PoolEntry>>) {
        let mut entries = self.0.lock().expect(POISONED);
        let fits = |entry: &Arc<PoolEntry>| {
            // A run holds the entry while it waits, and then the server up to three times.
            let runs = |server| Arc::strong_count(entry) - 1 + Arc::strong_count(server) / 3;
            entry.jail == jail
                && match entry.server.get() {
                    Some(server) => runs(server) < RUNS_AT_ONCE && server.suits(wanted),
                    None => Arc::strong_count(entry) <= RUNS_AT_ONCE && entry.wanted == wanted,
                }
        };
        let entry = match entries.iter().rposition(fits) {
            Some(index) => entries.remove(index),
            None => Arc::new(PoolEntry {
                jail,
                wanted: wanted.to_vec(),
                starting: Mutex::default(),
                server: OnceLock::new(),
            }),
        };
        entries.push(Arc::clone(&entry));
        // One that is in use would stay in memory anyway, and its next run would start another.
        let is_idle = |it: &Arc<PoolEntry>| {
            Arc::strong_count(it) == 1
                && it.server.get().is_none_or(|it| Arc::strong_count(it) == 1)
        };
        let oldest = entries.iter().position(is_idle).filter(|_| entries.len() > MAX_SERVERS);
        (entry, oldest.map(|index| entries.remove(index)))
    }
}
