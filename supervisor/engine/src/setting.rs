//! A task as the commands of one store see it.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Interpreter;
use crate::attempt::Fingerprint;
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::store::Store;
use crate::task::{Plane, Program, Task, View, public_artifacts, view};

/// A task, with the places in and around it that are not its own files.
pub struct Setting {
    pub task: Task,
    /// The path that the task was loaded from.
    pub(crate) given: PathBuf,
    /// What neither role may see, with a name for each.
    private: Vec<(&'static str, PathBuf)>,
    /// An environment inside the task is shown as an interpreter, not as the task's files.
    environment: Option<PathBuf>,
}

impl Setting {
    /// `out` holds every run's directory, and is made.
    pub fn new(
        store: &Store,
        policy: &Policy,
        task: Task,
        given: &Path,
        interpreter: Option<&Interpreter>,
        out: Option<&Path>,
    ) -> Result<Self> {
        let mut private = vec![("the store", store.dir().to_owned())];
        private.extend(out.map(make_out).transpose()?.map(|out| ("--out", out)));
        let key = policy.signing_key.iter().flat_map(fs::canonicalize);
        private.extend(key.map(|key| ("the signing key", key)));
        let taken = |path: &Path| path == task.dir || path.starts_with(task.dir.join("resources"));
        if let Some((name, _)) = private.iter().find(|(_, path)| taken(path)) {
            let message = format!("would get {name} among its own files; name another directory");
            return Err(Error::invalid(given, message));
        }
        private.push(("the task", task.dir.clone()));
        Ok(Self {
            task,
            given: given.to_owned(),
            private,
            environment: interpreter.and_then(|python| python.prefix().canonicalize().ok()),
        })
    }

    /// The canonical paths that no jail may reach through a mount that happens to hold them.
    pub(crate) fn hidden(&self) -> Vec<PathBuf> {
        self.private.iter().map(|(_, path)| path.clone()).collect()
    }

    /// What the evaluator of `plane` sees, and what tells that plane from any other.
    pub(crate) fn survey(&self, plane: Plane) -> Result<(View, Fingerprint)> {
        let mut left_out = self.hidden();
        left_out.retain(|path| *path != self.task.dir);
        left_out.extend(self.environment.clone());
        let view = view(&self.task, plane, &left_out)
            .map_err(|error| self.invalid(format!("cannot be read: {error}")))?;
        // A bundle can be large, and search starts often.
        let bundle = match (plane, &self.task.contract.public_artifact_bundle) {
            (Plane::Final, Some(name)) => Some(public_artifacts::find(name, &self.task.dir)?),
            _ => None,
        };
        let fingerprint = self.task.fingerprint(plane, &view, bundle.as_deref())?;
        Ok((view, fingerprint))
    }

    /// Opens a program, unless it holds something that a candidate must not see.
    pub(crate) fn program(&self, path: &Path) -> Result<Program> {
        let real = path.canonicalize().ok();
        let inside = |private: &Path| real.as_ref().is_some_and(|real| private.starts_with(real));
        if let Some((name, _)) = self.private.iter().rfind(|(_, private)| inside(private)) {
            let message = format!(
                "contains {name}, which a candidate must not see; \
                 move the program into a directory of its own, or name its .py file"
            );
            return Err(Error::invalid(path, message));
        }
        Ok(Program::open(path)?)
    }

    /// Something that is wrong with the task, or with what was asked of it.
    pub(crate) fn invalid(&self, message: impl Into<String>) -> Error {
        Error::invalid(&self.given, message)
    }
}

fn make_out(out: &Path) -> Result<PathBuf> {
    (fs::create_dir_all(out).and_then(|()| out.canonicalize())).map_err(|error| {
        Error::invalid(out, format!("cannot be made: {error}; name another --out"))
    })
}
