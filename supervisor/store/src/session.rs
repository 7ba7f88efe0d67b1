//! A running supervisor's session in a store. Its lock tells others that it is still alive.

use std::collections::HashSet;
use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use parlatory_common::files::{private_directory, private_file};
use parlatory_common::{Result, Step, files};
use rusqlite::Connection;
use tempfile::TempDir;

use crate::Store;
use crate::key::Keys;
use crate::program::{COPYING, Program, SnapshotWriter};

const RUNNING: &str = "running";
/// Marks a session as ours, since a store may be a directory that holds other things.
const PREFIX: &str = "parlatory-supervisor-";
const LOCK: &str = "lock";
const SNAPSHOTS: &str = "snapshots";
const RUN_FILES: &str = "run-files";

pub struct StoreSession {
    pub store: Store,
    pub keys: Keys,
    /// The canonical path of the policy's key, which no jail may reach.
    pub named_key: Option<PathBuf>,
    pub(crate) token: String,
    pub(crate) writers: Arc<SharedWriters>,
    // NFS cannot remove a directory that holds an open file, so this is dropped first.
    _lock: File,
    directory: TempDir,
}

/// What a session's runs on the search plane share.
#[derive(Default)]
pub(crate) struct SharedWriters {
    /// Connections to the search partition. Closing the last one would cost a checkpoint.
    pub idle: Mutex<Vec<Connection>>,
    /// Held for a transaction, since SQLite would wait by sleeping.
    pub turn: Mutex<()>,
}

/// A copy of a program, which is removed with the last of its clones.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// In [`StoreSession::snapshots`].
    pub directory: Arc<TempDir>,
    pub entrypoint: PathBuf,
    pub digest: String,
    /// The entries of the program that hold secrets or history, and were not copied.
    pub left_out: Vec<String>,
    /// Its only file, if the store is to keep that with the run and not as a directory.
    pub source: Option<Arc<[u8]>>,
}

impl StoreSession {
    pub fn open(store: Store, named_key: Option<&Path>) -> Result<Self> {
        let keys = store.keys(named_key)?;
        let running = store.dir.join(RUNNING);
        let step = format_args!("write in {}", running.display());
        let _store_lock = store.lock()?;
        let token = format!("{PREFIX}{}", uuid::Uuid::new_v4().simple());
        let directory = private_directory(&running)
            .and_then(|()| {
                tempfile::Builder::new().prefix(&token).rand_bytes(0).tempdir_in(&running)
            })
            .step(step)?;
        let lock = private_file(&directory.path().join(LOCK)).step(step)?;
        lock.lock().step(step)?;
        // A jail may have a uid of its own. The directory above is private.
        for path in [SNAPSHOTS, RUN_FILES].map(|name| directory.path().join(name)) {
            fs::create_dir(&path)
                .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o711)))
                .step(step)?;
        }
        Ok(Self {
            store,
            keys,
            named_key: named_key.and_then(|path| path.canonicalize().ok()),
            token,
            writers: Arc::default(),
            _lock: lock,
            directory,
        })
    }

    /// Closes the connections that its runs have left for later ones.
    pub fn close_connections(&self) {
        _ = self.writers.idle.lock().map(|mut idle| idle.clear());
    }

    /// A directory for temporary files, which the next command removes if we are killed.
    pub fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Holds the programs that are being run, each under a random name.
    pub fn snapshots(&self) -> PathBuf {
        self.path().join(SNAPSHOTS)
    }

    /// Holds a directory for each evaluator that has files of its own run.
    pub fn run_files(&self) -> PathBuf {
        self.path().join(RUN_FILES)
    }

    /// Copies a program into the session, and from there into the store, under its digest.
    ///
    /// An earlier copy in the store may have other modes, so that one never runs.
    pub fn snapshot(&self, program: &Program) -> Result<Snapshot> {
        let snapshot = self.temporary_snapshot(program)?;
        self.keep_program(&snapshot.digest, |copy| {
            files::copy_tree(snapshot.directory.path(), copy, |_| true).step(COPYING)
        })?;
        Ok(snapshot)
    }

    /// Has `fill` write the store's snapshot with this digest, if that is missing or damaged.
    pub fn keep_program(&self, digest: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        let kept = self.store.snapshot_directory(digest);
        let is_intact = || Program::digest_of_snapshot(&kept).is_ok_and(|found| found == digest);
        if is_intact() {
            return Ok(());
        }
        let stage = tempfile::tempdir_in(self.path()).step(COPYING)?;
        let copy = stage.path().join("copy");
        fs::create_dir(&copy).step(COPYING)?;
        fill(&copy)?;
        if kept.symlink_metadata().is_ok() {
            // Two commands must not undo each other's repair.
            let _store_lock = self.store.lock()?;
            if is_intact() {
                return Ok(());
            }
            _ = fs::rename(&kept, stage.path().join("damaged"));
        }
        match files::rename(&copy, &kept) {
            Err(_) if is_intact() => Ok(()),
            moved => moved.step(COPYING),
        }
    }

    /// Copies a program into the session only.
    pub fn temporary_snapshot(&self, program: &Program) -> Result<Snapshot> {
        let copy = tempfile::Builder::new().rand_bytes(16).tempdir_in(self.snapshots());
        let copy = copy.step(COPYING)?;
        Ok(Snapshot {
            digest: program.snapshot(copy.path())?,
            directory: Arc::new(copy),
            entrypoint: program.entrypoint.clone(),
            left_out: program.left_out.clone(),
            source: None,
        })
    }

    /// Writes a program of one file into the session. A run of it keeps the text as a payload.
    pub fn snapshot_of_text(&self, extension: &str, text: &[u8]) -> Result<Snapshot> {
        let copy = tempfile::Builder::new().rand_bytes(16).tempdir_in(self.snapshots());
        let (copy, entrypoint) = (copy.step(COPYING)?, format!("src/program.{extension}"));
        let mut writer = SnapshotWriter::new(Some(copy.path()), COPYING)?;
        writer.directory("src")?;
        writer.file(&entrypoint, text.len() as u64, false)?(text)?;
        Ok(Snapshot {
            digest: writer.finish(),
            directory: Arc::new(copy),
            entrypoint: entrypoint.into(),
            left_out: Vec::new(),
            source: Some(text.into()),
        })
    }
}

/// Removes the sessions of dead supervisors. Returns the tokens of the live ones, and whether any
/// was dead.
pub(crate) fn sweep(store: &Store) -> Result<(HashSet<String>, bool)> {
    let mut live = HashSet::new();
    let mut any_dead = false;
    let sessions = fs::read_dir(store.dir.join(RUNNING)).into_iter().flatten();
    let sessions: Vec<PathBuf> = sessions
        .flatten()
        .filter(|session| session.file_name().to_string_lossy().starts_with(PREFIX))
        .map(|session| session.path())
        .collect();
    if sessions.is_empty() {
        return Ok((live, any_dead));
    }
    let _store_lock = store.lock()?;
    for session in sessions {
        if is_locked(&session).step_on("examine", &session)? {
            live.extend(session.file_name().map(|name| name.to_string_lossy().into()));
        } else {
            tracing::debug!(?session, "removing the session of a dead supervisor");
            any_dead = true;
            _ = fs::remove_dir_all(session);
        }
    }
    Ok((live, any_dead))
}

fn is_locked(session: &Path) -> io::Result<bool> {
    match File::options().append(true).open(session.join(LOCK)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        file => match file?.try_lock() {
            Ok(()) => Ok(false),
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
        },
    }
}
