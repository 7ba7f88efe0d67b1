//! What of a task one plane's evaluator may see.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::contract::{CONTRACT_FILE, STATEMENT_FILE};
use super::load::Task;
use super::plane::Plane;
use super::program::Program;
use super::stray::{self, Stray};
use crate::Error;
use crate::store::{Candidates, Code, Memo, Note};

/// The walk recurses, so it needs a bound.
const MAX_DEPTH: usize = 256;

/// An allow-list of a task's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// How to build the view, parents first.
    pub entries: Vec<Entry>,
    /// As `digest`, but without the resources, the contract and `task.md`.
    pub code_digest: String,
    /// Covers the path and content of every visible file and link. Directories do not count.
    pub digest: String,
    /// The visible files that are not resources.
    pub code: Code,
    /// The files that are left out because they are, or have been, candidates.
    pub candidates: Vec<PathBuf>,
}

/// One step in building a view. Paths are relative to the task.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Entry {
    /// A file, or a directory with nothing hidden beneath it, to be mounted whole.
    Tree(PathBuf),
    /// A file that was empty, and is shown so whatever is written to it later, as by `tee`.
    Empty(PathBuf),
    /// An empty directory to make.
    Directory(PathBuf),
    /// A symbolic link to make. It resolves inside the jail, so it reveals nothing more.
    Link {
        /// Where the link is.
        path: PathBuf,
        /// What it holds.
        target: PathBuf,
    },
}

impl View {
    /// Refuses a view of `dir` that a jail's plan could not hold.
    pub(crate) fn check_paths(&self, dir: &Path) -> Result<(), Error> {
        self.entries.iter().try_for_each(|entry| {
            let (Entry::Tree(path)
            | Entry::Empty(path)
            | Entry::Directory(path)
            | Entry::Link { path, .. }) = entry;
            Error::unless_utf8(&dir.join(path))
        })
    }
}

/// What the evaluator of `plane` may see of `task`.
///
/// `hidden` holds further canonical paths to leave out. They need not exist yet.
pub fn view(
    task: &Task,
    plane: Plane,
    hidden: &[PathBuf],
    candidates: &Candidates,
) -> io::Result<View> {
    let given = (hidden.iter()).filter_map(|path| path.strip_prefix(&task.dir).ok());
    let hidden: HashSet<_> = task.contract.hidden_from(plane).chain(given).collect();

    let resources = Path::new(plane.resources());
    let declared = task.contract.own_files().chain([resources]);
    let declared = declared.flat_map(Path::ancestors).collect();
    let stray = |path: &Path| stray::in_task(&task.dir, path, candidates);
    walk(&task.dir, &task.memo, resources, hidden, declared, &stray)
}

/// The same for a directory that is no task, and so has no resources. The canonical paths `trusted`
/// are shown even if they have been candidates.
pub(crate) fn view_of_directory(
    dir: &Path,
    hidden: &[PathBuf],
    trusted: &[PathBuf],
    candidates: &Candidates,
) -> io::Result<View> {
    let stray = |path: &Path| {
        let path = dir.join(path);
        let is_trusted = trusted
            .iter()
            .any(|it| path.starts_with(it) || it.starts_with(&path));
        stray::in_folder(&path, candidates).filter(|_| !is_trusted)
    };
    let hidden = (hidden.iter()).filter_map(|path| path.strip_prefix(dir).ok());
    // No relative path starts with the root.
    walk(
        dir,
        &Memo::default(),
        Path::new("/"),
        hidden.collect(),
        HashSet::new(),
        &stray,
    )
}

fn walk<'a>(
    dir: &'a Path,
    memo: &'a Memo,
    resources: &'a Path,
    hidden: HashSet<&'a Path>,
    declared: HashSet<&'a Path>,
    stray: &'a dyn Fn(&Path) -> Option<Stray>,
) -> io::Result<View> {
    let mut walk = Walk {
        dir,
        memo,
        resources,
        above_hidden: hidden.iter().flat_map(|path| path.ancestors()).collect(),
        hidden,
        declared,
        stray,
        candidates: Vec::new(),
        code_digest: blake3::Hasher::new(),
        entries: Vec::new(),
        digest: blake3::Hasher::new(),
        code: Code::default(),
    };
    walk.children(Path::new(""), false)?;
    Ok(View {
        code_digest: crate::label(walk.code_digest.finalize()),
        entries: walk.entries,
        digest: format!("blake3:{}", walk.digest.finalize().to_hex()),
        code: walk.code,
        candidates: walk.candidates,
    })
}

struct Walk<'a> {
    dir: &'a Path,
    memo: &'a Memo,
    resources: &'a Path,
    hidden: HashSet<&'a Path>,
    /// These are never mounted whole, or a hidden path that is made later would show through.
    above_hidden: HashSet<&'a Path>,
    /// The task's own files and the resource root, with the directories that lead to them.
    declared: HashSet<&'a Path>,
    stray: &'a dyn Fn(&Path) -> Option<Stray>,
    candidates: Vec<PathBuf>,
    code_digest: blake3::Hasher,
    entries: Vec<Entry>,
    digest: blake3::Hasher,
    code: Code,
}

impl Walk<'_> {
    /// Adds what is visible in `parent`, and returns whether that was everything.
    fn children(&mut self, parent: &Path, declared_only: bool) -> io::Result<bool> {
        let on_disk = self.dir.join(parent);
        if parent.iter().count() > MAX_DEPTH {
            let error = io::Error::other(format!("is more than {MAX_DEPTH} directories deep"));
            return Err(naming(&on_disk)(error));
        }
        let mut children = fs::read_dir(&on_disk)
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(naming(&on_disk))?;
        children.sort_by_key(fs::DirEntry::file_name);

        let mut whole = true;
        for child in children {
            let kind = child.file_type().map_err(naming(&child.path()))?;
            whole &= self.add(parent.join(child.file_name()), kind, declared_only)?;
        }
        Ok(whole)
    }

    /// Adds what is visible of `path`, and returns whether that was all of it.
    fn add(&mut self, path: PathBuf, kind: fs::FileType, declared_only: bool) -> io::Result<bool> {
        let dot_entry = path.as_os_str().as_bytes().starts_with(b".");
        if dot_entry || path.ends_with("__pycache__") || self.hidden.contains(&*path) {
            return Ok(false);
        }
        let on_disk = self.dir.join(&path);
        let resource = path.starts_with(self.resources);
        let declared_only =
            !resource && (declared_only || kind.is_dir() && is_program_or_run(&on_disk));
        let is_loose = !resource && !self.declared.contains(&*path);
        if declared_only && is_loose {
            return Ok(false);
        }
        if let Some(stray) = is_loose.then(|| (self.stray)(&path)).flatten() {
            (self.candidates).extend((stray == Stray::Candidate).then_some(path));
            return Ok(false);
        }

        if kind.is_dir() {
            let start = self.entries.len();
            self.entries.push(Entry::Directory(path.clone()));
            if !self.children(&path, declared_only)? || self.above_hidden.contains(&*path) {
                return Ok(false);
            }
            self.entries.truncate(start);
            self.entries.push(Entry::Tree(path));
        } else if kind.is_file() {
            let content = match path.to_str().filter(|_| !resource) {
                Some(name) => File::open(&on_disk).and_then(|file| self.code.add(name, file)),
                None => hash_file(&on_disk, self.memo),
            };
            let content = content.map_err(naming(&on_disk))?;
            self.record("file", &path, content);
            let is_empty = is_loose && path.iter().count() == 1 && content == blake3::hash(b"");
            let entry = if is_empty { Entry::Empty } else { Entry::Tree };
            self.entries.push(entry(path));
        } else if kind.is_symlink() {
            let target = fs::read_link(&on_disk).map_err(naming(&on_disk))?;
            self.record("link", &path, blake3::hash(target.as_os_str().as_bytes()));
            self.entries.push(Entry::Link { path, target });
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn record(&mut self, kind: &str, path: &Path, content: blake3::Hash) {
        let is_code = !path.starts_with(self.resources)
            && ![CONTRACT_FILE, STATEMENT_FILE]
                .map(Path::new)
                .contains(&path);
        let path = path.as_os_str().as_bytes();
        for part in [kind.as_bytes(), b"\0", path, b"\0", content.as_bytes()] {
            self.digest.update(part);
            if is_code {
                self.code_digest.update(part);
            }
        }
    }
}

pub(super) fn is_program_or_run(dir: &Path) -> bool {
    let holds = |path| dir.join(path).symlink_metadata().is_ok();
    let numbered = (dir.file_name())
        .and_then(|name| name.as_bytes().strip_prefix(b"program_"))
        .is_some_and(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit));
    numbered
        || Program::is_at(dir)
        // A run that was killed has no record, and one of the upstream harness has no logs.
        || holds("evaluator.log") && (holds("run.json") || holds("candidate.log"))
        || holds("invocation.json") && holds("results")
}

pub(crate) fn hash_file(path: &Path, memo: &Memo) -> io::Result<blake3::Hash> {
    let file = File::open(path)?;
    let note = memo.of_file("blake3", &file);
    if let Some(hash) = note.as_ref().and_then(Note::recall) {
        return Ok(hash.into());
    }
    let hash = blake3::Hasher::new().update_reader(file)?.finalize();
    note.inspect(|note| note.keep(hash.as_bytes()));
    Ok(hash)
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
