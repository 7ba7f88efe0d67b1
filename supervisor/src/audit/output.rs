//! The files that `--out` names.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};
use std::path::{Path, PathBuf};

use parlatory_common::files::{AtomicFile, PRIVATE};
use parlatory_common::{Error, Step};
use parlatory_store::Program;
use parlatory_task::Task;

use crate::exit::Result;

fn refusal(path: &Path, why: impl std::fmt::Display) -> Error {
    Error::invalid(path, format!("{why}; name another file with --out"))
}

/// Its canonical directory, unless that is in a task or a program.
pub fn directory_for(path: &Path) -> Result<PathBuf> {
    let directory = std::path::absolute(path)
        .and_then(|absolute| absolute.parent().unwrap_or(&absolute).canonicalize())
        .map_err(|error| refusal(path, format_args!("cannot be written: {error}")))?;
    let is_task = |it: &Path| {
        it.join("task_contract.json").exists()
            || Task::is_simple_at(it) && it.join("resources/search").exists()
    };
    if directory.ancestors().any(is_task) {
        let why = "would be among a task's files, which its evaluators see and their digests cover";
        return Err(refusal(path, why).into());
    }
    Program::keep_out(path).map_err(Error::from)?;
    Ok(directory)
}

/// Writes a file with mode 0600, whole or not at all. It replaces only one of its own `kind`, which
/// it knows by its `start`.
pub fn save(
    path: &Path,
    (kind, start): (&str, &[u8]),
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let unwritable = |error| refusal(path, format_args!("cannot be written: {error}"));
    let mut found = Vec::new();
    if path.is_file() {
        let read =
            File::open(path).and_then(|it| it.take(start.len() as u64).read_to_end(&mut found));
        read.map_err(unwritable)?;
    }
    if path.exists() && !(path.is_file() && start.starts_with(&found)) {
        return Err(refusal(path, format_args!("exists, and is not {kind}")).into());
    }
    directory_for(path)?;
    let file = AtomicFile::new(path, PRIVATE).map_err(unwritable)?;
    let fill_and_commit = || {
        let mut out = BufWriter::new(file.as_file());
        write(&mut out)?;
        out.into_inner()?;
        file.commit_unsynced()
    };
    Ok(fill_and_commit().step_on("write", path)?)
}
