//! Caches the hashes of large files, so that each is read once while it is unchanged.
//!
//! It only saves time: a hash that cannot be read or written is computed again.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use parlatory_common::files::{TICK_SECONDS, private_directory, write_if_absent};

use crate::Store;

const DIRECTORY: &str = "hashes";
const LARGE_BYTES: u64 = 1 << 20;

/// The default caches nothing.
#[derive(Clone, Debug, Default)]
pub struct HashCache {
    store: Option<PathBuf>,
}

/// Where one hash is kept.
pub struct CacheEntry<'a> {
    store: &'a PathBuf,
    name: String,
}

impl HashCache {
    /// The store is made only once there is something to keep.
    pub fn in_store(path: PathBuf) -> Self {
        Self { store: Some(path) }
    }

    /// The BLAKE3 hash of the file at `path`.
    pub fn hash_file(&self, path: &Path) -> io::Result<blake3::Hash> {
        let file = File::open(path)?;
        let entry = self.of_file("blake3", &file);
        if let Some(hash) = entry.as_ref().and_then(CacheEntry::recall) {
            return Ok(hash.into());
        }
        let hash = blake3::Hasher::new().update_reader(file)?.finalize();
        entry.inspect(|entry| entry.keep(hash.as_bytes()));
        Ok(hash)
    }

    /// The entry for this `kind` of hash of a file, if it is large and has not changed just now.
    /// Call this before reading the file.
    pub fn of_file(&self, kind: &str, open: &File) -> Option<CacheEntry<'_>> {
        let file = open.metadata().ok().filter(|file| file.size() >= LARGE_BYTES)?;
        // Every write moves the time of change, which no call can set.
        let changed = (file.ctime(), file.ctime_nsec());
        let written = file.modified().ok()?;
        let identity = (file.dev(), file.ino(), file.size(), changed, written);
        let settled = file.ctime() + TICK_SECONDS < Timestamp::now().as_second();
        let key = blake3::hash(&serde_json::to_vec(&identity).ok()?);
        let entry = self.of(kind, key).filter(|_| settled)?;
        if entry.recall().is_none() {
            // A write through a mapping moves the times only if its page was clean.
            _ = open.sync_data();
        }
        Some(entry)
    }

    /// The entry for this `kind` of hash of whatever `key` covers.
    pub fn of(&self, kind: &str, key: blake3::Hash) -> Option<CacheEntry<'_>> {
        let name = format!("{kind}-{key}");
        self.store.as_ref().map(|store| CacheEntry { store, name })
    }
}

impl CacheEntry<'_> {
    pub fn recall(&self) -> Option<[u8; 32]> {
        let bytes = fs::read(self.store.join(DIRECTORY).join(&self.name)).ok()?;
        bytes.try_into().ok()
    }

    pub fn keep(&self, hash: &[u8; 32]) {
        let directory = self.store.join(DIRECTORY);
        // A Slurm job must not open the databases of a store that is there.
        let has_store = self.store.is_dir() || Store::create(self.store).is_ok();
        if has_store && private_directory(&directory).is_ok() {
            _ = write_if_absent(&directory.join(&self.name), hash);
        }
    }
}
