//! Reads the files under a directory descriptor without following any link.

use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Dir, FileType, Mode, OFlags, fstat, openat, statat};

use crate::problem::{Problem, unreadable};

const CHUNK_BYTES: u64 = 64 << 10;
// NONBLOCK, because a file may be swapped for a FIFO between the look and the open.
const READ: OFlags = OFlags::RDONLY
    .union(OFlags::NOFOLLOW)
    .union(OFlags::NONBLOCK)
    .union(OFlags::NOCTTY)
    .union(OFlags::CLOEXEC);

/// How much a listing may hold.
pub struct ListingLimits {
    pub bytes: u64,
    pub entries: usize,
    pub depth: usize,
}

/// A regular file or a directory in a listing.
pub struct Item {
    /// Relative to the tree's root.
    pub path: String,
    pub is_directory: bool,
}

/// What [`SafeDir::list`] found.
#[derive(Default)]
pub struct Listing {
    /// In the order of their whole paths, which is the order of a tree digest.
    pub items: Vec<Item>,
    /// Links, special files and whatever could not be read.
    pub refused: Vec<Problem>,
    /// What was neither listed nor entered.
    pub skipped: Vec<String>,
    bytes: u64,
}

/// An open directory. Paths given to it are relative, with `/` between plain names.
pub struct SafeDir {
    root: OwnedFd,
    /// What problems call the root.
    name: PathBuf,
}

impl SafeDir {
    /// Opens the directory at `path`, which problems will call `name`.
    pub fn open(path: &Path, name: &Path) -> Result<Self, Problem> {
        Self::open_at(CWD, path, name)
    }

    /// As [`open`](Self::open), with `path` relative to `dir`.
    pub fn open_at(dir: BorrowedFd, path: &Path, name: &Path) -> Result<Self, Problem> {
        let root = openat(dir, path, READ | OFlags::DIRECTORY, Mode::empty())
            .map_err(|error| unreadable(name, error))?;
        let name = name.to_owned();
        Ok(Self { root, name })
    }

    pub fn problem(&self, path: &str, message: impl Into<String>) -> Problem {
        Problem::new(self.name_of(path), message)
    }

    pub fn name_of(&self, path: &str) -> PathBuf {
        match path {
            "" => self.name.clone(),
            _ => self.name.join(path),
        }
    }

    /// Whether there is nothing at all at `path`, not even a broken link.
    pub fn lacks(&self, path: &str) -> bool {
        statat(&self.root, path, AtFlags::SYMLINK_NOFOLLOW).err() == Some(rustix::io::Errno::NOENT)
    }

    /// Opens a regular file.
    pub fn file(&self, path: &str) -> Result<OpenFile, Problem> {
        let fd = self.descend(path, FileType::RegularFile)?;
        let name = self.name_of(path);
        let stat = fstat(&fd).map_err(|error| unreadable(&name, error))?;
        Ok(OpenFile {
            file: fd.into(),
            name,
            size: stat.st_size.unsigned_abs(),
            executable: stat.st_mode & 0o111 != 0,
        })
    }

    /// Lists every descendant of the directory `path`; `""` is the root.
    pub fn list(&self, path: &str, limits: &ListingLimits) -> Result<Listing, Problem> {
        self.list_except(path, limits, |_| false)
    }

    /// The same, without the paths that `skip` picks.
    pub fn list_except(
        &self,
        path: &str,
        limits: &ListingLimits,
        skip: impl Fn(&str) -> bool,
    ) -> Result<Listing, Problem> {
        let mut listing = Listing::default();
        self.list_into(&mut listing, path, limits, &skip, 1)?;
        listing.skipped.sort();
        listing.items.sort_by(|a, b| a.path.cmp(&b.path));
        listing.refused.sort_by(|a, b| a.file.cmp(&b.file));
        Ok(listing)
    }

    fn list_into(
        &self,
        listing: &mut Listing,
        parent: &str,
        limits: &ListingLimits,
        skip: &dyn Fn(&str) -> bool,
        depth: usize,
    ) -> Result<(), Problem> {
        let failed = |error| unreadable(&self.name_of(parent), error);
        let opened = self.descend(parent, FileType::Directory);
        let (entries, dir) =
            match opened.and_then(|it| Ok((Dir::read_from(&it).map_err(failed)?, it))) {
                Err(problem) if depth > 1 => {
                    listing.refused.push(problem);
                    return Ok(());
                }
                opened => opened?,
            };
        for entry in entries {
            let entry = entry.map_err(failed)?;
            let name = entry.file_name().to_string_lossy();
            let path = match (parent, &*name) {
                (_, "." | "..") => continue,
                ("", _) => name.to_string(),
                _ => format!("{parent}/{name}"),
            };
            if skip(&path) {
                listing.skipped.push(path);
                continue;
            }
            let stat =
                statat(&dir, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW).map_err(failed)?;
            let kind = FileType::from_raw_mode(stat.st_mode);
            if kind == FileType::RegularFile {
                listing.bytes = listing.bytes.saturating_add(stat.st_size.unsigned_abs());
            }
            self.check_limits(listing, limits, &path, depth)?;

            let is_directory = kind == FileType::Directory;
            if entry.file_name().to_str().is_err() {
                let message = "has a name that is not UTF-8; rename it";
                listing.refused.push(self.problem(&path, message));
            } else if is_directory || kind == FileType::RegularFile {
                if is_directory {
                    self.list_into(listing, &path, limits, skip, depth + 1)?;
                }
                listing.items.push(Item { path, is_directory });
            } else {
                listing.refused.push(self.problem(&path, wrong_kind(kind)));
            }
        }
        Ok(())
    }

    fn check_limits(
        &self,
        listing: &Listing,
        limits: &ListingLimits,
        path: &str,
        depth: usize,
    ) -> Result<(), Problem> {
        // The directories above this entry are listed only when they have been left.
        let entries = listing.items.len() + listing.refused.len() + depth;
        let excess = if depth > limits.depth {
            format!("more than {} levels", limits.depth)
        } else if entries > limits.entries {
            format!("more than {} files and directories", limits.entries)
        } else if listing.bytes > limits.bytes {
            format!("more than {} MiB", limits.bytes >> 20)
        } else {
            return Ok(());
        };
        let message = format!("holds {excess} (reached at {path}); leave out what is not needed");
        Err(self.problem("", message))
    }

    /// Opens `path` one name at a time, so that no part of it can be a link.
    fn descend(&self, path: &str, last: FileType) -> Result<OwnedFd, Problem> {
        let mut fd = self.root.try_clone().map_err(|error| unreadable(&self.name, error))?;
        let mut end = 0;
        for piece in path.split_inclusive('/') {
            end += piece.len();
            let (name, wanted) = match piece.strip_suffix('/') {
                Some(name) => (name, FileType::Directory),
                None => (piece, last),
            };
            let reached = path[..end].trim_end_matches('/');
            let failed = |error| match error {
                rustix::io::Errno::NOENT => self.problem(path, "is missing; create or restore it"),
                _ => unreadable(&self.name_of(reached), error),
            };
            let expect = |mode| match FileType::from_raw_mode(mode) {
                kind if kind == wanted => Ok(()),
                kind => Err(self.problem(reached, wrong_kind(kind))),
            };
            // Look first, since merely opening a device can have an effect.
            let stat = statat(&fd, name, AtFlags::SYMLINK_NOFOLLOW).map_err(failed)?;
            expect(stat.st_mode)?;
            fd = openat(fd.as_fd(), name, READ, Mode::empty()).map_err(failed)?;
            expect(fstat(&fd).map_err(failed)?.st_mode)?;
        }
        Ok(fd)
    }
}

/// An open regular file.
pub struct OpenFile {
    pub file: File,
    name: PathBuf,
    pub size: u64,
    pub executable: bool,
}

impl OpenFile {
    /// Gives `sink` exactly `size` bytes, in chunks, or fails.
    pub fn stream<E: From<Problem>>(
        self,
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut chunk = Vec::new();
        let mut left = self.size;
        loop {
            chunk.clear();
            chunk.reserve(left.min(CHUNK_BYTES) as usize);
            let read = (&self.file).take(CHUNK_BYTES).read_to_end(&mut chunk);
            let count = read.map_err(|error| unreadable(&self.name, error))? as u64;
            if count != left.min(CHUNK_BYTES) {
                let message = "changed while it was being read; try again";
                return Err(Problem::new(self.name, message).into());
            }
            if count == 0 {
                return Ok(());
            }
            sink(&chunk)?;
            left -= count;
        }
    }

    /// The whole content, if it is at most `limit` bytes.
    pub fn read(self, limit: u64) -> Result<Vec<u8>, Problem> {
        check_size(&self.name, self.size, limit)?;
        let mut bytes = Vec::with_capacity(self.size as usize);
        self.stream(|chunk| {
            bytes.extend_from_slice(chunk);
            Ok::<_, Problem>(())
        })?;
        Ok(bytes)
    }
}

pub fn check_size(file: impl Into<PathBuf>, size: u64, limit: u64) -> Result<(), Problem> {
    if size <= limit {
        return Ok(());
    }
    let message = format!("has {size} bytes; keep it within {} MiB", limit >> 20);
    Err(Problem::new(file, message))
}

fn wrong_kind(found: FileType) -> &'static str {
    match found {
        FileType::Symlink => "is a symbolic link; replace it with a copy of its target",
        FileType::Directory => "is a directory; put a regular file in its place",
        FileType::RegularFile => "is a file; put a directory in its place",
        _ => "is a special file (a pipe, socket or device); remove it",
    }
}
