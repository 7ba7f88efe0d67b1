//! Runs an evaluator that expects to import its program, as ShinkaEvolve's and OpenEvolve's do.
//!
//! It imports a stand-in, which forwards to the program in the other jail. The Python of both sides
//! is in `candidate-runtime`.

mod folder;
mod grade;
mod program;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::env;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parlatory_broker::Resets;
use serde::Serialize;

pub use folder::Folder;
pub use grade::Grade;
pub use program::PROGRAM_FILE;

use super::job::Executable;
use super::{Evaluator, Finished, Job, Runner, task};
use crate::Interpreter;
use crate::error::{Error, Result, Step};
use crate::record::Kind;
use crate::store::{Book, Candidates};
use crate::task::results::ResultFile;
use crate::task::{Compute, Mode, Plane, Program, View, stray};
use grade::Report;

macro_rules! runtime {
    ($side:literal, $file:literal) => {
        (
            $file,
            include_str!(concat!(
                "../../../../../candidate-runtime/",
                $side,
                "/",
                $file
            )),
        )
    };
}

const CODEC: (&str, &str) = runtime!("shared", "wrap_codec.py");
const ADAPTER: (&str, &str) = runtime!("candidate", "wrap_adapter.py");
const DRIVER: (&str, &str) = runtime!("evaluator", "wrap_driver.py");
const STAND_IN: (&str, &str) = runtime!("evaluator", "stand_in.py");
const LIBRARY: [(&str, &str); 5] = [
    CODEC,
    DRIVER,
    runtime!("evaluator", "wrap_module.py"),
    runtime!("evaluator", "wrap_notes.py"),
    runtime!("evaluator", "wrap_remote.py"),
];
/// Where the library lies, beside the proxy.
const CODE: &str = "/broker-code";
const STAND_INS: &str = "/stand-in";
const SETTINGS: &str = ".wrap.json";
const STAGING: &str = "write the run's files into the store";

/// One wrapped evaluator on one program.
pub struct Wrap<'a> {
    pub folder: &'a Folder,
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
    pub fn run(&self, mut runner: Runner, interpreter: &Interpreter) -> Result<(Finished, Grade)> {
        // The program's objects live in one process, so the run has one episode. It cannot outlast
        // a fault, and nothing is gained by preparing another.
        runner.host.void_at_faults();
        runner.cold = true;

        let source = program::source(self.program, self.folder)?;
        let stage = tempfile::tempdir_in(runner.temporary_directory()).step(STAGING)?;
        let staged = stage.path().join("program");
        let mut private = vec![runner.store().dir().to_owned()];
        private.extend(runner.desk.named_key.clone());
        private.extend(self.results.canonicalize());
        // `--results_dir .` must not hide the evaluator from itself.
        private.retain(|path| !self.folder.path.starts_with(path));
        let shared = program::stage(&staged, &source, self.shared, self.folder, &private)?;
        let candidates = Candidates::in_store(runner.store().dir());
        candidates.add(&source)?;
        let stand_in = self.stand_in(&source, interpreter);
        let trusted = self.shared.iter().flat_map(fs::canonicalize);
        let trusted: Vec<_> = trusted.chain([self.folder.evaluator.clone()]).collect();
        let view = (self.folder).view([&private[..], &[source]].concat(), &trusted, &candidates)?;
        view.check_paths(&self.folder.path)?;
        let script = fs::read_to_string(&self.folder.evaluator).unwrap_or_default();
        stray::check_shadowing(&view, &self.folder.path, interpreter, |path, _| {
            let name = path.file_stem().unwrap_or_default().to_string_lossy();
            !trusted.iter().any(|it| it == path) && stray::mentions(&script, &name)
        })?;
        let evaluator = self.evaluator(view, &stand_in, shared, stage.path())?;
        let unseen = [&private[..], std::slice::from_ref(&self.folder.path)].concat();
        let inputs = &runner.inputs(interpreter, &unseen).unwatched();
        let digests = [evaluator.digest.as_str(), &evaluator.task_digest];
        let conditions = &runner.conditions(
            digests,
            self.compute,
            self.call_timeout,
            interpreter,
            inputs,
        );

        let report = RefCell::new(None);
        let judge = |files: &[ResultFile]| {
            let mut report = report.borrow_mut();
            report.insert(Report::read(files)?).judge(self.worst_score)
        };
        let finished = runner.run(&Job {
            kind: Kind::Wrap,
            conditions,
            inputs,
            book: Book::Search,
            plane: Plane::Search,
            mode: Mode::Production,
            task: &format!("wrap:{}", self.folder.evaluator.display()),
            program: &self.program.to_string_lossy(),
            evaluator: &evaluator,
            snapshot: &runner.snapshot(&Program::open(&staged)?)?,
            interpreter,
            compute: self.compute,
            reset_timeout: None,
            call_timeout: self.call_timeout,
            resets: Resets::Open { limit: 1 },
            hidden: &private,
            out: None,
            held_out: None,
            judge: &judge,
        })?;
        let grade = Grade::of(&finished, report.into_inner(), self.worst_score);
        Ok((finished, grade))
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
        let mut tree = task::mounts(view.entries, folder, folder);
        tree.file(stand_in, STAND_IN.1);
        for (name, text) in LIBRARY {
            tree.file(Path::new(CODE).join(name), text);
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
        tree.file(Path::new(CODE).join(SETTINGS), settings);

        Ok(Evaluator {
            executable: Executable::Python,
            arguments: vec![
                format!("{CODE}/{}", DRIVER.0),
                stand_in.display().to_string(),
            ],
            tree,
            private: vec![folder.clone()],
            environment: BTreeMap::new(),
            task_digest: view.digest,
            digest: crate::digest(&code.index()),
            code,
            fingerprint: None,
            candidates: view.candidates,
        })
    }
}
