//! `init` and `sync`, and the rules for a draft: a task that need not be valid yet.

mod edit;
mod files;
mod rules;
mod scaffold;
mod sync;

use std::path::{Path, PathBuf};

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Problem, utf8};
use parlatory_contract::CONTRACT_FILE;
use parlatory_store::Candidates;
pub use scaffold::{EXAMPLES, InitReport, init, init_simple};
pub use sync::{ChangeAction, ContractChange, ContractPart};

use crate::format::read_contract;

/// A task's directory, with the text of its contract.
pub struct DraftTask {
    dir: PathBuf,
    tree: SafeDir,
    contract: String,
    candidates: Candidates,
}

impl DraftTask {
    /// The `candidates` are never taken for its own files.
    pub fn open(path: &Path, candidates: Candidates) -> Result<Self, Problem> {
        let (dir, tree, bytes) = read_contract(path)?;
        let contract = utf8(tree.name_of(CONTRACT_FILE), &bytes)?.to_owned();
        Ok(Self { dir, tree, contract, candidates })
    }

    /// The contract's value under these keys, as it is written.
    fn value(&self, keys: &[&str]) -> Option<&str> {
        keys.iter().try_fold(self.contract.as_str(), |json, key| edit::member(json, key))
    }

    /// The items of `provenance.KEY`, as they are written.
    fn provenance(&self, key: &str) -> Option<Vec<&str>> {
        edit::items(self.value(&["provenance", key])?)
    }
}
