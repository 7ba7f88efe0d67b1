//! A task as the commands of one store see it.

use std::fs;
use std::path::{Path, PathBuf};

use parlatory_common::files::own_output;
use parlatory_common::{Error, Result};
use parlatory_contract::BASELINE;
use parlatory_record::{Conditions, Fingerprint, Plane, Policy, ScoringLimits};
use parlatory_runner::view::View;
use parlatory_runner::{Inputs, Runner};
use parlatory_runtime::Interpreter;
use parlatory_store::{Candidates, Program, Store};

use crate::format::{Task, public_artifacts, view};

/// A task, with the places in and around it that are not its own files.
pub struct TaskContext {
    pub task: Task,
    /// The path that the task was loaded from.
    pub(crate) given: PathBuf,
    /// What neither role may see, with a name for each.
    private: Vec<(&'static str, PathBuf)>,
    /// Where the command's own output goes, which may be among the task's files.
    pub(crate) output: Vec<PathBuf>,
    pub(crate) store: Store,
    pub(crate) candidates: Candidates,
    pub(crate) policy: Policy,
    interpreter: Option<Interpreter>,
}

impl TaskContext {
    /// `out` holds every run's directory, and is created.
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
        for (_, path) in &private {
            Error::unless_utf8(path)?;
        }
        let output = own_output();
        let candidates = Candidates::in_store(store.dir());
        for path in output.iter().filter(|it| it.starts_with(&task.dir)) {
            candidates.add_output(path)?;
        }
        Ok(Self {
            task,
            given: given.to_owned(),
            private,
            output,
            store: store.clone(),
            candidates,
            policy: policy.clone(),
            interpreter: interpreter.cloned(),
        })
    }

    /// The same, with the store and the policy of a runner.
    pub(crate) fn of(
        runner: &Runner,
        task: Task,
        given: &Path,
        interpreter: &Interpreter,
        out: Option<&Path>,
    ) -> Result<Self> {
        Self::new(runner.store(), runner.policy(), task, given, Some(interpreter), out)
    }

    /// The canonical paths that no jail may reach through a mount that happens to hold them.
    pub(crate) fn hidden(&self) -> Vec<PathBuf> {
        self.private.iter().map(|(_, path)| path.clone()).collect()
    }

    /// What the evaluator of `plane` sees, and that plane's fingerprint.
    pub(crate) fn view_and_fingerprint(&self, plane: Plane) -> Result<(View, Fingerprint)> {
        if let Some(message) = self.task.lacks_final_data().filter(|_| plane == Plane::Final) {
            return Err(self.invalid(message));
        }
        let mut left_out = self.hidden();
        left_out.retain(|path| *path != self.task.dir);
        left_out.extend_from_slice(&self.output);
        // An environment inside the task is shown as an interpreter, not as the task's files.
        left_out.extend(self.interpreter.iter().flat_map(|it| it.prefix().canonicalize()));
        let view = view(&self.task, plane, &left_out, &self.candidates)
            .map_err(|error| self.invalid(format!("cannot be read: {error}")))?;
        view.check_paths(&self.task.dir)?;
        let bundle = match plane {
            Plane::Final => self.bundle()?,
            Plane::Search => None,
        };
        let fingerprint = self.task.fingerprint(plane, &view, bundle.as_deref())?;
        Ok((view, fingerprint))
    }

    /// The conditions that a run on `plane` would have now. `view` is that plane's, and `bundle`
    /// holds the public artifacts.
    pub(crate) fn conditions(
        &self,
        plane: Plane,
        view: &View,
        bundle: Option<&Path>,
    ) -> (Conditions, Inputs) {
        let terms = self.task.contract.plane(plane);
        let python = self.interpreter.as_ref();
        let private = [self.hidden(), self.output.clone()].concat();
        let inputs = Inputs::survey(&self.store, &self.policy, python, bundle, &private);
        let limits = ScoringLimits::of(&self.policy, terms.compute, None);
        let conditions = inputs.conditions(&view.code_digest, &terms.digest, &limits, python);
        (conditions, inputs)
    }

    /// The directory of the public artifacts, if the contract names any.
    pub(crate) fn bundle(&self) -> Result<Option<PathBuf>> {
        let name = self.task.contract.public_artifact_bundle.as_ref();
        name.map(|name| public_artifacts::find(name, &self.task.dir)).transpose()
    }

    /// Records the programs of a command as candidates, which no evaluator sees from then on. Call it
    /// before any view is taken. If one is part of the task, none is recorded.
    pub fn register_candidates(&self, programs: &[impl AsRef<Path>]) -> Result<()> {
        let languages = self.policy.languages();
        let is_source_file = |path: &Path| languages.of_file(path).is_some();
        let own = self
            .task
            .contract
            .own_files()
            .filter(|it| is_source_file(it) && !it.starts_with(BASELINE));
        let own: Vec<_> = own.map(|path| self.task.dir.join(path)).collect();
        let mut admitted = Vec::new();
        for given in programs.iter().map(AsRef::as_ref) {
            // A path that is not a program is refused later, when it is run.
            let is_program = |real: &PathBuf| {
                let is_directory =
                    || Program::is_at(real) || Program::open_in(real, &languages).is_ok();
                self.private_in(real).is_none()
                    && if real.is_file() { is_source_file(given) } else { is_directory() }
            };
            let Some(real) = given.canonicalize().ok().filter(is_program) else {
                continue;
            };
            if let Some(file) = own.iter().find(|file| file.starts_with(&real)) {
                let file = file.strip_prefix(&self.task.dir).unwrap_or(file).display();
                let remedy = match self.task.contract.simple {
                    Some(_) => "rename it",
                    None => "take it out of $.provenance.artifacts",
                };
                let message = format!(
                    "cannot be a candidate, since the evaluator can import {file} as one of the \
                     task's own files; leave it out, or {remedy}"
                );
                return Err(Error::invalid(given, message));
            }
            admitted.push(real);
        }
        admitted.iter().try_for_each(|path| self.candidates.add(path))
    }

    /// The name of something private inside the canonical `directory`.
    fn private_in(&self, directory: &Path) -> Option<&'static str> {
        let found = self.private.iter().rfind(|(_, private)| private.starts_with(directory));
        found.map(|(name, _)| *name)
    }

    /// Opens a program, unless it holds something that a candidate must not see.
    pub(crate) fn program(&self, path: &Path) -> Result<Program> {
        if let Some(name) = path.canonicalize().ok().and_then(|real| self.private_in(&real)) {
            let message = format!(
                "contains {name}, which a candidate must not see; \
                 move the program into a directory of its own, or name its source file"
            );
            return Err(Error::invalid(path, message));
        }
        Ok(Program::open_in(path, &self.policy.languages())?)
    }

    /// An error in the task, or in what was asked of it.
    pub(crate) fn invalid(&self, message: impl Into<String>) -> Error {
        Error::invalid(&self.given, message)
    }
}

fn make_out(out: &Path) -> Result<PathBuf> {
    fs::create_dir_all(out).and_then(|()| out.canonicalize()).map_err(|error| {
        Error::invalid(out, format!("cannot be made: {error}; name another --out"))
    })
}
