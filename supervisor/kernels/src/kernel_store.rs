//! The kernel commands' directory in the store. It holds train results only.
//!
//! ```text
//! kernels/NAME-DIGEST/archive.sqlite    the default archive of a protocol and its corrections
//! kernels/NAME-DIGEST/baselines.json    its best baseline of each kind
//! kernels/NAME-DIGEST/search-ID.lock    held by the process that is making that search
//! kernels/probes-DIMENSIONS/ID.json     a candidate's matrices on the novelty probes
//! ```

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::{fs, io};

use parlatory_benchmarks::{Protocol, ProtocolId};
use parlatory_common::files::{AtomicFile, PRIVATE, private_directory};
use parlatory_common::{Error, Step};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Result;
use crate::stage::to_json;

const ARCHIVE: &str = "archive.sqlite";

pub struct KernelStore(PathBuf);

/// A file that can be computed again, so one that cannot be read counts as absent.
pub(crate) struct Cache(PathBuf);

impl KernelStore {
    pub fn in_store(store: &Path) -> Self {
        Self(store.join("kernels"))
    }

    pub fn archive(&self, protocol: &Protocol) -> PathBuf {
        self.folder(protocol.lineage_id()).join(ARCHIVE)
    }

    /// The default archives that exist.
    pub fn archives(&self) -> Vec<PathBuf> {
        let folders = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut paths: Vec<_> = folders.map(|folder| folder.path().join(ARCHIVE)).collect();
        paths.retain(|path| path.exists());
        paths.sort();
        paths
    }

    /// Locks the search against other processes, until the file is closed.
    pub fn lock_search(&self, protocol: &ProtocolId, run_id: &str) -> Result<File> {
        let path = self.folder(protocol).join(format!("search-{run_id}.lock"));
        let cannot = |error| Error::host(format_args!("lock {}", path.display()), error);
        let file = make_parent(&path).and_then(|()| File::create(&path)).map_err(cannot)?;
        match file.try_lock() {
            Ok(()) => Ok(file),
            Err(TryLockError::Error(error)) => Err(cannot(error)),
            Err(TryLockError::WouldBlock) => Err(Error::invalid(
                Path::new(run_id),
                "another process is making this search; stop it, or name another --run-id",
            )),
        }
    }

    pub(crate) fn baselines(&self, protocol: &ProtocolId) -> Cache {
        Cache(self.folder(protocol).join("baselines.json"))
    }

    pub(crate) fn fingerprint(&self, dimensions: &[usize], candidate_id: &str) -> Cache {
        let dimensions = dimensions.iter().map(usize::to_string).collect::<Vec<_>>().join("-");
        Cache(self.0.join(format!("probes-{dimensions}/{candidate_id}.json")))
    }

    fn folder(&self, protocol: &ProtocolId) -> PathBuf {
        self.0.join(name_of(protocol))
    }
}

/// What a protocol's files are called.
pub(crate) fn name_of(protocol: &ProtocolId) -> String {
    format!("{}-{}", protocol.protocol_name, &protocol.protocol_digest[..16])
}

impl Cache {
    pub fn read<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    pub fn write(&self, value: &impl Serialize) -> Result<()> {
        make_parent(&self.0)
            .and_then(|()| {
                AtomicFile::new(&self.0, PRIVATE)?.with(to_json(value))?.commit_unsynced()
            })
            .step(format_args!("write {}", self.0.display()))
    }
}

/// Makes the directory of `path`, private if it is new.
pub(crate) fn make_parent(path: &Path) -> io::Result<()> {
    let mut parent = std::path::absolute(path)?;
    parent.pop();
    private_directory(&parent)
}
