//! Private files, and writes that survive a power cut. Whatever a verdict names is on the disk before the verdict is.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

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

/// Makes a directory and those above it, for their owner alone.
pub fn private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Makes a private file, whole, unless there is one already.
pub fn write_once(
    directory: &Path,
    path: &Path,
    fill: impl FnOnce(&mut File) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    fill(file.as_file_mut())?;
    match file.persist_noclobber(path) {
        Err(lost) if lost.error.kind() != io::ErrorKind::AlreadyExists => Err(lost.error),
        _ => sync(directory),
    }
}

/// Opens or makes a file. NFS locks only what is open for writing.
pub fn private_file(path: &Path) -> io::Result<File> {
    (File::options().create(true).append(true).mode(0o600)).open(path)
}

/// The files that this command's output is redirected to.
pub fn own_output() -> Vec<PathBuf> {
    let streams = ["/proc/self/fd/1", "/proc/self/fd/2"].into_iter();
    (streams.flat_map(fs::canonicalize).filter(|it| it.is_file())).collect()
}
