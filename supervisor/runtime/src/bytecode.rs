//! Our own Python, compiled once for each interpreter. A jail cannot save what it compiles, and
//! compiling would take longer than the rest of a start.

use std::path::{Path, PathBuf};
use std::{fs, io};

use parlatory_common::files::rename;
use parlatory_jail::{Access, Tree};

use crate::python::HELPERS;
use crate::{CODE_DIRECTORY, Interpreter, cache};

const COMPILE: &str = include_str!("../../../candidate-runtime/host/compile_modules.py");
const DIRECTORIES: [&str; 2] = [CODE_DIRECTORY, HELPERS];

impl Interpreter {
    /// Gives our modules in `tree` their compiled files. Without a cache, jails compile them.
    pub fn add_bytecode(&self, tree: &mut Tree) {
        let is_ours = |(path, _): &(&Path, &str)| {
            path.extension().is_some_and(|it| it == "py")
                && DIRECTORIES.iter().any(|it| path.parent() == Some(it.as_ref()))
        };
        let modules: Vec<_> = tree.files().filter(is_ours).collect();
        if modules.is_empty() {
            return;
        }
        let compiled = match self.compiled(&modules) {
            Ok(compiled) => compiled,
            Err(error) => return tracing::debug!(%error, "cannot keep our compiled modules"),
        };
        for directory in DIRECTORIES {
            tree.bind(&compiled, Path::new(directory).join("__pycache__"), Access::Cache);
        }
    }

    /// The directory is named by all that went into it, so it is never out of date.
    fn compiled(&self, modules: &[(&Path, &str)]) -> io::Result<PathBuf> {
        let mut key = blake3::Hasher::new();
        key.update(self.digest.as_bytes()).update(COMPILE.as_bytes());
        for (path, text) in modules {
            key.update(format!("{path:?}{}", text.len()).as_bytes()).update(text.as_bytes());
        }
        let cache = cache::directory("bytecode")?;
        let compiled = cache.join(key.finalize().to_string());
        if compiled.is_dir() {
            return Ok(compiled);
        }
        cache::remove_old(&cache);
        let stage = tempfile::tempdir_in(&cache)?;
        let (sources, output) = (stage.path().join("modules.json"), stage.path().join("output"));
        fs::write(&sources, serde_json::to_vec(modules)?)?;
        self.ask::<usize>(COMPILE, &[&sources, &output])?;
        match rename(&output, &compiled) {
            // Another command may have been quicker.
            Err(error) if !compiled.is_dir() => Err(error),
            _ => Ok(compiled),
        }
    }
}
