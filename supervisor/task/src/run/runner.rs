//! Runs programs against a task's own evaluator.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parlatory_common::Result;
use parlatory_jail::Access;
use parlatory_record::languages::PYTHON;
use parlatory_record::{Blame, Conditions, Kind, Mode, Plane};
use parlatory_runner::changes::ChangeDetector;
use parlatory_runner::view::{Entry, View};
use parlatory_runner::{
    Evaluator, Inputs, PROXY_PATH, RESULTS_PATH, RunOptions, RunResult, RunSpec, Runner, changes,
};
use parlatory_runtime::tokens::mentions;
use parlatory_runtime::{EvaluatorImports, Interpreter, PythonRuntime, Toolchain};
use parlatory_store::{ResultFile, Snapshot};
use sha2::{Digest, Sha256};

use crate::context::TaskContext;
use crate::format::{Task, public_artifacts};

pub(super) const TASK: &str = "/task";
pub(crate) const SMOKE_VARIABLE: &str = "AGENTIC_TASK_DRAFT_SMOKE";
const PUBLIC_ARTIFACTS: &str = "/public-artifacts";
/// A simple task's evaluator cannot time the start of a program in another language.
const SIMPLE_RESET_TIMEOUT: Duration = Duration::from_secs(10);

/// One plane of a task, ready for any number of programs.
pub struct TaskRunner<'a> {
    pub(crate) runner: &'a Runner,
    pub(crate) context: TaskContext,
    plane: Plane,
    pub(crate) mode: Mode,
    pub(crate) interpreter: Interpreter,
    pub(crate) evaluator: Evaluator,
    pub(crate) conditions: Conditions,
    inputs: Inputs,
    /// Watches the evaluator's code and data, which are mounted live.
    change_detector: ChangeDetector,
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
        let context = TaskContext::of(runner, task, given, &interpreter, out)?;
        context.register_candidates(programs)?;
        let mut plane = Self::on_plane(Plane::Search, runner, context, mode, interpreter)?;
        plane.list_hidden(None);
        Ok(plane)
    }

    /// Call `list_hidden` before the first run.
    pub(crate) fn on_plane(
        plane: Plane,
        runner: &'a Runner,
        context: TaskContext,
        mode: Mode,
        interpreter: Interpreter,
    ) -> Result<Self> {
        let task = &context.task;
        let (view, fingerprint) = context.view_and_fingerprint(plane)?;

        view.check_shadowing(&task.dir, &interpreter, |_, text| {
            task.contract.simple.is_some()
                || mentions(text, "handle")
                || context.candidates.has_text(text.as_bytes())
        })?;
        let mounted = view.entries.iter().filter_map(|entry| match entry {
            Entry::Tree(path) => Some(task.dir.join(path)),
            _ => None,
        });
        let change_detector = ChangeDetector::take(mounted.collect(), HashSet::new());
        let bundle = context.bundle()?;
        let (conditions, inputs) = context.conditions(plane, &view, bundle.as_deref());
        tracing::debug!(%plane, %mode, conditions = conditions.id(), "determined the conditions");
        let mut evaluator = evaluator(task, view, plane, mode, &interpreter);
        evaluator.fingerprint = Some(fingerprint);
        let script = if task.contract.simple.is_some() { Plane::Search } else { plane }.evaluator();
        evaluator.preload_imports_of(&task.dir, script.as_ref());
        if let Some(terms) = task.contract.simple {
            super::simple::adapt(&mut evaluator, task, terms, plane);
        }
        if let Some((name, bundle)) = task.contract.public_artifact_bundle.as_ref().zip(bundle) {
            evaluator.tree.bind(&bundle, Path::new(PUBLIC_ARTIFACTS).join(name), Access::Owner);
            evaluator
                .environment
                .insert(public_artifacts::VARIABLE.into(), PUBLIC_ARTIFACTS.into());
            evaluator.private.push(bundle);
        }
        Ok(Self {
            runner,
            hidden: context.hidden(),
            context,
            plane,
            mode,
            interpreter,
            evaluator,
            conditions,
            inputs,
            change_detector,
        })
    }

    /// What a record calls the program at `path`, and a snapshot of it.
    pub(crate) fn snapshot(&self, path: &Path) -> Result<(String, Snapshot)> {
        let snapshot = self.runner.session().snapshot(&self.context.program(path)?)?;
        Ok((path.display().to_string(), snapshot))
    }

    /// Makes one run of the program at `path`.
    pub fn run(&self, path: &Path, options: RunOptions<'_>) -> Result<RunResult> {
        let (name, snapshot) = self.snapshot(path)?;
        self.start(&name, &snapshot, options)
    }

    /// The toolchain of a program with this entrypoint. Python has none but the interpreter.
    pub(crate) fn toolchain(&self, entrypoint: &Path) -> Result<Option<Arc<Toolchain>>> {
        match self.context.policy.languages().of_entrypoint(entrypoint) {
            PYTHON => Ok(None),
            language => self.runner.toolchain(language).map(Some),
        }
    }

    /// Runs a snapshot, which the record calls `program`.
    pub(crate) fn start(
        &self,
        program: &str,
        snapshot: &Snapshot,
        mut options: RunOptions<'_>,
    ) -> Result<RunResult> {
        self.check_unchanged()?;
        let contract = &self.context.task.contract;
        let judge = |files: &[ResultFile]| {
            self.check_unchanged().map_err(|error| (Blame::Host, error.to_string()))?;
            contract
                .results(files, self.plane, self.mode)
                .map_err(|reason| (Blame::Evaluator, reason))
        };
        let toolchain = self.toolchain(&snapshot.entrypoint)?;
        let mut python = PythonRuntime::new(&self.interpreter);
        if contract.simple.is_some() {
            python = PythonRuntime::with_adapter(&self.interpreter);
            options.reset_timeout.get_or_insert(SIMPLE_RESET_TIMEOUT);
        }
        self.runner.run(&RunSpec {
            kind: contract.simple.map_or(Kind::Task, |_| Kind::SimpleTask),
            plane: self.plane,
            mode: self.mode,
            task: &self.context.given.to_string_lossy(),
            program,
            evaluator: &self.evaluator,
            interpreter: &self.interpreter,
            judge: &judge,
            snapshot,
            runtime: match &toolchain {
                Some(toolchain) => &**toolchain,
                None => &python,
            },
            policy: &self.context.policy,
            compute: contract.plane(self.plane).compute,
            resets: contract.resets(self.plane, self.mode),
            conditions: &self.conditions,
            inputs: &self.inputs,
            hidden: &self.hidden,
            options,
        })
    }

    fn check_unchanged(&self) -> Result<()> {
        self.change_detector.check()?;
        // The one attempt is worth reading every file again.
        let task = &self.context.task;
        if (self.plane, self.mode) == (Plane::Final, Mode::Production)
            && !Task::load(&task.dir, self.plane).is_ok_and(|now| now.digest == task.digest)
        {
            return Err(changes::changed_since_hashing(&task.dir));
        }
        Ok(())
    }
}

/// The paths, arguments and variables that the upstream harness gives an evaluator.
fn evaluator(
    task: &Task,
    view: View,
    plane: Plane,
    mode: Mode,
    interpreter: &Interpreter,
) -> Evaluator {
    let tree = view.mounts(&task.dir, Path::new(TASK));
    // There is no container image, so the interpreter's digest is used instead.
    let image = format!("sha256:{}", hex::encode(Sha256::digest(&interpreter.digest)));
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
    let arguments = [&script, "--program_path", PROXY_PATH, "--results_dir", RESULTS_PATH];
    Evaluator {
        arguments: arguments.map(Into::into).into(),
        tree,
        // The proxy needs the first two, and argparse imports the others as it parses.
        imports: EvaluatorImports {
            fixed: &["parlatory_wire", "socket", "locale", "shutil"],
            sources: None,
        },
        environment,
        task_digest: task.digest.clone(),
        digest: view.digest,
        code: view.code,
        hidden_candidates: view.candidates,
        how_to_trust: "add it to $.provenance.artifacts",
        ..Evaluator::default()
    }
}
