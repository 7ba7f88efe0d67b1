//! The files that an executed process finds in its working directory, and those that it leaves there.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::thread;

use bytes::Bytes;
use parlatory_broker::{MAX_FILES, MAX_PATH_BYTES, shorten};
use parlatory_common::safe_dir::{ListingLimits, SafeDir};
use parlatory_common::{Problem, Result, Step};
use parlatory_jail::Jail;
use rustix::fs::{Dir, Gid, Mode, OFlags, Uid, fstat, mkdirat, openat};
use rustix::io::Errno;
use rustix::process::geteuid;
use rustix::thread::{set_thread_res_gid, set_thread_res_uid};

use crate::jail_specs::WORKSPACE;

const MAX_DEPTH: usize = 32;
/// How many refusals are spelled out.
const MAX_NOTES: usize = 20;

type Files = BTreeMap<String, Vec<u8>>;

pub struct Workspace {
    given: BTreeMap<String, Bytes>,
    /// `None` for all that is new or has changed.
    wanted: Option<Vec<String>>,
    /// What is mounted there, as a Python under `/workspace` on the host is.
    mounted: HashSet<String>,
}

impl Workspace {
    /// Writes the `given` files. No jailed code may have run yet.
    pub fn fill(
        jail: &Jail,
        given: BTreeMap<String, Bytes>,
        wanted: Option<Vec<String>>,
    ) -> Result<Self> {
        let (root, step) = (root(jail), "put the evaluator's files into the candidate's jail");
        let entries = Dir::read_from(root).step(step)?.map_while(|entry| entry.ok());
        let mounted = entries.map(|it| it.file_name().to_string_lossy().into_owned()).collect();
        if !given.is_empty() {
            let write_all = || given.iter().try_for_each(|(path, bytes)| write(root, path, bytes));
            as_owner(root, write_all).step(step)?;
        }
        Ok(Self { given, wanted, mounted })
    }

    /// Reads at most `room` bytes of an ended jail's files. Also says why any other was left out.
    pub fn collect(&mut self, jail: &Jail, mut room: usize) -> Result<(Files, Vec<String>)> {
        let (root, given) = (root(jail), std::mem::take(&mut self.given));
        let (mut files, mut refused) = (BTreeMap::new(), Vec::new());
        let mut read_all = || -> Result<(), Problem> {
            let directory = SafeDir::open_at(root, Path::new("."), Path::new("."))?;
            let paths = match &self.wanted {
                Some(wanted) => wanted.iter().filter(|it| !directory.lacks(it)).cloned().collect(),
                None => self.list(&directory, &given, &mut refused)?,
            };
            for path in paths {
                let earlier = given.get(&path).filter(|_| self.wanted.is_none());
                let limit = room.max(earlier.map_or(0, Bytes::len)) as u64;
                let too = |what| directory.problem(&path, format!("is past the limit on {what}"));
                match directory.file(&path).and_then(|file| match file.size > limit {
                    true => Err(too("bytes that come back")),
                    false => file.read(limit),
                }) {
                    Err(problem) => refused.push(problem),
                    Ok(bytes) if earlier.is_some_and(|it| *it == bytes) => {}
                    Ok(bytes) if bytes.len() > room => refused.push(too("bytes that come back")),
                    Ok(_) if files.len() == MAX_FILES => refused.push(too("the number of files")),
                    Ok(_) if path.len() > MAX_PATH_BYTES => refused.push(too("a path's length")),
                    Ok(bytes) => {
                        room -= bytes.len();
                        files.insert(path, bytes);
                    }
                }
            }
            Ok(())
        };
        // Root would otherwise get files that an ordinary user does not.
        let failed = as_owner(root, || Ok(read_all())).step("read a process's files")?.err();
        refused.extend(failed);
        let note = |problem: &Problem| shorten(&problem.to_string(), 300).into_owned();
        let mut notes: Vec<_> = refused.iter().take(MAX_NOTES).map(note).collect();
        if let more @ 1.. = refused.len() - notes.len() {
            notes.push(format!("and {more} more"));
        }
        Ok((files, notes))
    }

    fn list(
        &self,
        directory: &SafeDir,
        given: &BTreeMap<String, Bytes>,
        refused: &mut Vec<Problem>,
    ) -> Result<Vec<String>, Problem> {
        let levels = given.keys().map(|path| path.split('/').count());
        let limits = ListingLimits {
            bytes: u64::MAX,
            // Directories count too.
            entries: 4 * MAX_FILES + levels.clone().sum::<usize>(),
            depth: levels.fold(MAX_DEPTH, usize::max),
        };
        let listing = directory.list_except("", &limits, |path| self.mounted.contains(path))?;
        refused.extend(listing.refused);
        Ok(listing.items.into_iter().filter(|it| !it.is_directory).map(|it| it.path).collect())
    }
}

fn root(jail: &Jail) -> BorrowedFd<'_> {
    jail.scratch(Path::new(WORKSPACE)).expect("every jail has the directory")
}

/// Root can make no file in a jail's tmpfs, where its uid has no name. Linux keeps a uid for each
/// thread, so one thread can take the jail's.
fn as_owner<T: Send>(
    directory: BorrowedFd<'_>,
    work: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let owner = fstat(directory)?;
    let (uid, gid) = (Uid::from_raw(owner.st_uid), Gid::from_raw(owner.st_gid));
    if uid == geteuid() {
        return work();
    }
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || {
            // Only the effective ids, so that the jail's user cannot signal this thread.
            set_thread_res_gid(None, gid, None)?;
            set_thread_res_uid(None, uid, None)?;
            work()
        });
        thread?.join().expect("handling files does not panic")
    })
}

fn write(root: BorrowedFd<'_>, path: &str, bytes: &[u8]) -> io::Result<()> {
    for (end, _) in path.match_indices('/') {
        match mkdirat(root, &path[..end], Mode::from_raw_mode(0o755)) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
    }
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    File::from(openat(root, path, flags, Mode::from_raw_mode(0o644))?).write_all(bytes)
}
