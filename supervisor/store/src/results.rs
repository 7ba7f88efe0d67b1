//! A run's result files: how they are taken out of a jail that has ended, and their digest.

use std::collections::BTreeMap;
use std::os::fd::BorrowedFd;
use std::path::Path;

use parlatory_common::Problem;
use parlatory_common::safe_dir::{ListingLimits, SafeDir};
use parlatory_record::TreeDigest;
use serde_json::{Map, Value};

/// The final plane's account of its episodes.
pub const EVIDENCE: &str = "evaluation_evidence.json";
/// The only directory that results may hold.
pub const ANALYSIS: &str = "analysis";
pub const LIMITS: ListingLimits = ListingLimits { bytes: 64 << 20, entries: 20_000, depth: 8 };

/// A regular file from `/results`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ResultFile {
    /// Relative to `/results`, with `/` between plain names.
    pub path: String,
    /// Its content.
    pub bytes: Vec<u8>,
}

/// What a valid set of result files says.
#[derive(Clone, Debug, PartialEq)]
pub struct Results {
    /// Finite numbers, the main one first.
    pub metrics: Map<String, Value>,
    /// The evaluator's judgement of the candidate. `false` is a result like any other.
    pub correct: bool,
    /// The evaluator's judgement of the task, in a qualification run only.
    pub feasible: Option<bool>,
}

/// Reads every file under `dir`, in the order of their paths. No link is followed.
///
/// The error is a sentence for the run's reason.
pub fn collect(dir: BorrowedFd) -> Result<Vec<ResultFile>, String> {
    read(dir).map_err(|problem| problem.to_string())
}

fn read(dir: BorrowedFd) -> Result<Vec<ResultFile>, Problem> {
    let tree = SafeDir::open_at(dir, Path::new("."), Path::new("/results"))?;
    let listing = tree.list("", &LIMITS)?;
    if let Some(problem) = listing.refused.into_iter().next() {
        return Err(problem);
    }
    let mut files = Vec::new();
    for item in listing.items {
        if !item.is_directory {
            let bytes = tree.file(&item.path)?.read(LIMITS.bytes)?;
            files.push(ResultFile { path: item.path, bytes });
        } else if !Path::new(&item.path).starts_with(ANALYSIS) {
            // Refused here, because an empty directory leaves no file for `validate` to see.
            let message = "is a directory, and not a result; use /tmp for other files";
            return Err(tree.problem(&item.path, message));
        }
    }
    Ok(files)
}

/// The upstream harness's digest of the tree that holds exactly `files`.
pub fn digest(files: &[ResultFile]) -> String {
    let mut records = BTreeMap::new();
    for ResultFile { path, bytes } in files {
        records.extend(path.match_indices('/').map(|(end, _)| (&path[..end], None)));
        records.insert(path.as_str(), Some(bytes));
    }
    let mut digest = TreeDigest::default();
    for (path, content) in records {
        match content {
            None => digest.directory(path),
            Some(bytes) => {
                digest.file(path, bytes.len() as u64);
                digest.content(bytes);
            }
        }
    }
    digest.finish()
}
