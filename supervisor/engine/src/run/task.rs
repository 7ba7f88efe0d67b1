//! Runs programs against a task's own evaluator.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use parlatory_broker::Resets;
use parlatory_jail::{Access, Tree};
use sha2::{Digest, Sha256};

use super::job::Executable;
use super::{Evaluator, Finished, HeldOut, Job, Runner, plan};
use crate::error::Result;
use crate::record::{Blame, Conditions, Kind};
use crate::stamp::{self, Stamp};
use crate::store::{Book, Candidates, Snapshot};
use crate::task::results::{self, ResultFile};
use crate::task::{Entry, Mode, Plane, Task, View, public_artifacts, stray};
use crate::{Inputs, Interpreter, Setting};

const TASK: &str = "/task";
pub(super) const SMOKE_VARIABLE: &str = "AGENTIC_TASK_DRAFT_SMOKE";
const PUBLIC_ARTIFACTS: &str = "/public-artifacts";

/// One plane of a task, ready for any number of programs.
pub struct TaskRunner<'a> {
    pub(super) runner: &'a Runner,
    pub(super) setting: Setting,
    plane: Plane,
    pub(super) mode: Mode,
    pub(super) interpreter: Interpreter,
    pub(super) evaluator: Evaluator,
    pub(super) conditions: Conditions,
    inputs: Inputs,
    /// Of the evaluator's code and data, which are mounted live.
    stamp: Stamp,
    hidden: Vec<PathBuf>,
}

impl<'a> TaskRunner<'a> {
    /// The search plane, for these `programs`. `given` is the path that `task` was loaded from.
    /// `out` holds every run's directory.
    pub fn new(
        runner: &'a Runner,
        task: Task,
        given: &Path,
        programs: &[PathBuf],
        mode: Mode,
        interpreter: Interpreter,
        out: Option<&Path>,
    ) -> Result<Self> {
        let (store, policy) = (runner.store(), &runner.host.policy);
        let setting = Setting::new(store, policy, task, given, Some(&interpreter), out)?;
        setting.admit(programs)?;
        Self::on(Plane::Search, runner, setting, mode, interpreter)
    }

    pub(super) fn on(
        plane: Plane,
        runner: &'a Runner,
        setting: Setting,
        mode: Mode,
        interpreter: Interpreter,
    ) -> Result<Self> {
        let (task, (view, fingerprint)) = (&setting.task, setting.survey(plane)?);
        let known = Candidates::in_store(runner.store().dir());
        stray::check_shadowing(&view, &task.dir, &interpreter, |_, text| {
            stray::mentions(text, "handle") || known.has_text(text.as_bytes())
        })?;
        let mounted = view.entries.iter().filter_map(|entry| match entry {
            Entry::Tree(path) => Some(task.dir.join(path)),
            _ => None,
        });
        let stamp = Stamp::take(mounted.collect(), HashSet::new());
        let bundle = setting.bundle()?;
        let (conditions, inputs) = setting.conditions(plane, &view, bundle.as_deref());
        let mut evaluator = evaluator(task, view, plane, mode, &interpreter);
        evaluator.fingerprint = Some(fingerprint);
        if let Some((name, bundle)) = task.contract.public_artifact_bundle.as_ref().zip(bundle) {
            (evaluator.tree).bind(
                &bundle,
                Path::new(PUBLIC_ARTIFACTS).join(name),
                Access::Owner,
            );
            (evaluator.environment)
                .insert(public_artifacts::VARIABLE.into(), PUBLIC_ARTIFACTS.into());
            evaluator.private.push(bundle);
        }
        Ok(Self {
            runner,
            hidden: setting.hidden(),
            setting,
            plane,
            mode,
            interpreter,
            evaluator,
            conditions,
            inputs,
            stamp,
        })
    }

    pub fn run(&self, path: &Path, out: Option<&Path>) -> Result<Finished> {
        let (name, snapshot) = self.named(path)?;
        self.start(&name, &snapshot, out, None)
    }

    /// What a record calls the program at `path`, and a snapshot of it.
    pub(super) fn named(&self, path: &Path) -> Result<(String, Snapshot)> {
        let snapshot = self.runner.snapshot(&self.setting.program(path)?)?;
        Ok((path.display().to_string(), snapshot))
    }

    /// Runs a snapshot, which the record calls `program`.
    pub(super) fn start(
        &self,
        program: &str,
        snapshot: &Snapshot,
        out: Option<&Path>,
        held_out: Option<&HeldOut>,
    ) -> Result<Finished> {
        self.unchanged()?;
        let terms = self.setting.task.contract.plane(self.plane);
        let judge = |files: &[ResultFile]| {
            self.unchanged()
                .map_err(|error| (Blame::Host, error.to_string()))?;
            results::validate(files, &terms.metrics, self.plane, self.mode)
                .map_err(|reason| (Blame::Evaluator, reason))
        };
        self.runner.run(&Job {
            kind: Kind::Task,
            conditions: &self.conditions,
            inputs: &self.inputs,
            book: Book::of(self.plane),
            plane: self.plane,
            mode: self.mode,
            task: &self.setting.given.to_string_lossy(),
            program,
            evaluator: &self.evaluator,
            snapshot,
            interpreter: &self.interpreter,
            compute: terms.compute,
            reset_timeout: None,
            call_timeout: None,
            resets: Resets::Declared(terms.resets(self.mode).to_vec()),
            hidden: &self.hidden,
            out,
            held_out,
            judge: &judge,
        })
    }

    fn unchanged(&self) -> Result<()> {
        self.stamp.check()?;
        // The one attempt is worth reading every file again.
        let task = &self.setting.task;
        if (self.plane, self.mode) == (Plane::Final, Mode::Production)
            && !Task::load(&task.dir, self.plane).is_ok_and(|now| now.digest == task.digest)
        {
            return Err(stamp::changed_since_hashing(&task.dir));
        }
        Ok(())
    }
}

/// Shows the `entries` of a view of `dir` under `at`.
pub(super) fn mounts(entries: Vec<Entry>, dir: &Path, at: &Path) -> Tree {
    let mut tree = Tree::default();
    for entry in entries {
        match entry {
            Entry::Tree(path) => tree.bind(dir.join(&path), at.join(path), Access::Owner),
            Entry::Empty(path) => tree.file(at.join(path), ""),
            Entry::Directory(path) => tree.directory(at.join(path)),
            Entry::Link { path, target } => tree.link(at.join(path), target),
        }
    }
    tree
}

/// The paths, arguments and variables that the upstream harness gives an evaluator.
fn evaluator(
    task: &Task,
    view: View,
    plane: Plane,
    mode: Mode,
    interpreter: &Interpreter,
) -> Evaluator {
    let tree = mounts(view.entries, &task.dir, Path::new(TASK));
    // There is no image. The interpreter is what stands in its place.
    let image = format!(
        "sha256:{}",
        hex::encode(Sha256::digest(&interpreter.digest))
    );
    let mut environment = BTreeMap::from([
        ("TASK_EVALUATION_PLANE".into(), plane.to_string()),
        ("TASK_SOURCE_DIR".into(), TASK.into()),
        ("AGENTIC_EVALUATOR_IMAGE_ID".into(), image),
    ]);
    let flag = match mode {
        Mode::Production => None,
        Mode::Smoke => Some(SMOKE_VARIABLE),
        Mode::Qualification => Some("AGENTIC_TASK_QUALIFICATION"),
    };
    environment.extend(flag.map(|name| (name.into(), "1".into())));
    let script = format!("{TASK}/{}", plane.evaluator());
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
        fingerprint: None,
        candidates: view.candidates,
    }
}
