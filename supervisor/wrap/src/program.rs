//! Makes a program directory of one file, and what the user shares.

use std::collections::BTreeMap;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parlatory_common::files::copy_tree;
use parlatory_common::safe_dir::check_size;
use parlatory_common::{Error, Result, Step, unreadable};
use parlatory_store::program::{LIMITS, SPEC_FILE};

use crate::missing::PROGRAM_DIRECTORY;
use crate::{EvaluatorFolder, STAGING};

/// Tools make the program's name up, and a digest should not depend on it.
const NAME: &str = "candidate";
/// The first release stored our adapter as the entrypoint, and the program under this name.
const ADAPTED: (&str, &str) = ("src/program.py", "wrapped/candidate.py");

/// The program's own file, in the snapshot of a wrapped run that has this entrypoint.
pub fn program_file(entrypoint: &str) -> &str {
    if entrypoint == ADAPTED.0 { ADAPTED.1 } else { entrypoint }
}

/// The canonical path of the program that the user named.
pub fn source(given: &Path, folder: &EvaluatorFolder, one_jail: bool) -> Result<PathBuf> {
    let source = given.canonicalize().map_err(|error| unreadable(given, error))?;
    let file = source.metadata().map_err(|error| unreadable(given, error))?;
    check_size(given, file.len(), LIMITS.bytes)?;
    let message = if !file.is_file() {
        "is not a file; name the program's source"
    } else if source == folder.evaluator {
        "is the evaluator; name a program"
    } else if !one_jail && given.extension().is_none_or(|it| it != "py") {
        "is not a .py file, and wrap can stand in only for a Python module. To run it in the \
         evaluator's own jail, where the score is not protected, add --one-jail"
    } else {
        return Ok(source);
    };
    Err(Error::invalid(given, message))
}

/// A program's directory.
#[derive(Default)]
pub struct Staged {
    pub file: PathBuf,
    /// The names of the files in it, and of the shared modules that the evaluator has too.
    pub names: Vec<String>,
    pub modules: Vec<String>,
    /// Where its jail has each canonical path that is shared.
    pub paths: BTreeMap<PathBuf, PathBuf>,
}

pub fn stage(
    into: &Path,
    program: &Path,
    shared: &[PathBuf],
    folder: &EvaluatorFolder,
    private: &[PathBuf],
) -> Result<Staged> {
    let extension = program.extension().and_then(|it| it.to_str());
    let extension = extension.filter(|it| it.chars().all(|c| c.is_ascii_alphanumeric()));
    let (own, name) = (into.join("src"), format!("{NAME}.{}", extension.unwrap_or("py")));
    let spec = format!(
        "schema_version = 1\ncode_root = \"src\"\nintegration.kind = \"wrap\"\n\
         entrypoint = {{ path = \"{name}\", language = \"python\", type = \"module\" }}\n"
    );
    let mut staged = Staged { file: own.join(name), ..Staged::default() };
    fs::create_dir_all(&own)
        .and_then(|()| fs::write(into.join(SPEC_FILE), spec))
        .and_then(|()| fs::copy(program, &staged.file))
        .and_then(|_| fs::set_permissions(&staged.file, Permissions::from_mode(0o755)))
        .step(STAGING)?;
    for given in shared {
        parlatory_store::Program::admit(given)?;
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
            staged.modules.extend(copy.file_stem().map(|it| it.to_string_lossy().into()));
        }
        staged.names.push(name.to_string_lossy().into());
        staged.paths.insert(real.clone(), Path::new(PROGRAM_DIRECTORY).join(name));
    }
    Ok(staged)
}
