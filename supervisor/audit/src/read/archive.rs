//! An untrusted tar file. Nothing is unpacked: its members are read in place.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use parlatory_common::{Error, Result, Step};
use parlatory_store::directory::RECORD;
use tar::EntryType;

/// The first member of every pack, by which a pack is recognised.
pub const LIST: &str = "pack.json";
const BLOCK: u64 = 512;
const MAX_MEMBERS: usize = 2_000_000;
const MAX_NAME_BYTES: u64 = 20_000;
/// Tools round an archive up to a record of this many bytes, at most.
const MAX_END_BYTES: u64 = 1 << 20;

pub struct Archive {
    path: PathBuf,
    file: File,
    members: BTreeMap<String, Member>,
}

pub struct Member {
    offset: u64,
    pub bytes: u64,
    pub is_directory: bool,
    pub executable: bool,
    accessed: AtomicBool,
}

/// A range of the file.
pub struct Slice<'a> {
    file: &'a File,
    offset: u64,
    end: u64,
}

impl Read for Slice<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = (self.end - self.offset).min(buffer.len() as u64) as usize;
        let count = self.file.read_at(&mut buffer[..wanted], self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}

/// Opens the file if it starts like a pack. The rest may still be damaged.
pub fn open_file(path: &Path) -> Result<File> {
    let unreadable = |error| Error::from(parlatory_common::unreadable(path, error));
    // Opening a pipe would wait for its writer.
    if path.metadata().map_err(unreadable)?.is_file() {
        let file = File::open(path).map_err(unreadable)?;
        let mut start = [0; 262];
        file.read_at(&mut start, 0).map_err(unreadable)?;
        if start.starts_with(format!("{LIST}\0").as_bytes()) {
            return Ok(file);
        }
    }
    let message = if path.ends_with(RECORD) || path.join(RECORD).exists() {
        "is not a pack; name its run by the `run_id` in run.json"
    } else {
        "is not a pack; name a file as `parlatory audit pack` wrote it, not compressed"
    };
    Err(Error::invalid(path, message))
}

impl Archive {
    pub fn open(path: &Path) -> Result<Self> {
        let file = open_file(path)?;
        let members = index(&file).map_err(|error| match error.raw_os_error() {
            Some(_) => Error::host(format_args!("read {}", path.display()), error),
            None => {
                let error = parlatory_common::excerpt(&error.to_string());
                Error::damaged(path, format_args!("is damaged: {error}"))
            }
        })?;
        Ok(Self { path: path.to_owned(), file, members })
    }

    pub fn damaged(&self, what: impl Display) -> Error {
        Error::damaged(&self.path, what)
    }

    pub fn io<T>(&self, result: io::Result<T>) -> Result<T> {
        result.step_on("read", &self.path)
    }

    pub fn file(&self, name: &str) -> Option<Slice<'_>> {
        let member = self.members.get(name).filter(|it| !it.is_directory)?;
        member.accessed.store(true, Ordering::Relaxed);
        Some(Slice { file: &self.file, offset: member.offset, end: member.offset + member.bytes })
    }

    /// A file's content, but no more than one byte past `limit`.
    pub fn read(&self, name: &str, limit: u64) -> Result<Option<Vec<u8>>> {
        let Some(file) = self.file(name) else {
            return Ok(None);
        };
        let mut bytes = Vec::with_capacity(limit.min(file.end - file.offset) as usize);
        self.io(file.take(limit.saturating_add(1)).read_to_end(&mut bytes))?;
        Ok(Some(bytes))
    }

    /// The members whose names start with `prefix`, in order, by the rest of their names.
    pub fn under(&self, prefix: String) -> impl Iterator<Item = (&str, &Member)> {
        self.members.range(prefix.clone()..).map_while(move |(name, member)| {
            let rest = name.strip_prefix(&prefix)?;
            member.accessed.store(true, Ordering::Relaxed);
            Some((rest, member))
        })
    }

    /// A member that has never been read or listed.
    pub fn unread_member(&self) -> Option<&str> {
        self.members
            .iter()
            .find(|(_, member)| !member.accessed.load(Ordering::Relaxed))
            .map(|(name, _)| name.as_str())
    }
}

/// Accepts only what we write, so that no tool that unpacks it can see other files than we do.
fn index(file: &File) -> io::Result<BTreeMap<String, Member>> {
    let length = file.metadata()?.len();
    let refuse = |what: &str| Err(io::Error::other(what));
    let mut members = BTreeMap::new();
    let mut long_name = None;
    let mut end = 0;
    for entry in tar::Archive::new(file).entries_with_seek()?.raw(true) {
        let mut entry = entry?;
        let offset = entry.raw_file_position();
        let bytes = entry.size();
        if offset.saturating_add(bytes) > length {
            return refuse("it is cut short");
        }
        end = (offset + bytes).next_multiple_of(BLOCK);
        expect_zeros(file, offset + bytes, end)?;
        let is_directory = match entry.header().entry_type() {
            EntryType::GNULongName if bytes <= MAX_NAME_BYTES && long_name.is_none() => {
                let mut name = Vec::new();
                entry.read_to_end(&mut name)?;
                name.pop_if(|last| *last == 0);
                long_name = Some(name);
                continue;
            }
            EntryType::Directory if bytes == 0 => true,
            EntryType::Regular => false,
            _ => return refuse("it holds something that is neither a file nor a directory"),
        };
        let mut name = long_name.take().unwrap_or_else(|| entry.path_bytes().into());
        name.pop_if(|last| is_directory && *last == b'/');
        let Some(name) = String::from_utf8(name).ok().filter(|name| is_plain(name)) else {
            return refuse("it holds a name that is not a plain relative path");
        };
        let member = Member {
            offset,
            bytes,
            is_directory,
            executable: entry.header().mode()? & 0o111 != 0,
            accessed: false.into(),
        };
        if members.insert(name, member).is_some() {
            return refuse("it holds two files of one name");
        }
        if members.len() > MAX_MEMBERS {
            return refuse("it holds more than two million files");
        }
    }
    match length.saturating_sub(end) {
        rest if rest < 2 * BLOCK || long_name.is_some() => refuse("it is cut short"),
        rest if rest > MAX_END_BYTES || rest % BLOCK != 0 => refuse("something follows its end"),
        _ => expect_zeros(file, end, length).map(|()| members),
    }
}

fn expect_zeros(file: &File, offset: u64, end: u64) -> io::Result<()> {
    let mut bytes = vec![0; (end - offset) as usize];
    file.read_exact_at(&mut bytes, offset)?;
    if bytes.iter().all(|byte| *byte == 0) {
        Ok(())
    } else {
        Err(io::Error::other("it has bytes outside its files"))
    }
}

/// Whether a relative path stays inside its directory.
pub fn is_plain(path: &str) -> bool {
    !path.contains('\0') && path.split('/').all(|name| !["", ".", ".."].contains(&name))
}
