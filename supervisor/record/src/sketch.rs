//! What held-out data are recognised by after small edits.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

const SKETCH_HASHES: usize = 256;

/// The smallest hashes of a set of data's pieces: a bottom-k MinHash. It is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sketch {
    /// Whether the pieces are seeds, for want of any file.
    pub of_seeds: bool,
    /// It has every hash up to this.
    limit: u64,
    hashes: BTreeSet<u64>,
}

impl Sketch {
    /// `hashes` are all those of the pieces up to `limit`.
    pub fn new(mut hashes: Vec<u64>, limit: u64, of_seeds: bool) -> Self {
        hashes.sort_unstable();
        let limit = hashes.get(SKETCH_HASHES).map_or(limit, |next| next - 1);
        hashes.truncate(SKETCH_HASHES);
        Self { of_seeds, limit, hashes: hashes.into_iter().collect() }
    }

    /// Whether more than half of the smaller set is in the larger.
    pub fn overlaps(&self, other: &Self) -> bool {
        let limit = self.limit.min(other.limit);
        let size = |sketch: &Self| sketch.hashes.range(..=limit).count();
        let common = self.hashes.intersection(&other.hashes).count();
        self.of_seeds == other.of_seeds && 2 * common > size(self).min(size(other))
    }
}
