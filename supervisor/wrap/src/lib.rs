//! Runs an evaluator that expects to import its program, as ShinkaEvolve's and OpenEvolve's do.
//!
//! It imports a stand-in, which forwards to the program in the other jail. The Python of both sides
//! is in `candidate-runtime`.

mod evaluator;
mod folder;
mod missing;
mod program;
mod results;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use evaluator::Parts;
pub use folder::EvaluatorFolder;
use missing::Surroundings;
use parlatory_broker::{OnFault, Resets};
use parlatory_common::{Result, Step, unreadable};
use parlatory_record::{Compute, Kind, Mode, Plane, Policy, ScoringLimits};
use parlatory_runner::{Cancel, Inputs, RunOptions, RunResult, RunSpec, Runner};
use parlatory_runtime::tokens::mentions;
use parlatory_runtime::{Interpreter, PythonRuntime};
use parlatory_store::{Candidates, HashCache, Program, ResultFile};
pub use program::program_file;
use results::DriverReport;
pub use results::{Observed, WrapResults};
use serde_json::{Map, Value};

const STAGING: &str = "write the run's files into the store";

/// One wrapped evaluator on one program.
pub struct Wrap<'a> {
    pub folder: &'a EvaluatorFolder,
    pub program: &'a Path,
    /// Where the caller will put the results. It exists.
    pub results: &'a Path,
    /// Files and directories that the program gets a copy of.
    pub shared: &'a [PathBuf],
    /// What to call. Without one, the evaluator's source decides.
    pub function: Option<&'a str>,
    pub arguments: &'a [String],
    pub allow_non_finite: bool,
    pub worst_score: f64,
    pub compute: Compute,
    pub call_timeout: Option<Duration>,
    pub options: &'a WrapOptions,
    pub cancel: &'a Cancel,
    /// Whether it stands for one of many evaluations in a process, which imports a library once.
    pub is_resident: bool,
}

/// What most evaluators do without.
#[derive(Clone, Default)]
pub struct WrapOptions {
    /// Whether any call may change its arguments, and not only one that returns `None`.
    pub allow_in_place: bool,
    /// Whether the evaluation goes on when a measurement of the program would be wrong.
    pub ignore_meters: bool,
    /// Whether the program runs in the evaluator's jail, where the score is not protected.
    pub one_jail: bool,
    /// The evaluator's further variables and paths. The program gets neither.
    pub environment: BTreeMap<String, String>,
    pub mounts: Vec<PathBuf>,
    /// For the evaluator's function.
    pub keywords: Map<String, Value>,
}

impl Wrap<'_> {
    /// An error means that there was no run.
    pub fn run(
        &self,
        runner: &Runner,
        interpreter: &Interpreter,
    ) -> Result<(RunResult, WrapResults)> {
        // The program's objects live in one process, so the run has one episode. It cannot outlast
        // a fault.
        let mut policy = Policy { on_fault: OnFault::Void, ..runner.policy().clone() };
        for given in &self.options.mounts {
            let path = fs::metadata(given).and_then(|_| path::absolute(given));
            policy.evaluator.mounts.push(path.map_err(|error| unreadable(given, error))?);
        }

        let source = program::source(self.program, self.folder, self.options.one_jail)?;
        let stage = tempfile::tempdir_in(runner.session().path()).step(STAGING)?;
        let staged = stage.path().join("program");
        let mut private = vec![runner.store().dir().to_owned()];
        private.extend(runner.session().named_key.clone());
        private.extend(self.results.canonicalize());
        // `--results_dir .` must not hide the evaluator from itself.
        private.retain(|path| !self.folder.path.starts_with(path));
        let program = &program::stage(&staged, &source, self.shared, self.folder, &private)?;
        let candidates = Candidates::in_store(runner.store().dir());
        candidates.add(&source)?;
        let stand_in = self.stand_in(&source, interpreter);
        let trusted = self.shared.iter().flat_map(fs::canonicalize);
        let trusted: Vec<_> = trusted.chain([self.folder.evaluator.clone()]).collect();
        let hidden = [&private[..], std::slice::from_ref(&source)].concat();
        let hashes = HashCache::in_store(runner.store().dir().into());
        let view = self.folder.view(hidden, &trusted, &candidates, &hashes)?;
        view.check_paths(&self.folder.path)?;
        let script = fs::read_to_string(&self.folder.evaluator).unwrap_or_default();
        view.check_shadowing(&self.folder.path, interpreter, |path, _| {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            !trusted.iter().any(|it| it == path) && mentions(&script, &name)
        })?;
        let working_directory = &self.working_directory(&policy, &private);
        let languages = policy.languages();
        let in_view = languages.iter().filter(|_| self.options.one_jail);
        let evaluator = self.evaluator(Parts {
            view,
            stand_in: &stand_in,
            program,
            working_directory,
            call_timeout_seconds: policy
                .run_limits(self.compute, None, self.call_timeout)
                .call_timeout_seconds,
            // One that the host lacks is missed as it would be natively.
            toolchains: in_view.flat_map(|(name, _)| runner.toolchain(name)).collect(),
        })?;
        let mut unseen = vec![self.folder.path.clone(), runner.session().store.dir().to_owned()];
        unseen.extend_from_slice(&private);
        let inputs = Inputs::survey(runner.store(), &policy, Some(interpreter), None, &unseen);
        let inputs = &inputs.unwatched();
        let limits = ScoringLimits::of(&policy, self.compute, self.call_timeout);
        let conditions = &inputs.conditions(
            &evaluator.digest,
            &evaluator.task_digest,
            &limits,
            Some(interpreter),
        );

        let candidates = evaluator.hidden_candidates.iter().map(|it| self.folder.path.join(it));
        let surroundings = Surroundings {
            evaluator: &self.folder.evaluator,
            program: &source,
            working_directory,
            private: &private,
            trusted: &trusted,
            mounts: &self.options.mounts,
            candidates: &candidates.collect::<Vec<_>>(),
        };
        let report = RefCell::new(None);
        let judge = |files: &[ResultFile]| {
            let mut report = report.borrow_mut();
            report.insert(DriverReport::read(files, &surroundings)?).judge(self.worst_score)
        };
        let finished = runner.run(&RunSpec {
            kind: Kind::Wrap,
            plane: Plane::Search,
            mode: Mode::Production,
            task: &format!("wrap:{}", self.folder.evaluator.display()),
            program: &self.program.to_string_lossy(),
            evaluator: &evaluator,
            interpreter,
            judge: &judge,
            snapshot: &runner.session().snapshot(&Program::open(&staged)?)?,
            runtime: &PythonRuntime::with_adapter(interpreter),
            policy: &policy,
            compute: self.compute,
            resets: Resets::Open { limit: 1 },
            conditions,
            inputs,
            hidden: &private,
            options: RunOptions {
                call_timeout: self.call_timeout,
                cold: self.options.one_jail,
                // An evaluator that times the program's import must find it as slow as natively.
                preload_only_with: evaluator.imports.sources.as_ref().filter(|_| !self.is_resident),
                cancel: self.cancel.clone(),
                ..RunOptions::default()
            },
        })?;
        let outputs = WrapResults::of(&finished, report.into_inner(), self.worst_score);
        Ok((finished, outputs))
    }

    /// Where the evaluator finds the stand-in for the canonical `program`: in its own place, so that
    /// an import by name works. But one that is named like a library would answer in that one's stead.
    fn stand_in(&self, program: &Path, interpreter: &Interpreter) -> PathBuf {
        let place = if program.starts_with(&self.folder.path) {
            program.to_owned()
        } else {
            self.stand_ins().join(self.program.file_name().unwrap_or_default())
        };
        let name = place.file_stem().unwrap_or_default().to_string_lossy();
        if place.extension().is_some_and(|it| it == "py")
            && interpreter.is_library(&name, &self.folder.path)
        {
            return self.stand_ins().join(format!("candidate_{name}.py"));
        }
        place
    }

    /// The user's, if the evaluator has anything to find from there. Otherwise its own folder.
    fn working_directory(&self, policy: &Policy, private: &[PathBuf]) -> PathBuf {
        let folder = &self.folder.path;
        let leads_there = |here: &PathBuf| {
            let mut shown = policy.evaluator.mounts.iter().chain([folder]);
            let is_hidden = private.iter().any(|it| here.starts_with(it));
            here.parent().is_some()
                && (shown.any(|it| it.starts_with(here)) || here.starts_with(folder) && !is_hidden)
        };
        env::current_dir().ok().filter(leads_there).unwrap_or_else(|| folder.clone())
    }
}
