//! A wrapped evaluator's folder, and what of it the evaluator sees.

use std::collections::HashSet;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use parlatory_common::{Error, Result, unreadable};
use parlatory_runner::view::{Entry, Stray, View, ViewRules};
use parlatory_store::{Candidates, HashCache};
use walkdir::WalkDir;

/// Every run hashes the folder, so a home directory is refused.
const MAX_ENTRIES: usize = 50_000;
const MAX_BYTES: u64 = 4 << 30;
/// How much of it is copied for each run, so that the evaluator can change it.
const MAX_COPIED: (usize, u64) = (200, 8 << 20);
/// A file of these kinds stays read-only, which is how the jail knows that it is the user's code.
const CODE: [&str; 4] = ["py", "pyc", "so", "zip"];

/// Both paths are canonical.
pub struct EvaluatorFolder {
    pub path: PathBuf,
    pub evaluator: PathBuf,
}

impl EvaluatorFolder {
    pub fn of(given: &Path) -> Result<Self> {
        let evaluator = given.canonicalize().map_err(|error| unreadable(given, error))?;
        let is_python = given.extension().is_some_and(|it| it == "py") && evaluator.is_file();
        match evaluator.parent().filter(|_| is_python) {
            Some(path) => Ok(Self { path: path.to_owned(), evaluator }),
            None => Err(Error::invalid(given, "is not an evaluator; name a .py file")),
        }
    }

    /// All but the canonical `hidden` paths, Python environments, what the two tools write, and
    /// the `candidates` that are not `trusted`.
    pub(super) fn view(
        &self,
        mut hidden: Vec<PathBuf>,
        trusted: &[PathBuf],
        candidates: &Candidates,
        hashes: &HashCache,
    ) -> Result<View> {
        let (mut entries, mut bytes) = (0, 0);
        let walk = WalkDir::new(&self.path).min_depth(1).into_iter();
        let shown = walk.filter_entry(|entry| {
            let path = entry.path();
            if entry.file_type().is_dir() && is_foreign(path) {
                hidden.push(path.to_owned());
            }
            let is_dot_entry = entry.depth() == 1 && entry.file_name().as_bytes().starts_with(b".");
            !is_dot_entry && !hidden.iter().any(|it| it == path)
        });
        for entry in shown.flatten() {
            entries += 1;
            bytes += entry.metadata().map_or(0, |it| it.len());
            if entries > MAX_ENTRIES || bytes > MAX_BYTES {
                let message = format!(
                    "holds more than {MAX_ENTRIES} files or {} GiB; give the evaluator a folder of \
                     its own, and show it large data with --mount",
                    MAX_BYTES >> 30
                );
                return Err(Error::invalid(&self.path, message));
            }
        }
        // A wrapped program has no form to know it by.
        let stray = |path: &Path| {
            let path = self.path.join(path);
            let is_trusted = trusted.iter().any(|it| path.starts_with(it) || it.starts_with(&path));
            let is_known = || {
                candidates.has_path(&path)
                    || Candidates::text_of(&path).is_some_and(|text| candidates.has_text(&text))
            };
            (!is_trusted && is_known()).then_some(Stray::Candidate)
        };
        let rules = ViewRules {
            // It has none, and no relative path starts with the root.
            resources: Path::new("/"),
            documents: &[],
            hidden: hidden.iter().filter_map(|it| it.strip_prefix(&self.path).ok()).collect(),
            declared: HashSet::new(),
            stray: &stray,
        };
        View::of(&self.path, hashes, &rules)
            .map_err(|error| Error::invalid(&self.path, format!("cannot be read: {error}")))
    }
}

/// Takes the smallest data files and directories at the top of `folder` out of its `view`.
pub(super) fn take_copies(view: &mut View, folder: &Path, start: &Path) -> Vec<PathBuf> {
    let size = |path: &PathBuf| {
        let mut walk = WalkDir::new(folder.join(path)).into_iter();
        walk.try_fold((0, 0), |(files, bytes), entry| {
            let entry = entry.ok()?;
            let is_code = entry.path().extension().is_some_and(|it| CODE.iter().any(|c| it == *c));
            (!is_code).then_some((files + 1, bytes + entry.metadata().ok()?.len()))
        })
    };
    let at_top = view.entries.iter().filter_map(|entry| match entry {
        Entry::Tree(path) | Entry::Empty(path) => Some(path),
        _ => None,
    });
    let at_top = at_top.filter(|it| it.iter().count() == 1 && !start.starts_with(folder.join(it)));
    let mut sized: Vec<_> = at_top.filter_map(|it| Some((size(it)?, it.clone()))).collect();
    sized.sort();
    let (mut files, mut bytes) = MAX_COPIED;
    let mut copies = Vec::new();
    for (needed, path) in sized {
        if needed.0 <= files && needed.1 <= bytes {
            (files, bytes) = (files - needed.0, bytes - needed.1);
            copies.push(path);
        }
    }
    let is_copy = |it: &Entry| matches!(it, Entry::Tree(p) | Entry::Empty(p) if copies.contains(p));
    view.entries.retain(|it| !is_copy(it));
    copies
}

/// A search's output grows while we read it, and holds other candidates.
fn is_foreign(directory: &Path) -> bool {
    let marks = ["pyvenv.cfg", "conda-meta", "programs.sqlite"];
    let mut logs = fs::read_dir(directory.join("logs")).into_iter().flatten().flatten();
    marks.iter().any(|mark| directory.join(mark).exists())
        || logs.any(|log| log.file_name().as_bytes().starts_with(b"openevolve_"))
}
