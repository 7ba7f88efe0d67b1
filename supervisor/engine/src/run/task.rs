//! Runs programs against a task's own evaluator.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parlatory_broker::Resets;
use parlatory_jail::{Access, Tree};
use sha2::{Digest, Sha256};

use super::job::Executable;
use super::stamp::Stamp;
use super::{Evaluator, Finished, Job, Runner, plan, public_artifacts};
use crate::Interpreter;
use crate::error::{Error, Result};
use crate::record::Blame;
use crate::store::Book;
use crate::task::results::{self, ResultFile};
use crate::task::{Entry, Mode, Plane, Program, Task, View, view};

const PLANE: Plane = Plane::Search;
const TASK: &str = "/task";
const PUBLIC_ARTIFACTS: &str = "/public-artifacts";

/// A task's search plane, ready for any number of programs.
pub struct TaskRunner<'a> {
    runner: &'a Runner,
    task: Task,
    given: String,
    mode: Mode,
    interpreter: Interpreter,
    evaluator: Evaluator,
    /// Of the evaluator's code and data, which are mounted live.
    stamp: Stamp,
    /// What no program may contain, with a name for each.
    private: Vec<(&'static str, PathBuf)>,
    hidden: Vec<PathBuf>,
}

impl<'a> TaskRunner<'a> {
    /// `given` is the path that `task` was loaded from. `out` holds every run's directory.
    pub fn new(
        runner: &'a Runner,
        task: Task,
        given: &Path,
        mode: Mode,
        interpreter: Interpreter,
        out: Option<&Path>,
    ) -> Result<Self> {
        let mut private = vec![("the store", runner.store().dir().to_owned())];
        private.extend(out.map(make_out).transpose()?.map(|out| ("--out", out)));
        let key = runner.host.policy.signing_key.iter();
        private.extend(
            key.flat_map(std::fs::canonicalize)
                .map(|key| ("the signing key", key)),
        );
        let taken = |path: &Path| path == task.dir || path.starts_with(task.dir.join("resources"));
        if let Some((name, _)) = private.iter().find(|(_, path)| taken(path)) {
            let message = format!("would get {name} among its own files; name another directory");
            return Err(Error::invalid(given, message));
        }
        let mut hidden: Vec<_> = private.iter().map(|(_, path)| path.clone()).collect();

        // An environment inside the task is shown as an interpreter, not as the task's files.
        let left_out = [
            hidden.clone(),
            Vec::from_iter(interpreter.prefix().canonicalize()),
        ];
        let view = view(&task, PLANE, &left_out.concat())
            .map_err(|error| Error::invalid(given, format!("cannot be read: {error}")))?;
        let mounted = view.entries.iter().filter_map(|entry| match entry {
            Entry::Tree(path) => Some(task.dir.join(path)),
            _ => None,
        });
        let stamp = Stamp::take(task.dir.join(PLANE.resources()), &Vec::from_iter(mounted));
        let mut evaluator = evaluator(&task, view, mode, &interpreter);
        if let Some(name) = &task.contract.public_artifact_bundle {
            let bundle = public_artifacts::find(name, &task.dir)?;
            (evaluator.tree).bind(
                &bundle,
                Path::new(PUBLIC_ARTIFACTS).join(name),
                Access::Owner,
            );
            (evaluator.environment)
                .insert(public_artifacts::VARIABLE.into(), PUBLIC_ARTIFACTS.into());
            evaluator.private.push(bundle);
        }
        hidden.push(task.dir.clone());
        private.push(("the task", task.dir.clone()));
        Ok(Self {
            runner,
            task,
            given: given.display().to_string(),
            mode,
            interpreter,
            evaluator,
            stamp,
            private,
            hidden,
        })
    }

    pub fn run(&self, path: &Path, out: Option<&Path>) -> Result<Finished> {
        let real = path.canonicalize().ok();
        let inside = |private: &Path| real.as_ref().is_some_and(|real| private.starts_with(real));
        if let Some((name, _)) = self.private.iter().rfind(|(_, private)| inside(private)) {
            let message = format!(
                "contains {name}, which a candidate must not see; \
                 move the program into a directory of its own, or name its .py file"
            );
            return Err(Error::invalid(path, message));
        }
        self.unchanged()?;
        let snapshot = self.runner.snapshot(&Program::open(path)?)?;
        let terms = self.task.contract.plane(PLANE);
        let judge = |files: &[ResultFile]| {
            self.unchanged()
                .map_err(|error| (Blame::Host, error.to_string()))?;
            results::validate(files, &terms.metrics, PLANE, self.mode)
                .map_err(|reason| (Blame::Evaluator, reason))
        };
        self.runner.run(&Job {
            book: Book::Search,
            plane: PLANE,
            mode: self.mode,
            task: &self.given,
            program: &path.to_string_lossy(),
            evaluator: &self.evaluator,
            snapshot: &snapshot,
            interpreter: &self.interpreter,
            compute: terms.compute,
            reset_timeout: None,
            call_timeout: None,
            resets: Resets::Declared(terms.resets(self.mode).to_vec()),
            hidden: &self.hidden,
            out,
            judge: &judge,
        })
    }

    /// A score must never carry the digests of other files than those that gave it.
    fn unchanged(&self) -> Result<()> {
        self.stamp.changed().map_or(Ok(()), |path| {
            let cause = format!(
                "{} changed after it was hashed; run the command again",
                path.display()
            );
            Err(Error::host("vouch for the task", cause))
        })
    }
}

fn make_out(out: &Path) -> Result<PathBuf> {
    (std::fs::create_dir_all(out).and_then(|()| out.canonicalize())).map_err(|error| {
        Error::invalid(out, format!("cannot be made: {error}; name another --out"))
    })
}

/// The paths, arguments and variables that the upstream harness gives an evaluator.
fn evaluator(task: &Task, view: View, mode: Mode, interpreter: &Interpreter) -> Evaluator {
    let (mut tree, at) = (Tree::default(), Path::new(TASK));
    for entry in view.entries {
        match entry {
            Entry::Tree(path) => tree.bind(task.dir.join(&path), at.join(path), Access::Owner),
            Entry::Directory(path) => tree.directory(at.join(path)),
            Entry::Link { path, target } => tree.link(at.join(path), target),
        }
    }
    // There is no image. The interpreter is what stands in its place.
    let image = format!(
        "sha256:{}",
        hex::encode(Sha256::digest(&interpreter.digest))
    );
    let mut environment = BTreeMap::from([
        ("TASK_EVALUATION_PLANE".into(), PLANE.to_string()),
        ("TASK_SOURCE_DIR".into(), TASK.into()),
        ("AGENTIC_EVALUATOR_IMAGE_ID".into(), image),
    ]);
    let flag = match mode {
        Mode::Production => None,
        Mode::Smoke => Some("AGENTIC_TASK_DRAFT_SMOKE"),
        Mode::Qualification => Some("AGENTIC_TASK_QUALIFICATION"),
    };
    environment.extend(flag.map(|name| (name.into(), "1".into())));
    let script = format!("{TASK}/{}", PLANE.evaluator());
    let arguments = [
        &script,
        "--program_path",
        plan::PROXY,
        "--results_dir",
        plan::RESULTS,
    ];
    Evaluator {
        executable: Executable::Python,
        arguments: arguments.map(Into::into).into(),
        tree,
        private: Vec::new(),
        environment,
        task_digest: task.digest.clone(),
        digest: view.digest,
        code: view.code,
    }
}
