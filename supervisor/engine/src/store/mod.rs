//! Where runs are kept.
//!
//! ```text
//! audit.sqlite        the chains and payloads of search runs
//! sealed.sqlite       those of validation, test and the final plane
//! audit.id, sealed.id which databases those should be
//! signing-key.pem     the store's own key
//! signers/ROLE-KEY    a public key that counts as the store's own, or that its user trusts
//! candidates/MARK     a path or a text that has been a candidate
//! programs/DIGEST/    snapshots
//! runs/ID/            run directories, and sealed/ID/ for the sealed ones
//! slurm/NAME/         a job array that has not been collected
//! running/TOKEN/      one live supervisor's lock and temporary files
//! store.lock          held while a supervisor joins, or clears up after another
//! ```

mod candidates;
pub mod chain;
mod code;
mod database;
mod desk;
pub(crate) mod directory;
pub(crate) mod durable;
pub mod key;
pub(crate) mod ledger;
pub(crate) mod logs;
pub(crate) mod manifest;
mod memo;
pub(crate) mod orphans;
pub(crate) mod payload;
mod recovery;
mod signers;
pub(crate) mod writer;

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub use candidates::Candidates;
pub use code::Code;
pub(crate) use desk::Desk;
pub use desk::Snapshot;
pub use memo::Memo;
pub(crate) use memo::Note;
pub use signers::{Signers, Trust};
pub(crate) use writer::{Budget, Writer};

use crate::error::{Error, Result, Step};
use crate::task::Plane;

/// Holds a directory for each job array that has not been collected.
pub(crate) const ARRAYS: &str = "slurm";

/// Which of a store's two databases a run belongs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Book {
    Search,
    /// Validation, test and the final plane. Nothing in it may reach search.
    Sealed,
}

impl Book {
    pub const ALL: [Self; 2] = [Self::Search, Self::Sealed];

    pub(crate) fn of(plane: Plane) -> Self {
        match plane {
            Plane::Search => Self::Search,
            Plane::Final => Self::Sealed,
        }
    }

    pub(crate) fn file(self) -> &'static str {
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
            return Err(Error::invalid(
                path,
                "is not a directory; name another store",
            ));
        }
        private_directory(path).step(step)?;
        // A directory with other things in it is not ours to close. Our own files are private.
        if fs::read_dir(path).step(step)?.next().is_none() {
            fs::set_permissions(path, Permissions::from_mode(0o700)).step(step)?;
        }
        Self::open(path)
    }

    /// Opens a store that exists, and marks the runs of killed supervisors as interrupted.
    pub fn open(path: &Path) -> Result<Self> {
        let store = Self::unopened(path)?;
        recovery::recover(&store)?;
        Ok(store)
    }

    /// Only its place, for a machine that must leave its databases alone.
    pub(crate) fn unopened(path: &Path) -> Result<Self> {
        let dir = path.canonicalize();
        Ok(Self {
            dir: dir.step(format_args!("open the store {}", path.display()))?,
        })
    }

    /// Whether a run has ever begun in a store at `path`.
    pub fn is_at(path: &Path) -> bool {
        let marks = |book: Book| {
            [
                path.join(book.file()),
                path.join(book.file()).with_extension("id"),
            ]
        };
        (Book::ALL.into_iter().flat_map(marks)).any(|path| path.try_exists().unwrap_or(true))
    }

    /// Its canonical path.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// Where a run's directory goes when the user names none.
    pub(crate) fn run_directory(&self, book: Book, id: &str) -> PathBuf {
        let parent = match book {
            Book::Search => "runs",
            Book::Sealed => "sealed",
        };
        self.dir.join(parent).join(id)
    }

    /// Where the program with this digest is kept.
    pub fn snapshot_directory(&self, digest: &str) -> PathBuf {
        self.dir.join("programs").join(digest.replace(':', "-"))
    }

    pub(crate) fn lock(&self) -> Result<File> {
        let path = self.dir.join("store.lock");
        private_file(&path)
            .and_then(crate::waiting::lock)
            .step(format_args!("lock {}", path.display()))
    }
}

pub(crate) fn private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a private file, whole, unless there is one already.
pub(crate) fn write_once(
    directory: &Path,
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    fill(file.as_file_mut())?;
    match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => durable::sync(directory),
    }
}

/// Opens or makes a file. NFS locks only what is open for writing.
pub(crate) fn private_file(path: &Path) -> io::Result<File> {
    (File::options().create(true).append(true).mode(0o600)).open(path)
}
