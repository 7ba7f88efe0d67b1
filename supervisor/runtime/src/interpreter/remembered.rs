//! Keeps an interpreter's description for as long as nothing that went into it has changed.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};
use std::{env, fs, io};

use parlatory_common::files::{AtomicFile, PRIVATE, TICK_SECONDS};
use serde::{Deserialize, Serialize};

use super::{DESCRIBE, Description, search_path};
use crate::cache;

/// A shell changes these from one command to the next.
const IGNORED_VARIABLES: [&str; 4] = ["_", "OLDPWD", "PWD", "SHLVL"];

/// A file's device, inode and time of change, which every write moves. `None` if it is missing.
pub type Stamp = Option<(u64, u64, i64, i64)>;

#[derive(Serialize, Deserialize)]
struct Entry {
    /// Covers our script and the environment, which a start-up file may read.
    context: String,
    stamps: Vec<Stamp>,
    described: Description,
    digest: String,
}

/// Where one command's description is kept.
pub(super) struct Slot {
    file: PathBuf,
    /// What the command leads to.
    executable: PathBuf,
    context: String,
}

impl Slot {
    pub fn of(command: &Path) -> io::Result<Self> {
        let on_path = || {
            let path =
                env::var_os("PATH").filter(|_| !command.as_os_str().as_bytes().contains(&b'/'));
            env::split_paths(&path?).map(|it| it.join(command)).find(|it| it.exists())
        };
        let command = path::absolute(on_path().as_deref().unwrap_or(command))?;
        let mut variables: Vec<_> = env::vars_os().collect();
        variables.retain(|(name, _)| !IGNORED_VARIABLES.iter().any(|it| name == it));
        variables.sort();
        // Only the directories that exist are passed on.
        let libraries = search_path("LD_LIBRARY_PATH", Path::is_dir);
        let context = format!("{DESCRIBE}{variables:?}{libraries:?}");
        let name = blake3::hash(command.as_os_str().as_bytes()).to_string();
        Ok(Self {
            file: cache::directory("interpreters")?.join(name),
            executable: command.canonicalize()?,
            context: blake3::hash(context.as_bytes()).to_string(),
        })
    }

    /// The description, and the executable's digest.
    pub fn recall(&self) -> Option<(Description, String)> {
        let entry: Entry = serde_json::from_slice(&fs::read(&self.file).ok()?).ok()?;
        let holds = entry.context == self.context
            && entry.described.binary == self.executable
            && entry.stamps == stamps(&entry.described);
        holds.then_some((entry.described, entry.digest))
    }

    /// `began` is a time before the interpreter was asked.
    pub fn keep(self, described: &Description, digest: &str, began: SystemTime) -> io::Result<()> {
        let stamps = stamps(described);
        let began = began.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs().cast_signed();
        let is_settled = stamps.iter().flatten().all(|it| it.2 + TICK_SECONDS < began);
        // A shim may choose another interpreter next time.
        if !is_settled || described.binary != self.executable {
            return Ok(());
        }
        let (described, digest) = (described.clone(), digest.into());
        let entry = Entry { context: self.context, stamps, described, digest };
        self.file.parent().inspect(|it| cache::remove_old(it));
        AtomicFile::new(&self.file, PRIVATE)?.with(serde_json::to_vec(&entry)?)?.commit_unsynced()
    }
}

pub fn stamps(described: &Description) -> Vec<Stamp> {
    let stamp = |it: fs::Metadata| (it.dev(), it.ino(), it.ctime(), it.ctime_nsec());
    described.depends_on.iter().map(|path| path.metadata().map(stamp).ok()).collect()
}
