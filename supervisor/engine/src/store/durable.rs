//! Writes that survive a power cut. Whatever a verdict names is on the disk before the verdict is.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use walkdir::WalkDir;

use super::private_directory;

/// Syncs a file's content, or a directory's entries.
pub fn sync(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network file systems cannot sync a directory.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput && path.is_dir() => Ok(()),
        synced => synced,
    }
}

/// Syncs the file or tree `from`, renames it to `to`, and syncs the rename.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).contents_first(true) {
        sync(entry?.path())?;
    }
    let parent = to.parent().unwrap_or(to);
    make_directory(parent)?;
    fs::rename(from, to)?;
    sync(parent)
}

/// Makes a private directory and those above it, unless it is there.
pub fn make_directory(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else {
        return Ok(());
    };
    make_directory(parent)?;
    private_directory(path)?;
    sync(parent)
}
