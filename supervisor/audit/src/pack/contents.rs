//! What a pack holds of a run, so that the user can see what they are about to share.

use std::collections::HashSet;

use parlatory_common::Result;
use serde::Serialize;

use crate::read::{FileKind, StoredFile, StoredRun};

#[derive(Serialize)]
pub struct PackContents {
    pub run_id: String,
    /// What it is to the run that was packed.
    pub role: &'static str,
    pub calls: u64,
    /// Of the requests and replies that were kept, each content once.
    pub payload_bytes: u64,
    /// Each file's name among those of its run, with its size.
    pub files: Vec<(String, u64)>,
    /// The evaluator's files of which the store has only a digest.
    pub digests_only: Vec<String>,
}

impl StoredRun {
    /// `main` is the run that was packed, and `missing_logs` no longer exist.
    pub(super) fn contents(&self, main: &Self, missing_logs: &[String]) -> Result<PackContents> {
        let record = &self.record;
        let mut seen = HashSet::new();
        let mut payload_bytes = 0;
        if !self.pruned()? {
            for call in self.call_entries() {
                let call = call?;
                let kept =
                    call.payloads().filter(|(_, it)| it.kept && seen.insert(it.digest.clone()));
                payload_bytes += kept.map(|(_, it)| it.bytes).sum::<u64>();
            }
        }
        let is_there = |file: &StoredFile| match &file.kind {
            FileKind::Directory => false,
            FileKind::Log(_) => !missing_logs.contains(&file.path),
            _ => file.payload().is_none_or(|it| it.kept),
        };
        let files = [self.program_tree()?, self.hashed_files()?].concat();
        let is_digest = |it: &&StoredFile| matches!(&it.kind, FileKind::Code(code) if !code.kept);
        let digests_only = files.iter().filter(is_digest).map(StoredFile::name).collect();
        let required = main.required_runs().into_iter().find(|(_, id)| **id == record.run_id);
        Ok(PackContents {
            run_id: record.run_id.clone(),
            role: match required {
                Some((role, _)) => role,
                None if record.run_id == main.record.run_id => "run",
                None if record.attempt.is_some() => "other attempt",
                None => "search run",
            },
            calls: record.rpc_calls,
            payload_bytes,
            files: files.into_iter().filter(is_there).map(|it| (it.name(), it.bytes)).collect(),
            digests_only,
        })
    }
}
