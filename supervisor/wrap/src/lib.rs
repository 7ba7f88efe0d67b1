//! Runs an evaluator that expects to import its program, as ShinkaEvolve's and OpenEvolve's do.
//!
//! It imports a stand-in, which forwards to the program in the other jail. The Python of both sides
//! is in `candidate-runtime`.

mod folder;
mod program;
mod results;

use std::cell::RefCell;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use folder::EvaluatorFolder;
use parlatory_broker::{OnFault, Resets};
use parlatory_common::{Error, Result, Step};
use parlatory_record::{Compute, Kind, Mode, Plane, Policy, ScoringLimits};
use parlatory_runner::view::View;
use parlatory_runner::{Evaluator, RunOptions, RunResult, RunSpec, Runner};
use parlatory_runtime::python::Embedded;
use parlatory_runtime::tokens::mentions;
use parlatory_runtime::{CODE_DIRECTORY, Interpreter, PythonRuntime, embed};
use parlatory_store::{Candidates, Program, ResultFile};
pub use program::PROGRAM_FILE;
use results::DriverReport;
pub use results::WrapResults;
use serde::Serialize;

const CODEC: Embedded = embed!("shared", "wrap_codec.py");
const ADAPTER: Embedded = embed!("candidate", "wrap_adapter.py");
const DRIVER: Embedded = embed!("evaluator", "wrap_driver.py");
const STAND_IN: Embedded = embed!("evaluator", "stand_in.py");
const LIBRARY: [Embedded; 5] = [
    CODEC,
    DRIVER,
    embed!("evaluator", "wrap_module.py"),
    embed!("evaluator", "wrap_notes.py"),
    embed!("evaluator", "wrap_remote.py"),
];
const STAND_INS: &str = "/stand-in";
const SETTINGS: &str = ".wrap.json";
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
}

/// What `wrap_notes.py` reads. It is kept with the evaluator's files.
#[derive(Serialize)]
struct Settings<'a> {
    evaluator: &'a Path,
    working_directory: PathBuf,
    function: Option<&'a str>,
    arguments: &'a [String],
    shared: Vec<String>,
    allow_non_finite: bool,
}

impl Wrap<'_> {
    /// An error means that there was no run.
    pub fn run(
        &self,
        runner: &Runner,
        interpreter: &Interpreter,
    ) -> Result<(RunResult, WrapResults)> {
        // The program's objects live in one process, so the run has one episode. It cannot outlast
        // a fault, and nothing is gained by preparing another.
        let policy = Policy { on_fault: OnFault::Void, ..runner.policy().clone() };

        let source = program::source(self.program, self.folder)?;
        let stage = tempfile::tempdir_in(runner.session().path()).step(STAGING)?;
        let staged = stage.path().join("program");
        let mut private = vec![runner.store().dir().to_owned()];
        private.extend(runner.session().named_key.clone());
        private.extend(self.results.canonicalize());
        // `--results_dir .` must not hide the evaluator from itself.
        private.retain(|path| !self.folder.path.starts_with(path));
        let shared = program::stage(&staged, &source, self.shared, self.folder, &private)?;
        let candidates = Candidates::in_store(runner.store().dir());
        candidates.add(&source)?;
        let stand_in = self.stand_in(&source, interpreter);
        let trusted = self.shared.iter().flat_map(fs::canonicalize);
        let trusted: Vec<_> = trusted.chain([self.folder.evaluator.clone()]).collect();
        let view = self.folder.view([&private[..], &[source]].concat(), &trusted, &candidates)?;
        view.check_paths(&self.folder.path)?;
        let script = fs::read_to_string(&self.folder.evaluator).unwrap_or_default();
        view.check_shadowing(&self.folder.path, interpreter, |path, _| {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            !trusted.iter().any(|it| it == path) && mentions(&script, &name)
        })?;
        let evaluator = self.evaluator(view, &stand_in, shared, stage.path())?;
        let unseen = [&private[..], std::slice::from_ref(&self.folder.path)].concat();
        let inputs = &runner.inputs(interpreter, &unseen).unwatched();
        let limits = ScoringLimits::of(&policy, self.compute, self.call_timeout);
        let conditions = &inputs.conditions(
            &evaluator.digest,
            &evaluator.task_digest,
            &limits,
            Some(interpreter),
        );

        let report = RefCell::new(None);
        let judge = |files: &[ResultFile]| {
            let mut report = report.borrow_mut();
            report.insert(DriverReport::read(files)?).judge(self.worst_score)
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
            runtime: &PythonRuntime::new(interpreter),
            policy: &policy,
            compute: self.compute,
            resets: Resets::Open { limit: 1 },
            conditions,
            inputs,
            hidden: &private,
            options: RunOptions {
                call_timeout: self.call_timeout,
                cold: true,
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
            Path::new(STAND_INS).join(self.program.file_name().unwrap_or_default())
        };
        let name = place.file_stem().unwrap_or_default().to_string_lossy();
        if interpreter.is_library(&name, &self.folder.path) {
            return Path::new(STAND_INS).join(format!("candidate_{name}.py"));
        }
        place
    }

    /// The folder keeps its host path, so that the paths in an evaluator still hold.
    fn evaluator(
        &self,
        view: View,
        stand_in: &Path,
        shared: Vec<String>,
        stage: &Path,
    ) -> Result<Evaluator> {
        let folder = &self.folder.path;
        let mut tree = view.mounts(folder, folder);
        tree.file(stand_in, STAND_IN.1);
        for (name, text) in LIBRARY {
            tree.file(Path::new(CODE_DIRECTORY).join(name), text);
        }

        let settings = serde_json::to_string_pretty(&Settings {
            evaluator: &self.folder.evaluator,
            working_directory: env::current_dir().unwrap_or_else(|_| folder.clone()),
            function: self.function,
            arguments: self.arguments,
            shared,
            allow_non_finite: self.allow_non_finite,
        });
        let settings = settings.map_err(|error| Error::invalid(folder, error.to_string()))?;
        let (mut code, copy) = (view.code, stage.join(SETTINGS));
        fs::write(&copy, &settings)
            .and_then(|()| code.add(SETTINGS, File::open(&copy)?))
            .step(STAGING)?;
        tree.file(Path::new(CODE_DIRECTORY).join(SETTINGS), settings);

        Ok(Evaluator {
            arguments: vec![
                format!("{CODE_DIRECTORY}/{}", DRIVER.0),
                stand_in.display().to_string(),
            ],
            tree,
            private: vec![folder.clone()],
            task_digest: view.digest,
            digest: parlatory_record::digest(&code.index()),
            code,
            hidden_candidates: view.candidates,
            how_to_trust: "name it with --share",
            ..Evaluator::default()
        })
    }
}
