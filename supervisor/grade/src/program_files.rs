//! A small program of several files: a checker with its headers, or a submission in a directory.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path};

use parlatory_common::{Error, Result, Step, unreadable};
use parlatory_record::Languages;
use parlatory_store::{Program, StoreSession};
use tempfile::TempDir;
use walkdir::WalkDir;

const MAX_BYTES: u64 = 64 << 20;
const STAGING: &str = "write a program into the store";

/// By relative paths.
#[derive(Clone, Debug)]
pub struct ProgramFiles(pub BTreeMap<String, Vec<u8>>);

impl ProgramFiles {
    /// A directory, or a source file with the headers beside it, such as `testlib.h`.
    pub fn read(path: &Path) -> Result<Self> {
        let is_directory = fs::metadata(path).map_err(|error| unreadable(path, error))?.is_dir();
        let parent = path.parent().filter(|it| *it != Path::new("")).unwrap_or(".".as_ref());
        let (top, depth) = if is_directory { (path, 8) } else { (parent, 1) };
        let (mut files, mut total) = (BTreeMap::new(), 0);
        for entry in WalkDir::new(top).max_depth(depth).into_iter().flatten() {
            let (file, name) = (entry.path(), entry.file_name());
            let is_header = file.extension().is_some_and(|it| it == "h" || it == "hpp");
            if file.is_file() && (is_directory || is_header || Some(name) == path.file_name()) {
                total += file.metadata().map_or(0, |it| it.len());
                if total > MAX_BYTES {
                    return Err(Error::invalid(
                        path,
                        "is larger than the 64 MiB that a program may be",
                    ));
                }
                let name = file.strip_prefix(top).unwrap_or(file).to_string_lossy().into();
                files.insert(name, fs::read(file).map_err(|error| unreadable(file, error))?);
            }
        }
        Ok(Self(files))
    }

    /// Writes them out as a program. `name` is what a message calls it.
    pub fn stage(
        &self,
        name: &Path,
        session: &StoreSession,
        languages: &Languages,
    ) -> Result<(Program, TempDir)> {
        let stage = tempfile::tempdir_in(session.path()).step(STAGING)?;
        let write = |path: &str, bytes| {
            let path = stage.path().join("src").join(path);
            path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes))
        };
        for (path, bytes) in &self.0 {
            if !Path::new(path).components().all(|it| matches!(it, Component::Normal(_))) {
                return Err(Error::invalid(
                    name,
                    format!("has {path:?}, which is no relative path"),
                ));
            }
            write(path, bytes).step(STAGING)?;
        }
        // Python's entrypoint is found only by its name.
        let mut sources = self.0.iter().filter(|it| languages.of_file(it.0.as_ref()).is_some());
        if let (Some((path, bytes)), None) = (sources.next(), sources.next())
            && path.ends_with(".py")
        {
            write("program.py", bytes).step(STAGING)?;
        }
        let program = Program::open_in(stage.path(), languages).map_err(|mut invalid| {
            invalid.problems.iter_mut().for_each(|it| it.file = name.into());
            invalid
        })?;
        Ok((program, stage))
    }
}
