//! A run's files: its program, its evaluator's code, its results and its logs.

use std::collections::{BTreeMap, HashSet};
use std::io::BufRead;
use std::path::{Path, PathBuf};

use parlatory_common::safe_dir::SafeDir;
use parlatory_common::{Error, Result};
use parlatory_store::SnapshotWriter;
use parlatory_store::chain::Payload;
use parlatory_store::{Database, ResultFile, logs, program};

use super::archive::is_plain;
use super::pack::PackedRun;
use super::{Origin, StoredRun};

/// No file that a run keeps is larger, except a program's file or a log.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// A file that [`StoredRun::read`] can fetch.
#[derive(Clone, Debug)]
pub struct StoredFile {
    /// Relative, with `/` between plain names: it cannot lead out of a directory.
    pub path: String,
    pub bytes: u64,
    pub(crate) kind: FileKind,
}

#[derive(Clone, Debug)]
pub(crate) enum FileKind {
    /// The program's.
    Directory,
    Program {
        executable: bool,
    },
    Code(Payload),
    Result(Payload),
    Log(Payload),
    /// The index of the code, or the whole policy.
    Document(Payload),
}

impl StoredFile {
    fn of(path: &str, payload: &Payload, kind: fn(Payload) -> FileKind) -> Self {
        Self { path: path.to_owned(), bytes: payload.bytes, kind: kind(payload.clone()) }
    }

    pub fn payload(&self) -> Option<&Payload> {
        use FileKind::*;
        match &self.kind {
            Directory | Program { .. } => None,
            Code(payload) | Result(payload) | Log(payload) | Document(payload) => Some(payload),
        }
    }

    /// Its payload, if it is of a kind that many runs share.
    pub(crate) fn shared(&self) -> Option<&Payload> {
        self.payload().filter(|_| matches!(self.kind, FileKind::Code(_) | FileKind::Document(_)))
    }

    /// Its path among all the files of its run.
    pub(crate) fn name(&self) -> String {
        let prefix = match self.kind {
            FileKind::Directory | FileKind::Program { .. } => "program/",
            FileKind::Code(_) => "task/",
            FileKind::Result(_) => "results/",
            FileKind::Log(_) | FileKind::Document(_) => "",
        };
        format!("{prefix}{}", self.path)
    }
}

impl StoredRun {
    /// The files of the program's snapshot, by path. `header.entrypoint` is one of them.
    pub fn program(&self) -> Result<Vec<StoredFile>> {
        // They have no digests of their own for `read` to compare.
        self.check_program(None)?;
        let mut files = self.program_tree()?;
        files.retain(|file| !matches!(file.kind, FileKind::Directory));
        Ok(files)
    }

    /// The contract, `task.md`, and whatever else the evaluator saw outside its resources. A kernel
    /// run has none, since its evaluator is our own binary.
    pub fn evaluator_code(&self) -> Result<Vec<StoredFile>> {
        let [index, _] = self.documents();
        let index = serde_json::from_slice(&self.read_whole(&index)?)
            .map_err(|error| self.origin.damaged(format!("{}: {error}", index.path)))?;
        self.listed(&index, FileKind::Code)
    }

    /// The evaluator's files, if they were valid.
    pub fn results(&self) -> Result<Vec<ResultFile>> {
        let read =
            |file: StoredFile| Ok(ResultFile { bytes: self.read_whole(&file)?, path: file.path });
        let files = self.result_files()?;
        let bytes = files.iter().fold(0, |sum, file| file.bytes.saturating_add(sum));
        if bytes > MAX_FILE_BYTES {
            return Err(self.origin.damaged("the results are larger than 64 MiB"));
        }
        files.into_iter().map(read).collect()
    }

    /// `evaluator.log` and `candidate.log`, if the verdict has their digests.
    pub fn logs(&self) -> Result<Vec<StoredFile>> {
        self.verdict.as_ref().map_or(Ok(Vec::new()), |it| self.listed(&it.logs, FileKind::Log))
    }

    /// At most the first `limit` bytes of a file. `None` if only its digest was kept, or if it is a
    /// search run's log that is no longer in the run's directory as it was.
    pub fn read(&self, file: &StoredFile, limit: usize) -> Result<Option<Vec<u8>>> {
        let mut bytes = Vec::new();
        let streamed = self.stream(file, &mut |chunk| {
            bytes.extend_from_slice(&chunk[..chunk.len().min(limit - bytes.len())]);
            Ok(())
        });
        Ok(streamed?.then_some(bytes))
    }

    /// Copies the program into the empty directory `into`, and checks it against its digest.
    pub fn copy_program(&self, into: &Path) -> Result<()> {
        self.check_program(Some(into))
    }

    pub(crate) fn check_program(&self, copy_into: Option<&Path>) -> Result<()> {
        let mut writer = SnapshotWriter::new(copy_into, "copy the program")?;
        for file in self.program_tree()? {
            if let FileKind::Program { executable } = file.kind {
                self.stream(&file, &mut writer.file(&file.path, file.bytes, executable)?)?;
            } else {
                writer.directory(&file.path)?;
            }
        }
        if writer.finish() == self.header.digests.program {
            Ok(())
        } else {
            Err(self.origin.damaged("the program's snapshot does not match its digest"))
        }
    }

    pub(crate) fn program_tree(&self) -> Result<Vec<StoredFile>> {
        match (&self.origin, &self.header.source) {
            (Origin::Store(..), Some(source)) => self.listed_as_payload(source),
            (Origin::Store(database, _), None) => listed_on_disk(&self.snapshot(database)?),
            (Origin::Pack(packed), _) => listed_in_pack(packed),
        }
    }

    fn listed_as_payload(&self, source: &Payload) -> Result<Vec<StoredFile>> {
        let path = self.header.entrypoint.clone();
        if !is_plain(&path) || Path::new(&path).parent() != Some("src".as_ref()) {
            return Err(self.origin.damaged(format!("{path:?} is not the path of a single file")));
        }
        Ok(vec![
            StoredFile { path: "src".into(), bytes: 0, kind: FileKind::Directory },
            StoredFile { path, bytes: source.bytes, kind: FileKind::Program { executable: false } },
        ])
    }

    /// The program's only file, if a store keeps that as a payload.
    pub(crate) fn source(&self) -> Result<Option<Vec<u8>>> {
        let Some(source) = &self.header.source else {
            return Ok(None);
        };
        let bytes = match &self.origin {
            _ if source.bytes > MAX_FILE_BYTES => None,
            Origin::Store(database, _) => database.payload(source)?,
            Origin::Pack(packed) => {
                let name = packed.member(&format!("program/{}", self.header.entrypoint));
                packed.archive().read(&name, source.bytes)?
            }
        };
        let damaged = || self.origin.damaged("the program's source is missing, or has changed");
        bytes.filter(|it| source.matches(it)).ok_or_else(damaged).map(Some)
    }

    /// Every file that has a digest of its own: all except the program's.
    pub(crate) fn hashed_files(&self) -> Result<Vec<StoredFile>> {
        let documents = self.documents().into();
        let code = self.evaluator_code()?;
        Ok([documents, code, self.result_files()?, self.logs()?].concat())
    }

    fn documents(&self) -> [StoredFile; 2] {
        [
            StoredFile::of("task.json", &self.header.evaluator_code, FileKind::Document),
            StoredFile::of("policy.json", &self.header.whole_policy, FileKind::Document),
        ]
    }

    pub(crate) fn result_files(&self) -> Result<Vec<StoredFile>> {
        self.verdict
            .as_ref()
            .map_or(Ok(Vec::new()), |it| self.listed(&it.results, FileKind::Result))
    }

    /// Gives a file to `sink`, and then checks it if it has a digest. False if only its digest
    /// was kept, and there is no copy that matches it.
    pub(crate) fn stream(
        &self,
        file: &StoredFile,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        let Some(payload) = file.payload() else {
            return self.stream_program(file, sink).map(|()| true);
        };
        let is_log = matches!(file.kind, FileKind::Log(_));
        let limit = if is_log { logs::MAX_BYTES } else { MAX_FILE_BYTES };
        let must_exist = payload.kept
            || matches!(&self.origin, Origin::Pack(packed)
                if is_log && !packed.listed().missing_logs.contains(&file.path));
        let bytes = match (&self.origin, self.directory()) {
            _ if must_exist && payload.bytes > limit => {
                return Err(self.bad_copy(file, "is too large"));
            }
            (Origin::Store(database, _), _) if must_exist => database.payload(payload)?,
            (Origin::Pack(packed), _) if must_exist => {
                packed.archive().read(&packed.member(&file.name()), payload.bytes)?
            }
            (_, Some(directory)) if is_log => SafeDir::open(&directory, &directory)
                .and_then(|tree| tree.file(&file.path)?.read(payload.bytes.min(limit)))
                .ok(),
            _ => None,
        };
        match bytes {
            Some(bytes) if payload.matches(&bytes) => sink(&bytes).map(|()| true),
            _ if !must_exist => Ok(false),
            Some(_) => Err(self.bad_copy(file, "does not match its digest")),
            None => Err(self.bad_copy(file, "is missing")),
        }
    }

    fn stream_program(
        &self,
        file: &StoredFile,
        sink: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let packed = match &self.origin {
            Origin::Store(database, _) => {
                return match self.source()? {
                    Some(source) => sink(&source),
                    None => self.snapshot(database)?.file(&file.path)?.stream(sink),
                };
            }
            Origin::Pack(packed) => packed,
        };
        let mut source = packed.file(&file.name())?;
        while let chunk @ [_, ..] = packed.archive().io(source.fill_buf())? {
            let length = chunk.len();
            sink(chunk)?;
            source.consume(length);
        }
        Ok(())
    }

    /// Where its directory should be on this host, unless it is in a pack or has none.
    pub fn directory(&self) -> Option<PathBuf> {
        let (Origin::Store(database, _), false) = (&self.origin, self.header.is_compact()) else {
            return None;
        };
        Some(if self.in_default_directory() {
            database.store.run_directory(self.partition, &self.header.run_id)
        } else {
            self.header.directory.clone().into()
        })
    }

    /// Whether its directory is in the store, and so moves with it.
    pub(crate) fn in_default_directory(&self) -> bool {
        Path::new(&self.header.directory).ends_with(&self.header.run_id)
    }

    fn snapshot(&self, database: &Database) -> Result<SafeDir> {
        let path = database.store.snapshot_directory(&self.header.digests.program);
        if !path.exists() {
            return Err(Error::damaged(&path, "the program's snapshot is missing"));
        }
        Ok(SafeDir::open(&path, &path)?)
    }

    fn read_whole(&self, file: &StoredFile) -> Result<Vec<u8>> {
        self.read(file, usize::MAX)?.ok_or_else(|| self.bad_copy(file, "is missing"))
    }

    fn listed(
        &self,
        files: &BTreeMap<String, Payload>,
        kind: fn(Payload) -> FileKind,
    ) -> Result<Vec<StoredFile>> {
        let file = |(path, payload): (&String, _)| {
            if is_plain(path) {
                Ok(StoredFile::of(path, payload, kind))
            } else {
                Err(self.origin.damaged(format!("{path:?} is not a plain path")))
            }
        };
        files.iter().map(file).collect()
    }

    fn bad_copy(&self, file: &StoredFile, problem: &str) -> Error {
        self.origin.damaged(format!("the stored copy of {} {problem}", file.name()))
    }
}

fn listed_on_disk(tree: &SafeDir) -> Result<Vec<StoredFile>> {
    let listing = tree.list("", &program::LIMITS)?;
    if let Some(problem) = listing.refused.into_iter().next() {
        return Err(problem.into());
    }
    let mut files = Vec::new();
    for item in listing.items {
        let (bytes, kind) = if item.is_directory {
            (0, FileKind::Directory)
        } else {
            let source = tree.file(&item.path)?;
            (source.size, FileKind::Program { executable: source.executable })
        };
        files.push(StoredFile { path: item.path, bytes, kind });
    }
    Ok(files)
}

/// Applies a snapshot's limits to a pack's program, since it may be copied out.
fn listed_in_pack(packed: &PackedRun) -> Result<Vec<StoredFile>> {
    let mut files = Vec::new();
    let mut directories = HashSet::new();
    let mut total = 0;
    for (path, member) in packed.archive().under(packed.member("program/")) {
        total += member.bytes;
        if total > program::LIMITS.bytes
            || files.len() >= program::LIMITS.entries
            || path.split('/').count() > program::LIMITS.depth
            || path.rsplit_once('/').is_some_and(|(parent, _)| !directories.contains(parent))
        {
            let what = "the program is not a tree within the limits of a snapshot";
            return Err(packed.archive().damaged(what));
        }
        directories.extend(member.is_directory.then_some(path));
        let kind = if member.is_directory {
            FileKind::Directory
        } else {
            FileKind::Program { executable: member.executable }
        };
        files.push(StoredFile { path: path.to_owned(), bytes: member.bytes, kind });
    }
    Ok(files)
}
