//! Private files, atomic writes, and writes that survive a power cut.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use walkdir::WalkDir;

/// The mode of a file that only its owner may read.
pub const PRIVATE: u32 = 0o600;
/// The mode that `File::create` asks for, which leaves the choice to the umask.
pub const DEFAULT_MODE: u32 = 0o666;
/// A file's clock may tick this slowly, so a younger one could change again and keep its times.
pub const TICK_SECONDS: i64 = 2;

/// Replaces `path` with a private file, atomically and durably.
pub fn write_atomic(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<()> {
    AtomicFile::new(path, PRIVATE)?.with(bytes)?.commit()
}

/// Like [`write_atomic`], but keeps a file that exists already. Returns whether it wrote.
pub fn write_if_absent(path: &Path, bytes: impl AsRef<[u8]>) -> io::Result<bool> {
    let file = AtomicFile::new(path, PRIVATE)?.with(bytes)?;
    file.as_file().sync_all()?;
    let written = match file.temporary.persist_noclobber(&file.path) {
        Ok(_) => true,
        Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => false,
        Err(failed) => return Err(failed.error),
    };
    sync_parent(&file.path).map(|()| written)
}

/// A temporary file that replaces its destination when committed, and is removed if dropped.
pub struct AtomicFile {
    temporary: NamedTempFile,
    path: PathBuf,
}

impl AtomicFile {
    /// The umask applies to `mode`. The directory must exist.
    pub fn new(path: &Path, mode: u32) -> io::Result<Self> {
        Self::create(path, mode, &mut tempfile::Builder::new())
    }

    /// Uses a fixed temporary name, so that the next write removes what a killed writer left. The
    /// caller must be the only writer in the directory.
    pub fn with_temporary_name(path: &Path, mode: u32, name: &str) -> io::Result<Self> {
        _ = fs::remove_file(path.with_file_name(name));
        Self::create(path, mode, tempfile::Builder::new().prefix(name).rand_bytes(0))
    }

    fn create(path: &Path, mode: u32, builder: &mut tempfile::Builder) -> io::Result<Self> {
        let path = std::path::absolute(path)?;
        let temporary =
            builder.permissions(Permissions::from_mode(mode)).tempfile_in(parent(&path))?;
        Ok(Self { temporary, path })
    }

    /// Appends `bytes`.
    pub fn with(self, bytes: impl AsRef<[u8]>) -> io::Result<Self> {
        self.as_file().write_all(bytes.as_ref())?;
        Ok(self)
    }

    pub fn as_file(&self) -> &File {
        self.temporary.as_file()
    }

    /// Syncs the file, renames it, and syncs the rename.
    pub fn commit(self) -> io::Result<()> {
        self.as_file().sync_all()?;
        self.temporary.persist(&self.path)?;
        sync_parent(&self.path)
    }

    /// Only renames the file, so a power cut may lose it.
    pub fn commit_unsynced(self) -> io::Result<()> {
        self.temporary.persist(&self.path)?;
        Ok(())
    }
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    match sync(parent(path)) {
        // A directory can be writable without being readable.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Ok(()),
        synced => synced,
    }
}

/// Syncs a file's content, or a directory's entries.
pub fn sync(path: &Path) -> io::Result<()> {
    match File::open(path)?.sync_all() {
        // Some network file systems cannot sync a directory.
        Err(error) if error.kind() == ErrorKind::InvalidInput && path.is_dir() => Ok(()),
        synced => synced,
    }
}

/// Syncs the file or tree `from`, renames it to `to`, and syncs the rename.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).contents_first(true) {
        sync(entry?.path())?;
    }
    make_directory(parent(to))?;
    fs::rename(from, to)?;
    sync(parent(to))
}

/// Copies a file, or the entries of a directory that `include` accepts. `to` may be an existing
/// directory. Links and special files beneath `from` are refused: a link could lead anywhere.
pub fn copy_tree(from: &Path, to: &Path, include: impl Fn(&Path) -> bool) -> io::Result<()> {
    let walk = WalkDir::new(from).into_iter();
    for entry in walk.filter_entry(|entry| include(entry.path())) {
        let entry = entry?;
        let relative = entry.path().iter().skip(from.iter().count());
        let copy: PathBuf = to.iter().chain(relative).collect();
        if entry.file_type().is_dir() {
            fs::create_dir_all(copy)?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), copy)?;
        } else {
            let path = entry.path().display();
            return Err(io::Error::other(format!("{path} is not a regular file")));
        }
    }
    Ok(())
}

/// Like [`private_directory`], and syncs each directory that it adds to.
pub fn make_directory(path: &Path) -> io::Result<()> {
    let Some(parent) = path.parent().filter(|_| !path.is_dir()) else {
        return Ok(());
    };
    make_directory(parent)?;
    private_directory(path)?;
    sync(parent)
}

/// Makes a directory and any missing parents, for their owner alone.
pub fn private_directory(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// Opens or makes a private file. NFS locks only what is open for writing.
pub fn private_file(path: &Path) -> io::Result<File> {
    File::options().create(true).append(true).mode(PRIVATE).open(path)
}

/// The files that this command's output is redirected to.
pub fn own_output() -> Vec<PathBuf> {
    ["/proc/self/fd/1", "/proc/self/fd/2"]
        .into_iter()
        .flat_map(fs::canonicalize)
        .filter(|path| path.is_file())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_replaced_only_on_commit() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        assert!(write_if_absent(&path, "first").unwrap());
        assert!(!write_if_absent(&path, "second").unwrap());
        drop(AtomicFile::new(&path, PRIVATE).unwrap().with("third"));
        assert_eq!(fs::read(&path).unwrap(), b"first");

        write_atomic(&path, "fourth").unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"fourth");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }

    #[test]
    fn a_fixed_temporary_name_replaces_what_a_killed_writer_left() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        fs::write(directory.path().join(".partial"), "half").unwrap();
        let file = AtomicFile::with_temporary_name(&path, PRIVATE, ".partial").unwrap();
        file.with("new").unwrap().commit().unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
    }
}
