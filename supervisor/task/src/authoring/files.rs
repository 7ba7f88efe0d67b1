//! The files that a contract has to declare.

use std::collections::HashSet;
use std::path::Path;

use parlatory_common::Problem;
use parlatory_common::files::own_output;
use parlatory_contract::{CAPTURE_FILE, CONTRACT_FILE, STATEMENT_FILE, is_path};
use parlatory_record::Plane;
use parlatory_runner::view::{Stray, is_program_or_run};
use parlatory_store::Store;
use walkdir::{DirEntry, WalkDir};

use super::{DraftTask, edit};
use crate::format::requirements::REQUIREMENTS_FILE;
use crate::format::{RESOURCE_LIMITS, RESOURCE_MANIFEST, UNDECLARABLE, classify_undeclared};

/// These are for people, and no evaluator has a use for them.
const NOTICES: [&str; 3] = ["README", "LICENSE", "LICENCE"];

impl DraftTask {
    /// The files under both resource roots, where those exist.
    pub(super) fn resources(&self, problems: &mut Vec<Problem>) -> Vec<String> {
        let mut files = Vec::new();
        let roots = Plane::BOTH.map(Plane::resources);
        for root in roots.into_iter().filter(|root| !self.tree.lacks(root)) {
            match self.tree.list(root, &RESOURCE_LIMITS) {
                Ok(listing) => {
                    problems.extend(listing.refused);
                    let items = listing.items.into_iter().filter(|item| !item.is_directory);
                    files.extend(items.map(|item| item.path));
                }
                Err(problem) => problems.push(problem),
            }
        }
        files.retain(|path| !Path::new(path).ends_with(RESOURCE_MANIFEST));
        self.declarable(files, problems)
    }

    /// What an evaluator sees beyond its resources and the files that every task has.
    pub(super) fn support(&self, problems: &mut Vec<Problem>) -> Vec<String> {
        let mut files = self.other_files(problems);
        let output = own_output();
        let declared = self.declared();
        files.retain(|path| {
            declared.contains(path)
                || self.stray(path).is_none() && !output.contains(&self.dir.join(path))
        });
        self.declarable(files, problems)
    }

    /// The undeclared files that are taken for candidates, which no evaluator sees.
    pub fn undeclared_candidates(&self) -> Vec<String> {
        let mut files = self.other_files(&mut Vec::new());
        let declared = self.declared();
        files.retain(|path| !declared.contains(path) && self.stray(path) == Some(Stray::Candidate));
        files
    }

    pub(super) fn declared(&self) -> HashSet<String> {
        let artifacts = self.provenance("artifacts").into_iter().flatten();
        artifacts.filter_map(|it| edit::text(it, "path")).collect()
    }

    fn stray(&self, path: &str) -> Option<Stray> {
        classify_undeclared(&self.dir, Path::new(path), &self.candidates)
    }

    fn other_files(&self, problems: &mut Vec<Problem>) -> Vec<String> {
        let relative = |path: &Path| {
            let path = path.strip_prefix(&self.dir).unwrap_or(path);
            path.to_string_lossy().into_owned()
        };
        let walk = WalkDir::new(&self.dir).min_depth(1).sort_by_file_name();
        let mut files = Vec::new();
        for entry in walk.into_iter().filter_entry(|it| is_support(it, &relative(it.path()))) {
            match entry {
                Ok(entry) if entry.file_type().is_dir() => {}
                Ok(entry) => files.push(relative(entry.path())),
                Err(error) => {
                    let path = error.path().map(relative).unwrap_or_default();
                    let message = "may not be read; check its owner and mode";
                    problems.push(self.tree.problem(&path, message));
                }
            }
        }
        files
    }

    fn declarable(&self, files: Vec<String>, problems: &mut Vec<Problem>) -> Vec<String> {
        let (good, bad): (_, Vec<_>) = files.into_iter().partition(|path| is_path(path));
        problems.extend(bad.iter().map(|path| self.tree.problem(path, UNDECLARABLE)));
        good
    }
}

fn is_support(entry: &DirEntry, path: &str) -> bool {
    let name = entry.file_name().to_string_lossy();
    let of_a_plane = |plane: &Plane| [plane.evaluator(), plane.resources()].contains(&path);
    let is_fixed = [CONTRACT_FILE, STATEMENT_FILE, CAPTURE_FILE, REQUIREMENTS_FILE].contains(&path)
        || Plane::BOTH.iter().any(of_a_plane);
    let is_notice = NOTICES.iter().any(|notice| path.starts_with(notice));
    let at = entry.path();
    let is_separate = entry.file_type().is_dir()
        && (is_program_or_run(at) || Store::is_at(at) || at.join("pyvenv.cfg").exists());
    !(name.starts_with('.') || name == "__pycache__" || is_fixed || is_notice || is_separate)
}
