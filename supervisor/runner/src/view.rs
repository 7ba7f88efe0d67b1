//! What an evaluator may see of its directory.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parlatory_common::{Error, Result};
use parlatory_jail::{Access, Tree};
use parlatory_record::label;
use parlatory_runtime::Interpreter;
use parlatory_store::{Candidates, EvaluatorFiles, HashCache, Program};

/// The walk recurses, so it needs a bound.
const MAX_DEPTH: usize = 256;

/// An allow-list of a directory's files.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct View {
    /// How to build the view, parents first.
    pub entries: Vec<Entry>,
    /// As `digest`, but without the resources and the documents.
    pub code_digest: String,
    /// Covers the path and content of every visible file and link. Directories do not count.
    pub digest: String,
    /// The visible files that are not resources.
    pub code: EvaluatorFiles,
    /// The files that are left out because they are, or have been, candidates.
    pub candidates: Vec<PathBuf>,
}

/// One step in building a view. Paths are relative to the directory.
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

/// Why an evaluator is not shown a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stray {
    /// Importing it would run a candidate's code in the evaluator's jail.
    Candidate,
    Log,
}

/// What a view shows and hides. Paths are relative to the directory.
pub struct ViewRules<'a> {
    /// The root of the data, which are shown whole, and hashed but not kept.
    pub resources: &'a Path,
    /// Files that `code_digest` leaves out.
    pub documents: &'a [&'a str],
    pub hidden: HashSet<&'a Path>,
    /// The evaluator's own files and the resource root, with the directories that lead to them.
    pub declared: HashSet<&'a Path>,
    /// Judges each entry that is neither of those.
    pub stray: &'a dyn Fn(&Path) -> Option<Stray>,
}

impl View {
    pub fn of(dir: &Path, hash_cache: &HashCache, rules: &ViewRules<'_>) -> io::Result<Self> {
        let mut walk = Walk {
            dir,
            hash_cache,
            rules,
            above_hidden: rules.hidden.iter().flat_map(|path| path.ancestors()).collect(),
            candidates: Vec::new(),
            code_digest: blake3::Hasher::new(),
            entries: Vec::new(),
            digest: blake3::Hasher::new(),
            code: EvaluatorFiles::default(),
        };
        walk.children(Path::new(""), false)?;
        Ok(Self {
            code_digest: label(walk.code_digest.finalize()),
            entries: walk.entries,
            digest: label(walk.digest.finalize()),
            code: walk.code,
            candidates: walk.candidates,
        })
    }

    /// Shows it, as a view of `dir`, under `at`.
    pub fn mounts(&self, dir: &Path, at: &Path) -> Tree {
        let mut tree = Tree::default();
        for entry in &self.entries {
            match entry {
                Entry::Tree(path) => tree.bind(dir.join(path), at.join(path), Access::Owner),
                Entry::Empty(path) => tree.file(at.join(path), ""),
                Entry::Directory(path) => tree.directory(at.join(path)),
                Entry::Link { path, target } => tree.link(at.join(path), target),
            }
        }
        tree
    }

    /// Fails if an `import` of a library would find a file of `dir` instead, and `is_suspect` holds
    /// for that file's path and text.
    pub fn check_shadowing(
        &self,
        dir: &Path,
        interpreter: &Interpreter,
        is_suspect: impl Fn(&Path, &str) -> bool,
    ) -> Result<()> {
        for entry in &self.entries {
            let Entry::Tree(path) = entry else { continue };
            let name = path.to_str().and_then(|it| it.strip_suffix(".py"));
            let Some(name) = name.filter(|it| !it.contains('/') && interpreter.is_library(it, dir))
            else {
                continue;
            };
            let path = dir.join(path);
            if Candidates::text_of(&path)
                .is_some_and(|it| is_suspect(&path, &String::from_utf8_lossy(&it)))
            {
                let message = format!(
                    "may be a candidate, and the evaluator would import it in place of the library \
                 `{name}`; rename it, or move it out of the evaluator's directory"
                );
                return Err(Error::invalid(&path, message));
            }
        }
        Ok(())
    }

    /// Refuses a view of `dir` that a jail's spec could not hold.
    pub fn check_paths(&self, dir: &Path) -> Result<()> {
        self.entries.iter().try_for_each(|entry| {
            let (Entry::Tree(path)
            | Entry::Empty(path)
            | Entry::Directory(path)
            | Entry::Link { path, .. }) = entry;
            Error::unless_utf8(&dir.join(path))
        })
    }
}

struct Walk<'a> {
    dir: &'a Path,
    hash_cache: &'a HashCache,
    rules: &'a ViewRules<'a>,
    /// These are never mounted whole, or a hidden path that is made later would show through.
    above_hidden: HashSet<&'a Path>,
    candidates: Vec<PathBuf>,
    code_digest: blake3::Hasher,
    entries: Vec<Entry>,
    digest: blake3::Hasher,
    code: EvaluatorFiles,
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
        if dot_entry || path.ends_with("__pycache__") || self.rules.hidden.contains(&*path) {
            return Ok(false);
        }
        let on_disk = self.dir.join(&path);
        let resource = path.starts_with(self.rules.resources);
        let declared_only =
            !resource && (declared_only || kind.is_dir() && is_program_or_run(&on_disk));
        let is_loose = !resource && !self.rules.declared.contains(&*path);
        if declared_only && is_loose {
            return Ok(false);
        }
        if let Some(stray) = is_loose.then(|| (self.rules.stray)(&path)).flatten() {
            self.candidates.extend((stray == Stray::Candidate).then_some(path));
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
                Some(name) => {
                    let is_document = self.rules.documents.contains(&name);
                    File::open(&on_disk).and_then(|it| self.code.add(name, it, is_document))
                }
                None => self.hash_cache.hash_file(&on_disk),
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
        let is_code = !path.starts_with(self.rules.resources)
            && !self.rules.documents.iter().any(|it| path == Path::new(it));
        let path = path.as_os_str().as_bytes();
        for part in [kind.as_bytes(), b"\0", path, b"\0", content.as_bytes()] {
            self.digest.update(part);
            if is_code {
                self.code_digest.update(part);
            }
        }
    }
}

/// Whether `dir` holds a program, or the files of a run.
pub fn is_program_or_run(dir: &Path) -> bool {
    let holds = |path| dir.join(path).symlink_metadata().is_ok();
    let numbered = dir
        .file_name()
        .and_then(|name| name.as_bytes().strip_prefix(b"program_"))
        .is_some_and(|number| !number.is_empty() && number.iter().all(u8::is_ascii_digit));
    numbered
        || Program::is_at(dir)
        // A run that was killed has no record, and one of the upstream harness has no logs.
        || holds("evaluator.log") && (holds("run.json") || holds("candidate.log"))
        || holds("invocation.json") && holds("results")
}

fn naming(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
