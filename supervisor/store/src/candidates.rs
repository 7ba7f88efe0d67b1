//! Remembers which files have been candidates or logs, so that no evaluator is shown one later.
//!
//! Each is an empty file that is named by a hash, so a Slurm job can ask without a database.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use parlatory_common::files::{private_directory, private_file};
use parlatory_common::{Result, Step};

use crate::Store;
use crate::program::{Program, is_source_file};

const DIRECTORY: &str = "candidates";
/// A larger file is known by its path alone.
const MAX_TEXT_BYTES: u64 = 4 << 20;

/// The default is empty.
#[derive(Clone, Debug, Default)]
pub struct Candidates(Option<Store>);

impl Candidates {
    /// Those of the store at `path`, which need not exist.
    pub fn in_store(path: &Path) -> Self {
        Self(Store::unopened(path).ok())
    }

    /// Records the file or directory at the canonical `path`, and a file's text.
    pub fn add(&self, path: &Path) -> Result<()> {
        let Some(store) = &self.0 else { return Ok(()) };
        let mut markers = vec![marker_path(store, "path", path.as_os_str().as_bytes())];
        markers.extend(Self::text_of(path).map(|text| marker_path(store, "text", &text)));
        write(store, &markers).step("record the program in the store")
    }

    /// Records that a command's output went to the canonical `path`, which is then no task's file.
    pub fn add_output(&self, path: &Path) -> Result<()> {
        let Some(store) = &self.0 else { return Ok(()) };
        write(store, &[marker_path(store, "output", path.as_os_str().as_bytes())])
            .step("record the output file in the store")
    }

    pub fn has_output(&self, path: &Path) -> bool {
        self.has_marker("output", path)
    }

    /// Whether a candidate has ever been at the canonical `path`.
    pub fn has_path(&self, path: &Path) -> bool {
        self.has_marker("path", path)
    }

    fn has_marker(&self, kind: &str, path: &Path) -> bool {
        let path = path.as_os_str().as_bytes();
        self.0.iter().any(|store| marker_path(store, kind, path).exists())
    }

    /// Whether a candidate has had this Python text.
    pub fn has_text(&self, text: &[u8]) -> bool {
        self.has_source(Path::new("program.py"), text)
    }

    /// The same for a file of this `name`. A candidate that was merged in has only its snapshot.
    pub fn has_source(&self, name: &Path, text: &[u8]) -> bool {
        self.0.iter().any(|store| {
            let snapshot = store.snapshot_directory(&Program::digest_of_file(name, text));
            marker_path(store, "text", text).exists() || snapshot.exists()
        })
    }

    /// The content of a source file that has any. Every empty `__init__.py` would be the same.
    pub fn text_of(path: &Path) -> Option<Vec<u8>> {
        let fits = |file: fs::Metadata| file.is_file() && file.len() <= MAX_TEXT_BYTES;
        let is_source = is_source_file(path) && path.symlink_metadata().is_ok_and(fits);
        is_source.then(|| fs::read(path).ok())?.filter(|text| !text.trim_ascii().is_empty())
    }
}

fn write(store: &Store, markers: &[PathBuf]) -> io::Result<()> {
    private_directory(&store.dir.join(DIRECTORY))?;
    markers.iter().try_for_each(|it| private_file(it).map(drop))
}

fn marker_path(store: &Store, kind: &str, bytes: &[u8]) -> PathBuf {
    let name = format!("{kind}-{}", blake3::hash(bytes));
    store.dir.join(DIRECTORY).join(name)
}
