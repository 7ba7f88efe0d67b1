//! Makes a program directory of one Python file, our adapter, and what the user shares.

use std::fs;
use std::path::{Path, PathBuf};

use parlatory_common::files::copy_tree;
use parlatory_common::{Error, Result, Step, unreadable};
use parlatory_store::Program;

use crate::{ADAPTER, CODEC, EvaluatorFolder, STAGING};

/// The program's path in its snapshot. Tools make names up, and a digest should not depend on them.
pub const PROGRAM_FILE: &str = "wrapped/candidate.py";

/// The canonical path of the program that the user named.
pub fn source(given: &Path, folder: &EvaluatorFolder) -> Result<PathBuf> {
    if given.is_dir() || given.extension().is_none_or(|it| it != "py") {
        let message = "is not a .py file; wrap can stand in only for a Python module. \
                       `parlatory run` takes other languages";
        return Err(Error::invalid(given, message));
    }
    let source = Program::open(given)?.source;
    if source == folder.evaluator {
        Err(Error::invalid(given, "is the evaluator; name a program"))
    } else {
        Ok(source)
    }
}

/// Returns the names of the shared modules that the evaluator has too.
pub fn stage(
    into: &Path,
    program: &Path,
    shared: &[PathBuf],
    folder: &EvaluatorFolder,
    private: &[PathBuf],
) -> Result<Vec<String>> {
    let (code, own) = (into.join("src"), into.join("wrapped"));
    fs::create_dir_all(&code)
        .and_then(|()| fs::create_dir(&own))
        .and_then(|()| fs::write(code.join("program.py"), ADAPTER.1))
        .and_then(|()| fs::write(code.join(CODEC.0), CODEC.1))
        .and_then(|()| fs::copy(program, into.join(PROGRAM_FILE)))
        .step(STAGING)?;
    let mut modules = Vec::new();
    for given in shared {
        let real = given.canonicalize().map_err(|error| unreadable(given, error))?;
        if private.iter().chain([&folder.evaluator]).any(|it| it.starts_with(&real)) {
            let message = "would show the program its evaluator, the store or results; share less";
            return Err(Error::invalid(given, message));
        }
        let name = given.file_name().or(real.file_name()).unwrap_or_default();
        let copy = own.join(name);
        if copy.exists() {
            let message = "has the name of another of the program's files; rename it";
            return Err(Error::invalid(given, message));
        }
        copy_tree(&real, &copy, |path| !path.ends_with("__pycache__"))
            .map_err(|error| unreadable(given, error))?;
        let is_module = real.is_dir() || copy.extension().is_some_and(|it| it == "py");
        if is_module && real.starts_with(&folder.path) {
            modules.extend(copy.file_stem().map(|it| it.to_string_lossy().into()));
        }
    }
    Ok(modules)
}
