//! Brings a contract's hashes, artifacts and dependencies in line with the disk.

use std::collections::HashSet;
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;
use std::{fs, io};

use parlatory_common::files::{AtomicFile, PRIVATE};
use parlatory_common::{Invalid, Problem};
use parlatory_contract::{CONTRACT_FILE, Contract, MAX_CONTRACT_BYTES, STATEMENT_FILE, is_path};
use parlatory_record::Plane;
use serde::Serialize;
use sha2::{Digest, Sha256};

use super::edit::Members;
use super::{DraftTask, edit};
use crate::format::requirements;
use crate::format::requirements::{Pin, REQUIREMENTS_FILE};

const SOURCE: &str = "Supplied with this task";

/// One way in which the contract was out of date.
#[derive(Debug, Serialize)]
pub struct ContractChange {
    pub action: ChangeAction,
    pub part: ContractPart,
    /// A file's path, or a package's name.
    pub name: String,
    /// A hash or a version. For a file that has moved, its path.
    pub old: Option<String>,
    pub new: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeAction {
    Add,
    Remove,
    Update,
    Move,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ContractPart {
    Statement,
    Artifact,
    Dependency,
}

impl DraftTask {
    /// Rewrites the contract if it is out of date, unless `dry`. An error leaves it unchanged.
    pub fn sync(&self, dry: bool) -> Result<Vec<ContractChange>, Invalid> {
        let mut update = ContractUpdate::of(self);
        let text = update.contract().ok_or_else(|| {
            let file = self.tree.name_of(CONTRACT_FILE);
            let (_, problems) = Contract::salvage(&file, self.contract.as_bytes());
            let last = Problem::new(file, "cannot be synced as it is; fix the above first");
            Invalid { problems: [problems, vec![last]].concat() }
        })?;
        Invalid::unless_empty(update.problems)?;
        if !dry && !update.changes.is_empty() {
            self.save(&text).map_err(|error| {
                self.tree.problem(CONTRACT_FILE, format!("cannot be written: {error}"))
            })?;
        }
        Ok(update.changes)
    }

    fn save(&self, text: &str) -> io::Result<()> {
        let path = self.dir.join(CONTRACT_FILE);
        let old = fs::metadata(&path)?;
        let file = AtomicFile::new(&path, PRIVATE)?.with(text)?;
        // Only root can give a file away.
        _ = fchown(file.as_file(), Some(old.uid()), Some(old.gid()));
        file.as_file().set_permissions(old.permissions())?;
        file.commit()
    }
}

/// Works out the new text. What a problem leaves in doubt stays as it is, and each step gives
/// `None` if the contract has no place for its part.
pub(super) struct ContractUpdate<'a> {
    draft: &'a DraftTask,
    pub changes: Vec<ContractChange>,
    pub problems: Vec<Problem>,
}

impl<'a> ContractUpdate<'a> {
    pub fn of(draft: &'a DraftTask) -> Self {
        Self { draft, changes: Vec::new(), problems: Vec::new() }
    }

    pub fn contract(&mut self) -> Option<String> {
        let draft = self.draft;
        let statement = draft.value(&["canonical_task"]);
        let statement = statement.filter(|json| json.starts_with('{'))?;
        let statement = self.rehash(ContractPart::Statement, statement, STATEMENT_FILE);
        let provenance = draft.value(&["provenance"])?;
        let provenance = edit::with(provenance, "artifacts", &self.artifacts()?);
        let provenance = edit::with(&provenance, "dependencies", &self.dependencies()?);
        let contract = edit::with(&draft.contract, "canonical_task", &statement);
        let contract = edit::with(&contract, "provenance", &provenance);
        if contract.len() as u64 > MAX_CONTRACT_BYTES {
            let message = "would pass 2 MiB with every file declared; join small files into one";
            self.problems.push(draft.tree.problem(CONTRACT_FILE, message));
            return Some(draft.contract.clone());
        }
        Some(contract)
    }

    fn artifacts(&mut self) -> Option<String> {
        let (draft, part) = (self.draft, ContractPart::Artifact);
        let items = draft.provenance("artifacts")?;
        let path_of = |item: &str| edit::text(item, "path").filter(|path| is_path(path));
        let declared: HashSet<_> = items.iter().filter_map(|item| path_of(item)).collect();
        let mut found = draft.support(&mut self.problems);
        found.extend(draft.resources(&mut self.problems));
        let mut undeclared: Vec<_> = found
            .into_iter()
            .filter(|path| !declared.contains(path))
            .filter_map(|path| Some((self.hash(&path)?, path)))
            .collect();

        let mut kept = Vec::new();
        for item in items {
            kept.push(match path_of(item) {
                Some(path) if !draft.tree.lacks(&path) => Some(self.rehash(part, item, &path)),
                Some(path) if !self.is_withheld(&path) => {
                    self.move_or_remove(item, path, &mut undeclared)
                }
                _ => Some(item.to_owned()),
            });
        }
        let mut added: Vec<Members> = Vec::new();
        for (hash, path) in undeclared {
            self.record(ChangeAction::Add, part, &path, None, Some(&hash));
            added.push(vec![
                ("role", role(&path).into()),
                ("path", path),
                ("sha256", hash),
                ("source", SOURCE.into()),
            ]);
        }
        let array = draft.value(&["provenance", "artifacts"])?;
        Some(edit::with_items(&draft.contract, array, &kept, &added))
    }

    /// A task may be shipped without its final data, whose hashes must then stay.
    fn is_withheld(&self, path: &str) -> bool {
        let (root, evaluator) = (Plane::Final.resources(), Plane::Final.evaluator());
        [root, evaluator]
            .into_iter()
            .any(|part| Path::new(path).starts_with(part) && self.draft.tree.lacks(part))
    }

    /// An artifact whose file is gone keeps its role and source if that was only renamed.
    fn move_or_remove(
        &mut self,
        item: &str,
        path: String,
        undeclared: &mut Vec<(String, String)>,
    ) -> Option<String> {
        let old = edit::text(item, "sha256");
        let is_it = |(hash, new): &(String, String)| {
            role(new) == role(&path) && old.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(hash))
        };
        let Some(index) = undeclared.iter().position(is_it) else {
            self.record(ChangeAction::Remove, ContractPart::Artifact, &path, old.as_deref(), None);
            return None;
        };
        let (_, new) = undeclared.remove(index);
        self.record(ChangeAction::Move, ContractPart::Artifact, &path, Some(&path), Some(&new));
        Some(edit::with_text(item, "path", &new))
    }

    fn rehash(&mut self, part: ContractPart, object: &str, path: &str) -> String {
        let old = edit::text(object, "sha256");
        match self.hash(path) {
            Some(new) if !old.as_ref().is_some_and(|it| it.eq_ignore_ascii_case(&new)) => {
                self.record(ChangeAction::Update, part, path, old.as_deref(), Some(&new));
                edit::with_text(object, "sha256", &new)
            }
            _ => object.to_owned(),
        }
    }

    fn hash(&mut self, path: &str) -> Option<String> {
        let mut hasher = Sha256::new();
        let read = self.draft.tree.file(path).and_then(|source| {
            source.stream(|chunk| {
                hasher.update(chunk);
                Ok(())
            })
        });
        read.map_err(|problem| self.problems.push(problem)).ok()?;
        Some(hex::encode(hasher.finalize()))
    }

    pub fn dependencies(&mut self) -> Option<String> {
        let (draft, part) = (self.draft, ContractPart::Dependency);
        let array = draft.value(&["provenance", "dependencies"])?;
        let items = draft.provenance("dependencies")?;
        if draft.tree.lacks(REQUIREMENTS_FILE) {
            return Some(array.to_owned());
        }
        let mut pins = match requirements::read(&draft.tree) {
            Ok(pins) => pins,
            Err(invalid) => {
                self.problems.extend(invalid.problems);
                return Some(array.to_owned());
            }
        };
        let mut kept = Vec::new();
        for item in items {
            kept.push(match edit::text(item, "name") {
                Some(name) => self.repin(item, &name, &mut pins),
                None => Some(item.to_owned()),
            });
        }
        let mut added: Vec<Members> = Vec::new();
        for Pin { name, version, .. } in pins {
            self.record(ChangeAction::Add, part, &name, None, Some(&version));
            added.push(vec![("name", name), ("version", version)]);
        }
        Some(edit::with_items(&draft.contract, array, &kept, &added))
    }

    /// Takes the dependency's pin out of `pins`.
    fn repin(&mut self, item: &str, name: &str, pins: &mut Vec<Pin>) -> Option<String> {
        let (part, old) = (ContractPart::Dependency, edit::text(item, "version"));
        let Some(index) = pins.iter().position(|pin| pin.is_named(name)) else {
            self.record(ChangeAction::Remove, part, name, old.as_deref(), None);
            return None;
        };
        let new = pins.remove(index).version;
        if old.as_ref() == Some(&new) {
            return Some(item.to_owned());
        }
        self.record(ChangeAction::Update, part, name, old.as_deref(), Some(&new));
        Some(edit::with_text(item, "version", &new))
    }

    fn record(
        &mut self,
        action: ChangeAction,
        part: ContractPart,
        name: &str,
        old: Option<&str>,
        new: Option<&str>,
    ) {
        self.changes.push(ContractChange {
            action,
            part,
            name: name.to_owned(),
            old: old.map(str::to_owned),
            new: new.map(str::to_owned),
        });
    }
}

/// The role that a new artifact gets.
fn role(path: &str) -> &'static str {
    let is_under = |plane: Plane| Path::new(path).starts_with(plane.resources());
    if is_under(Plane::Search) {
        "search_data"
    } else if is_under(Plane::Final) {
        "final_data"
    } else {
        "evaluator_helper"
    }
}
