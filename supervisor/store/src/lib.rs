//! Where runs are kept.
//!
//! ```text
//! audit.sqlite        the chains and payloads of search runs
//! sealed.sqlite       those of validation, test and the final plane
//! audit.id, sealed.id which databases those should be
//! signing-key.pem     the store's own key
//! signers/ROLE-KEY    a public key that counts as the store's own, or that its user trusts
//! candidates/HASH     a path or a text that has been a candidate
//! programs/DIGEST/    snapshots
//! builds/X/KEY/       the output of recent builds
//! runs/ID/            run directories, and sealed/ID/ for the sealed ones
//! slurm/NAME/         a job array that has not been collected
//! running/TOKEN/      one live supervisor's lock and temporary files
//! store.lock          held while a session starts, or a dead one is removed
//! ```

pub mod builds;
mod candidates;
pub mod chain;
mod database;
pub mod directory;
mod evaluator_files;
mod hash_cache;
pub mod key;
pub mod ledger;
pub mod logs;
pub mod manifest;
pub mod orphans;
mod payload;
pub mod program;
mod recovery;
pub mod results;
mod session;
mod signers;
pub mod waiting;
mod writer;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub use candidates::Candidates;
pub use database::{Database, PayloadSweeper, RunImport};
pub use evaluator_files::EvaluatorFiles;
pub use hash_cache::{CacheEntry, HashCache};
use parlatory_common::files::{private_directory, private_file};
use parlatory_common::{Error, Result, Step};
use parlatory_record::Plane;
pub use program::{Program, SnapshotWriter, is_secret};
pub use results::ResultFile;
pub use session::{Snapshot, StoreSession};
pub use signers::{Signers, Trust};
pub use writer::{ChainWriter, PayloadBudget};

/// Holds a directory for each job array that has not been collected.
pub const ARRAYS: &str = "slurm";

/// Which of a store's two databases a run belongs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Partition {
    Search,
    /// Validation, test and the final plane. Nothing in it may reach search.
    Sealed,
}

impl Partition {
    pub const ALL: [Self; 2] = [Self::Search, Self::Sealed];

    pub fn of(plane: Plane) -> Self {
        match plane {
            Plane::Search => Self::Search,
            Plane::Final => Self::Sealed,
        }
    }

    pub fn file(self) -> &'static str {
        match self {
            Self::Search => "audit.sqlite",
            Self::Sealed => "sealed.sqlite",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Store {
    dir: PathBuf,
}

impl Store {
    /// Opens the store at `path`, and makes it if there is none.
    pub fn create(path: &Path) -> Result<Self> {
        let step = format_args!("make the store {}", path.display());
        if path.exists() && !path.is_dir() {
            return Err(Error::invalid(path, "is not a directory; name another store"));
        }
        private_directory(path).step(step)?;
        // A directory with other things in it keeps its mode. Our own files are private.
        if fs::read_dir(path).step(step)?.next().is_none() {
            fs::set_permissions(path, Permissions::from_mode(0o700)).step(step)?;
        }
        Self::open(path)
    }

    /// Opens a store that exists, and marks the runs of killed supervisors as interrupted.
    pub fn open(path: &Path) -> Result<Self> {
        let store = Self::unopened(path)?;
        tracing::debug!(path = ?store.dir, "opening the store");
        recovery::recover(&store)?;
        Ok(store)
    }

    /// Only resolves the path, for a machine that must not open the databases.
    pub fn unopened(path: &Path) -> Result<Self> {
        let dir = path.canonicalize();
        Ok(Self { dir: dir.step_on("open the store", path)? })
    }

    /// Whether a run has ever begun in a store at `path`.
    pub fn is_at(path: &Path) -> bool {
        let files = |partition: Partition| {
            [path.join(partition.file()), path.join(partition.file()).with_extension("id")]
        };
        Partition::ALL.into_iter().flat_map(files).any(|path| path.try_exists().unwrap_or(true))
    }

    /// The size of the search partition's database.
    pub fn database_bytes(&self) -> Result<u64> {
        Database::open(self, Partition::Search)?.map_or(Ok(0), |it| it.bytes())
    }

    /// Its canonical path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where a run's directory goes when the user names none.
    pub fn run_directory(&self, partition: Partition, id: &str) -> PathBuf {
        let parent = match partition {
            Partition::Search => "runs",
            Partition::Sealed => "sealed",
        };
        self.dir.join(parent).join(id)
    }

    /// Where the program with this digest is kept.
    pub fn snapshot_directory(&self, digest: &str) -> PathBuf {
        self.dir.join("programs").join(digest.replace(':', "-"))
    }

    pub fn lock(&self) -> Result<File> {
        let path = self.dir.join("store.lock");
        private_file(&path).and_then(crate::waiting::lock).step_on("lock", &path)
    }
}
