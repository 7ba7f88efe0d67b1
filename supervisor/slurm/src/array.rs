//! One job array's directory in the store, which is all that the command and the jobs share.
//!
//! An item's slot is its place in the array. Job N has the slots from N times `per_job` on.
//!
//! ```text
//! slurm/NAME/array.json        the key of each slot
//!            plan.json         what every job needs
//!            N.json, N.log     one job's inputs, and its output
//!            inbox/SLOT.json   an answer, written after the SLOT.pack that has its run
//!            done/SLOT.json    the same, once that run has been merged
//!            lock              held by the command that watches the array
//! ```

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use parlatory_common::files::{private_directory, private_file, write_if_absent};
use parlatory_common::{Result, Step};
use parlatory_record::Policy;
use parlatory_store::{ARRAYS, Store};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::ItemOutcome;

const CONTENTS: &str = "array.json";
const SETTINGS: &str = "plan.json";
const INBOX: &str = "inbox";
const DONE: &str = "done";

pub struct Array(PathBuf);

#[derive(Serialize, Deserialize)]
pub struct ArrayIndex {
    pub per_job: usize,
    pub keys: Vec<String>,
}

/// Paths are kept as bytes, since JSON holds only UTF-8.
#[derive(Serialize, Deserialize)]
pub struct JobSettings<W> {
    pub working_directory: OsString,
    pub store: OsString,
    pub python: OsString,
    pub policy: Policy,
    pub cold: bool,
    pub work: W,
}

impl Array {
    pub fn at(path: &Path) -> Self {
        Self(path.to_owned())
    }

    /// Makes an empty one.
    pub fn create(store: &Store) -> Result<Self> {
        let name = format!("parlatory-{}", uuid::Uuid::new_v4().simple());
        let path = store.dir().join(ARRAYS).join(name);
        for part in [INBOX, DONE] {
            private_directory(&path.join(part)).step(format_args!("make {}", path.display()))?;
        }
        Ok(Self(path))
    }

    /// Those that earlier commands left.
    pub fn all(store: &Store) -> impl Iterator<Item = (Self, ArrayIndex)> {
        let entries = fs::read_dir(store.dir().join(ARRAYS)).into_iter().flatten();
        entries.flatten().filter_map(|entry| {
            let contents = read(&entry.path().join(CONTENTS)).ok()?;
            Some((Self(entry.path()), contents))
        })
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// It is the name of its jobs too.
    pub fn name(&self) -> &str {
        self.0.file_name().and_then(|name| name.to_str()).unwrap_or_default()
    }

    /// `None` if another command holds it.
    pub fn lock(&self) -> Result<Option<File>> {
        let step = format_args!("lock {}", self.0.display());
        let file = private_file(&self.0.join("lock")).step(step)?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => Ok(None),
            locked => locked.map(|()| Some(file)).step(step),
        }
    }

    pub fn fill(
        &self,
        contents: &ArrayIndex,
        settings: &JobSettings<impl Serialize>,
        inputs: &[impl Serialize],
    ) -> Result<()> {
        write(&self.0.join(SETTINGS), settings)?;
        let slots: Vec<_> = inputs.iter().enumerate().collect();
        for (job, share) in slots.chunks(contents.per_job).enumerate() {
            write(&self.0.join(format!("{job}.json")), &share)?;
        }
        write(&self.0.join(CONTENTS), contents)
    }

    pub fn settings<W: DeserializeOwned>(&self) -> Result<JobSettings<W>> {
        read(&self.0.join(SETTINGS))
    }

    /// A job's slots, with their inputs.
    pub fn inputs<T: DeserializeOwned>(&self, job: usize) -> Result<Vec<(usize, T)>> {
        read(&self.0.join(format!("{job}.json")))
    }

    /// The end of a job's output, as one line. `None` if it has no log.
    pub fn log_tail(&self, job: usize) -> Option<String> {
        let log = fs::read(self.0.join(format!("{job}.log"))).ok()?;
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        Some(lines[lines.len().saturating_sub(3)..].join(" "))
    }

    pub fn pack(&self, slot: usize) -> PathBuf {
        self.answer_in(INBOX, slot).with_extension("pack")
    }

    pub fn answer(&self, slot: usize, answer: &ItemOutcome) -> Result<()> {
        write(&self.answer_in(INBOX, slot), answer)
    }

    pub fn is_answered(&self, slot: usize) -> bool {
        // In the order in which an answer moves.
        [INBOX, DONE].iter().any(|part| self.answer_in(part, slot).exists())
    }

    pub fn inbox(&self) -> Result<Vec<(usize, ItemOutcome)>> {
        self.answers(INBOX)
    }

    pub fn done(&self) -> Result<Vec<(usize, ItemOutcome)>> {
        self.answers(DONE)
    }

    /// Takes an answer out of the inbox, and keeps `answer` for it.
    pub fn mark_merged(&self, slot: usize, answer: &ItemOutcome) -> Result<()> {
        write(&self.answer_in(DONE, slot), answer)?;
        fs::remove_file(self.answer_in(INBOX, slot)).step("empty the jobs' inbox")?;
        _ = fs::remove_file(self.pack(slot));
        Ok(())
    }

    pub fn remove(&self) {
        _ = fs::remove_dir_all(&self.0);
    }

    fn answer_in(&self, part: &str, slot: usize) -> PathBuf {
        self.0.join(part).join(format!("{slot}.json"))
    }

    fn answers(&self, part: &str) -> Result<Vec<(usize, ItemOutcome)>> {
        let directory = self.0.join(part);
        let step = format_args!("read {}", directory.display());
        let mut answers = Vec::new();
        for entry in fs::read_dir(&directory).step(step)? {
            let name = entry.step(step)?.file_name();
            if let Some(slot) = name.to_str().and_then(|it| it.strip_suffix(".json"))
                && let Ok(slot) = slot.parse()
            {
                // A node that lost its power may have left it empty.
                let answer = read(&directory.join(&name));
                let failed =
                    |error: parlatory_common::Error| ItemOutcome::Failed(error.to_string());
                answers.push((slot, answer.unwrap_or_else(failed)));
            }
        }
        answers.sort_by_key(|(slot, _)| *slot);
        Ok(answers)
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let step = format_args!("read {}", path.display());
    serde_json::from_slice(&fs::read(path).step(step)?).step(step)
}

fn write(path: &Path, value: &impl Serialize) -> Result<()> {
    let step = format_args!("write {}", path.display());
    write_if_absent(path, serde_json::to_vec(value).step(step)?).step(step)?;
    Ok(())
}
