//! A task's contract and evaluator code, kept so that a run can be read after the task has changed.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rusqlite::Connection;

use crate::chain::Payload;
use crate::payload;
use crate::program::{is_secret, is_shell_script, is_source_file, may_be_secret, may_hold_key};

/// Python files and the task's two documents have their own budget, which data cannot use up.
const SOURCE_BYTES: u64 = 48 << 20;
const OTHER_BYTES: u64 = 8 << 20;

/// The files that an evaluator sees, except its resources. For a secret, data, or a
/// file past the budget, only a digest is kept.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EvaluatorFiles {
    index: BTreeMap<String, Payload>,
    contents: Vec<Vec<u8>>,
    source_bytes: u64,
    other_bytes: u64,
}

impl EvaluatorFiles {
    /// Adds the file `path` of an evaluator's directory, and returns its hash. People keep keys in
    /// settings and shell scripts of any name, so only code and the task's documents are kept.
    pub fn add(&mut self, path: &str, file: File, is_document: bool) -> io::Result<blake3::Hash> {
        let is_code =
            is_source_file(path.as_ref()) && !is_shell_script(path) && !may_be_secret(path);
        let is_kept = is_document || is_code;
        // No budget has room for that length.
        let length = if is_kept { file.metadata()?.len() } else { u64::MAX };
        self.add_unless(path, length, file, |text| !is_document && may_hold_key(text))
    }

    /// Adds the `length` bytes of a reader as a file that the run needs, and returns their hash.
    pub fn add_from(
        &mut self,
        path: &str,
        length: u64,
        file: impl Read,
    ) -> io::Result<blake3::Hash> {
        self.add_unless(path, length, file, |_| false)
    }

    fn add_unless(
        &mut self,
        path: &str,
        length: u64,
        mut file: impl Read,
        holds_key: impl FnOnce(&[u8]) -> bool,
    ) -> io::Result<blake3::Hash> {
        let is_source = Path::new(path).extension() == Some(OsStr::new("py"))
            || ["task_contract.json", "task.md"].contains(&path);
        let (used, room) = if is_source {
            (&mut self.source_bytes, SOURCE_BYTES)
        } else {
            (&mut self.other_bytes, OTHER_BYTES)
        };
        let mut bytes = Vec::new();
        if length <= room - *used && !is_secret(path) {
            file.by_ref().take(room - *used).read_to_end(&mut bytes)?;
        }
        let mut hasher = blake3::Hasher::new();
        let hash = hasher.update(&bytes).update_reader(&mut file)?.finalize();
        let payload = Payload {
            digest: parlatory_record::label(hash),
            bytes: hasher.count(),
            kept: hasher.count() == bytes.len() as u64 && !holds_key(&bytes),
        };
        if payload.kept {
            *used += payload.bytes;
            self.contents.push(bytes);
        }
        self.index.insert(path.to_owned(), payload);
        Ok(hash)
    }

    /// Adds a file that is in memory. Unless it is to be `kept`, the store gets only its digest.
    pub fn add_bytes(&mut self, path: &str, bytes: &[u8], kept: bool) {
        self.index.insert(path.to_owned(), Payload { kept, ..Payload::of(bytes) });
        self.contents.extend(kept.then(|| bytes.to_vec()));
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.index.keys().map(String::as_str)
    }

    /// The paths that only one side has, or that differ in content.
    pub fn differences(&self, other: &BTreeMap<&String, &Payload>) -> BTreeSet<String> {
        let paths = self.index.keys().chain(other.keys().copied());
        let differs = |path: &&String| {
            self.index.get(*path).map(|it| &it.digest) != other.get(path).map(|it| &it.digest)
        };
        paths.filter(differs).cloned().collect()
    }

    /// A JSON object, from each path to its payload.
    pub fn index(&self) -> Vec<u8> {
        serde_json::to_vec(&self.index).expect("it has only text for keys")
    }

    /// Stores the index and the files, unless an earlier run has stored the same index.
    pub(crate) fn put(&self, database: &Connection) -> rusqlite::Result<()> {
        let index = self.index();
        if !payload::exists(database, &parlatory_record::digest(&index))? {
            for bytes in std::iter::once(&index).chain(&self.contents) {
                payload::put_unlimited(database, bytes)?;
            }
        }
        Ok(())
    }
}
