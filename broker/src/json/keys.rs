//! Finds repeated keys at eight bytes a key, where a hash set would need several times that.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};

use super::{JsonError, JsonProblem, string};

/// From this size on, an object is also checked whenever it doubles. Otherwise a frame full of
/// one short key would take the most memory of all.
const EARLY_CHECK: usize = 1024;

/// The keys of the objects that are open, outermost first.
pub(super) struct Keys<'a> {
    json: &'a [u8],
    /// Secretly keyed, so that a candidate cannot choose keys that collide.
    hasher: RandomState,
    /// Each key's hash in the high half, and the offset of its opening quote in the low half.
    entries: Vec<u64>,
}

/// Where an open object's entries begin.
pub(super) struct Object(usize);

impl<'a> Keys<'a> {
    /// `json` must be shorter than 4 GiB.
    pub fn new(json: &'a [u8]) -> Self {
        Self { json, hasher: RandomState::new(), entries: Vec::new() }
    }

    pub fn open(&self) -> Object {
        Object(self.entries.len())
    }

    pub fn add(&mut self, object: &Object, key: &[u8], offset: usize) -> Result<(), JsonError> {
        self.entries.push((self.hasher.hash_one(key) << 32) | offset as u64);
        let count = self.entries.len() - object.0;
        if count >= EARLY_CHECK && count.is_power_of_two() {
            self.check(object)?;
        }
        Ok(())
    }

    pub fn close(&mut self, object: Object) -> Result<(), JsonError> {
        self.check(&object)?;
        self.entries.truncate(object.0);
        Ok(())
    }

    /// Reports the earliest repeat, so that the error does not depend on the hasher's secret.
    fn check(&mut self, object: &Object) -> Result<(), JsonError> {
        self.entries[object.0..].sort_unstable();
        self.entries[object.0..]
            .chunk_by(|a, b| a >> 32 == b >> 32)
            .filter_map(|same_hash| self.first_repeat(same_hash))
            .min()
            .map_or(Ok(()), |offset| Err(JsonProblem::RepeatedKey.at(offset)))
    }

    fn first_repeat(&self, entries: &[u64]) -> Option<usize> {
        let repeats = |&later: &usize| {
            let key = self.key(entries[later]);
            entries[..later].iter().any(|&earlier| self.key(earlier) == key)
        };
        (1..entries.len()).find(repeats).map(|later| offset(entries[later]))
    }

    fn key(&self, entry: u64) -> Cow<'a, [u8]> {
        let start = offset(entry);
        let end = string::end(self.json, start).expect("a key is scanned before it is added");
        string::decode(&self.json[start..end])
    }
}

fn offset(entry: u64) -> usize {
    entry as u32 as usize
}
