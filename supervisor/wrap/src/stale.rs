//! Removes what an earlier evaluation left in a results directory, and nothing of the user's.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Component, Path};

use parlatory_common::{Result, Step};
use parlatory_record::digest;
use parlatory_store::ResultFile;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::results::replace;

/// The digest of each of the evaluator's files that was copied there, by its path.
pub(super) const LIST: &str = ".parlatory-files.json";
const ARTIFACTS: &str = "artifacts.json";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Artifact {
    Value(IgnoredAny),
    Base64(IgnoredAny),
}

fn are_artifacts(bytes: &[u8]) -> bool {
    serde_json::from_slice::<BTreeMap<String, Artifact>>(bytes).is_ok_and(|it| !it.is_empty())
}

/// They are known by their form, so the usual evaluation needs no list.
pub(super) fn remove_artifacts(directory: &Path) -> Result<()> {
    remove_if(&directory.join(ARTIFACTS), are_artifacts)
}

/// A file that has changed since is the user's.
pub(super) fn remove_listed(directory: &Path) -> Result<()> {
    let Ok(list) = fs::read(directory.join(LIST)) else { return Ok(()) };
    for (path, written) in
        serde_json::from_slice::<BTreeMap<String, String>>(&list).iter().flatten()
    {
        if Path::new(path).components().all(|it| matches!(it, Component::Normal(_))) {
            remove_if(&directory.join(path), |bytes| digest(bytes) == *written)?;
        }
    }
    remove_if(&directory.join(LIST), |_| true)
}

pub(super) fn list(directory: &Path, files: &[ResultFile]) -> Result<()> {
    let listed = files.iter().filter(|it| it.path != ARTIFACTS || !are_artifacts(&it.bytes));
    let listed: BTreeMap<_, _> = listed.map(|it| (&it.path, digest(&it.bytes))).collect();
    if listed.is_empty() {
        return Ok(());
    }
    replace(&directory.join(LIST), json!(listed).to_string().as_bytes())
}

fn remove_if(path: &Path, is_ours: impl Fn(&[u8]) -> bool) -> Result<()> {
    let is_file = path.symlink_metadata().is_ok_and(|it| it.is_file());
    if !is_file || !fs::read(path).is_ok_and(|bytes| is_ours(&bytes)) {
        return Ok(());
    }
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.step(format_args!("remove {}", path.display())),
    }
}
