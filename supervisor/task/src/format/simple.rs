//! Loads a simple task: a directory with `evaluate.py` and no contract.

use std::collections::BTreeMap;
use std::path::Path;

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Invalid, unreadable};
use parlatory_contract::{BASELINE, CONTRACT_FILE, Contract, STATEMENT_FILE};
use parlatory_record::{Plane, TreeDigest};
use parlatory_runtime::tokens::{Token, tokens};
use parlatory_store::program::is_source_file;
use parlatory_store::{Candidates, HashCache};
use sha2::{Digest, Sha256};
use walkdir::WalkDir;

use super::load::{DiskPass, Task};
use super::settings::{self, SETTINGS_FILE};

const EVALUATOR: &str = "evaluate.py";

impl Task {
    /// Whether the directory at `path` is meant as a simple task. A second evaluator shows that it
    /// has only lost its contract.
    pub fn is_simple_at(path: &Path) -> bool {
        let holds = |name| path.join(name).symlink_metadata().is_ok();
        holds(EVALUATOR) && !holds(CONTRACT_FILE) && !holds(Plane::Final.evaluator())
    }

    pub(super) fn load_simple(
        path: &Path,
        plane: Plane,
        hash_cache: HashCache,
    ) -> Result<Self, Invalid> {
        let dir = path.canonicalize().map_err(|error| unreadable(path, error))?;
        let tree = SafeDir::open(&dir, path)?;
        let (terms, compute) = settings::read(&tree)?;

        let mut disk = DiskPass::new(&tree, &hash_cache, true, Vec::new());
        let documents = [STATEMENT_FILE, SETTINGS_FILE].into_iter().filter(|it| !tree.lacks(it));
        for name in own_sources(&dir).into_iter().chain(documents.map(String::from)) {
            disk.hash(&name, false);
        }
        for root in Plane::BOTH.map(Plane::resources).into_iter().filter(|it| !tree.lacks(it)) {
            disk.hash_resources(root);
        }
        Invalid::unless_empty(disk.problems)?;
        let hashes = disk.hashes.into_iter().filter_map(|(path, hash)| Some((path, hash?)));
        let hashes: BTreeMap<_, _> = hashes.collect();
        let listing = serde_json::to_vec(&hashes).expect("they are plain text");
        let task = Self {
            dir,
            digest: TreeDigest::label(Sha256::digest(listing).into()),
            final_evaluator_sha256: hashes.get(EVALUATOR).map(|hex| format!("sha256:{hex}")),
            contract: Contract::of_simple_task(terms, compute, hashes),
            hash_cache,
        };
        match task.lacks_final_data().filter(|_| plane == Plane::Final) {
            Some(message) => Err(tree.problem(Plane::Final.resources(), message).into()),
            None => Ok(task),
        }
    }

    /// Without a contract, only the files can say what the final plane is.
    pub(crate) fn lacks_final_data(&self) -> Option<&'static str> {
        let contract = &self.contract;
        (contract.simple.is_some() && contract.resources(Plane::Final).next().is_none())
            .then_some("has no held-out data; put some into resources/final")
    }
}

/// The evaluator, and the source files that it imports or names, directly or through one another.
/// Any other may be a program.
fn own_sources(dir: &Path) -> Vec<String> {
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        let is_reserved = entry.depth() == 1 && ["resources", BASELINE].contains(&&*name);
        !name.starts_with('.') && !is_reserved && !entry.path().join("pyvenv.cfg").exists()
    };
    let walk = WalkDir::new(dir).min_depth(1).sort_by_file_name().into_iter();
    let files = walk.filter_entry(is_searched).flatten().filter(|it| it.file_type().is_file());
    let files = files.filter(|it| is_source_file(it.path()));
    let mut others: Vec<String> = files
        .filter_map(|it| Some(it.path().strip_prefix(dir).ok()?.to_str()?.to_owned()))
        .filter(|it| it != EVALUATOR)
        .collect();
    let mut own = vec![EVALUATOR.to_owned()];
    let mut next = 0;
    while let Some(name) = own.get(next) {
        let bytes = Candidates::text_of(&dir.join(name)).unwrap_or_default();
        let text = String::from_utf8_lossy(&bytes);
        let (modules, strings) = (imported(&text), text.split(['"', '\'']).collect::<Vec<_>>());
        own.extend(others.extract_if(.., |path| {
            let top = path.split('/').next().unwrap_or_default();
            let module = path.ends_with(".py").then(|| top.strip_suffix(".py").unwrap_or(top));
            module.is_some_and(|it| modules.contains(&it))
                || strings.iter().any(|it| it.strip_prefix("/task/").unwrap_or(it) == path)
        }));
        next += 1;
    }
    own
}

/// The top-level names of the modules that Python text imports.
fn imported(text: &str) -> Vec<&str> {
    use Token::{Line, Mark, Word};
    let tokens = tokens(text);
    let mut names = Vec::new();
    for statement in tokens.split(|it| matches!(it, Line { .. } | Mark(';' | ':'))) {
        match statement {
            [Word("from"), Word(name), ..] => names.push(*name),
            [Word("import"), rest @ ..] => {
                let modules = rest.split(|it| *it == Mark(','));
                names.extend(modules.filter_map(|it| match it {
                    [Word(name), ..] => Some(*name),
                    _ => None,
                }));
            }
            _ => {}
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn only_what_the_evaluator_imports_or_names_is_its_own() {
        let top = tempfile::tempdir().unwrap();
        let evaluator = "import os, rules as r\n# import best\nprogram = open('tools/check.c')\n";
        for (name, text) in [
            (EVALUATOR, evaluator),
            ("rules.py", "def f():\n    from parts.one import x\n"),
            ("parts/one.py", ""),
            ("tools/check.c", ""),
            ("best.py", ""),
            ("program.py", ""),
            ("r.py", ""),
        ] {
            let path = top.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        assert_eq!(
            own_sources(top.path()),
            [EVALUATOR, "rules.py", "tools/check.c", "parts/one.py"]
        );
    }
}
