//! Turns a problem and a sample into a run.

use std::cell::Cell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use parlatory_audit::ProgramDigests;
use parlatory_broker::{Call, Resets, Transcript};
use parlatory_common::{Error, Result, unreadable};
use parlatory_record::languages::PYTHON;
use parlatory_record::{Blame, Compute, Kind, Languages, Mode, Plane, Record};
use parlatory_runner::{Cancel, Episodes, Inputs, Judge, RunOptions, RunResult, RunSpec, Runner};
use parlatory_runtime::Interpreter;
use parlatory_store::{HashCache, Program, ResultFile, Snapshot};
use serde_json::Value;

use crate::code::{self, Form};
use crate::json::{Object, id_text};
use crate::package::{self, Derivation};
use crate::prepared::{Options, Prepared};
use crate::problem::{Problem, Protocol};
use crate::program_files::ProgramFiles;
use crate::runtime::SampleRuntime;
use crate::verdict::{self, Grade, Report, Verdict};

/// What a sample usually takes, for sizing a batch. Each problem sets its own limits.
pub const COMPUTE: Compute = Compute {
    evaluator_gpus: 0,
    candidate_gpus: 0,
    cpu_cores: 1,
    memory_gb: 1,
    wall_clock_seconds: 30,
    max_calls: 1,
};
const MAX_CODE_BYTES: usize = 16 << 20;
/// About how much memory the prepared problems may hold, and what each holds beside its tests.
const CACHE_BYTES: usize = 32 << 20;
const PREPARED_BYTES: usize = 96 << 10;
/// What an accepted submission gets for each case while a time limit is derived.
const DERIVING_SECONDS: f64 = 60.0;
const NO_CODE: &str = "raise SyntaxError('the response has no fenced block of code')\n";
/// Other names for languages, as data sets and fences spell them.
const ALIASES: [(&str, &str); 5] = [
    ("python3", PYTHON),
    ("nodejs", "javascript"),
    ("node", "javascript"),
    ("golang", "go"),
    ("cpp17", "cpp"),
];

pub struct Sample {
    /// What its record calls it.
    pub label: String,
    pub code: Code,
}

pub enum Code {
    /// Without a language, it is in the problem's, or else in Python.
    Text { text: String, form: Form, language: Option<String> },
    /// A source file or a directory.
    Path(PathBuf),
}

/// A sample as it is run.
pub(crate) enum Source {
    Text { extension: String, bytes: Vec<u8> },
    Files(ProgramFiles),
}

/// Empty until its problem has been prepared, for which others that need it wait.
type Slot = Arc<Mutex<Option<Arc<Prepared>>>>;

/// Grades any number of samples, from any number of threads.
pub struct Grader<'a> {
    pub(crate) runner: &'a Runner,
    pub(crate) interpreter: Interpreter,
    pub(crate) inputs: Inputs,
    pub(crate) hidden: Vec<PathBuf>,
    pub(crate) languages: Languages,
    /// A testlib checker and interactor for every problem.
    checkers: [Option<ProgramFiles>; 2],
    cache: Mutex<(HashMap<blake3::Hash, Slot>, usize)>,
}

impl<'a> Grader<'a> {
    /// No jail can read the `private` files, even if they lie among Python's packages.
    pub fn new(runner: &'a Runner, interpreter: Interpreter, private: &[PathBuf]) -> Self {
        // human-eval installs its problems, with their tests and solutions.
        let libraries =
            fs::read_dir(interpreter.prefix().join("lib")).into_iter().flatten().flatten();
        let installed = libraries.map(|it| it.path().join("site-packages/human_eval/data"));
        let hidden: Vec<_> =
            private.iter().cloned().chain(installed).flat_map(fs::canonicalize).collect();
        Self {
            // A trainer is often installed from a working tree, which its user goes on editing.
            inputs: runner.inputs(&interpreter, &hidden).unwatched(),
            languages: runner.policy().languages(),
            runner,
            interpreter,
            hidden,
            checkers: [None, None],
            cache: Mutex::default(),
        }
    }

    pub fn interpreter(&self) -> &Interpreter {
        &self.interpreter
    }

    pub(crate) fn with_checkers(self, paths: [&Option<PathBuf>; 2]) -> Result<Self> {
        let [checker, interactor] =
            paths.map(|it| it.as_deref().map(ProgramFiles::read).transpose());
        Ok(Self { checkers: [checker?, interactor?], ..self })
    }

    /// A problem in any shape, as JSON. Messages and records call it `name`.
    pub fn problem(&self, name: &str, text: &str, options: &Options) -> Result<Arc<Prepared>> {
        self.cached(name, text, options, || {
            let problem = Problem::parse(text).map_err(|why| Error::invalid(name.as_ref(), why))?;
            self.prepare(name, problem, options, false)
        })
    }

    /// The same, under the id that it has, which is null if it has none.
    pub fn named_problem(&self, text: &str, options: &Options) -> Result<(Value, Arc<Prepared>)> {
        let id = Object::parse(text).ok().and_then(|it| it.id());
        let name = id.as_ref().map_or("the problem".into(), id_text);
        Ok((id.unwrap_or_default(), self.problem(&name, text, options)?))
    }

    /// Starts both fork servers, and fails if this host cannot grade. Nothing is recorded.
    pub fn warm_up(&self) -> Result<()> {
        let problem =
            self.problem("a trial", r#"{"assert_case": ["f()"]}"#, &Options::default())?;
        let code = Code::Text { text: "def f(): 0".into(), form: Form::File, language: None };
        self.run_unrecorded(&problem, &Sample { label: "a trial".into(), code }, &verdict::judge)
            .map(drop)
    }

    fn run_unrecorded(
        &self,
        problem: &Prepared,
        sample: &Sample,
        judge: &Judge<'_>,
    ) -> Result<Record> {
        let source = self.source(problem, sample)?;
        self.with_spec(problem, &sample.label, &source, judge, RunOptions::default(), |spec| {
            self.runner.run_unrecorded(spec, &mut NoTranscript, None::<&mut Episodes>)
        })
    }

    /// A problem package. If it needs a time limit, its accepted submissions are run for that.
    pub fn package(&self, path: &Path, options: &Options) -> Result<Arc<Prepared>> {
        let hashes = HashCache::in_store(self.runner.store().dir().into());
        let (name, (mut problem, derivation)) =
            (path.to_string_lossy(), package::read(path, &hashes)?);
        let checkers =
            [&problem.checker, &problem.interactor].map(|it| it.as_ref().map(|it| &it.1));
        let limits = (problem.time_limit, problem.memory_mib, problem.output_bytes);
        let identity = format!("{} {limits:?} {checkers:?}", problem.tests);
        self.cached(&name, &identity, options, || {
            if options.time_limit.or(problem.time_limit).is_none() {
                let generous = Options {
                    time_limit: Some(DERIVING_SECONDS),
                    stop_early: true,
                    ..options.clone()
                };
                let timed =
                    self.prepare(&name, package::read(path, &hashes)?.0, &generous, true)?;
                problem.time_limit = Some(self.derive_time_limit(&timed, &derivation)?);
            }
            self.prepare(&name, problem, options, false)
        })
    }

    fn prepare(
        &self,
        name: &str,
        mut problem: Problem,
        options: &Options,
        is_timed: bool,
    ) -> Result<Prepared> {
        let [checker, interactor] = self.checkers.clone().map(|it| Some((Protocol::Testlib, it?)));
        problem.checker = checker.or(problem.checker);
        problem.interactor = interactor.or(problem.interactor);
        Prepared::new(self, name, problem, options, is_timed)
    }

    fn cached(
        &self,
        name: &str,
        text: &str,
        options: &Options,
        prepare: impl FnOnce() -> Result<Prepared>,
    ) -> Result<Arc<Prepared>> {
        let mut key = blake3::Hasher::new();
        key.update(format!("{name:?} {options:?} ").as_bytes()).update(text.as_bytes());
        let slot = {
            let ((slots, bytes), key) = (&mut *lock(&self.cache), key.finalize());
            if !slots.contains_key(&key) {
                if *bytes > CACHE_BYTES {
                    (*slots, *bytes) = Default::default();
                }
                *bytes += PREPARED_BYTES + text.len();
            }
            Arc::clone(slots.entry(key).or_default())
        };
        let mut slot = lock(&slot);
        match &*slot {
            Some(prepared) => Ok(Arc::clone(prepared)),
            None => Ok(Arc::clone(slot.insert(Arc::new(prepare()?)))),
        }
    }

    /// Skips each submission that this host cannot build or run. None of these runs is recorded.
    fn derive_time_limit(&self, problem: &Prepared, derivation: &Derivation) -> Result<f64> {
        let mut slowest = None;
        for path in &derivation.accepted {
            let sample =
                Sample { label: path.display().to_string(), code: Code::Path(path.clone()) };
            let seconds = Cell::new(None);
            let judge = |files: &[ResultFile]| {
                let accepted =
                    Report::read(files).ok().filter(|it| it.verdict == Verdict::Accepted);
                seconds.set(accepted.and_then(|it| it.slowest_seconds));
                verdict::judge(files)
            };
            match self.run_unrecorded(problem, &sample, &judge) {
                Err(error @ (Error::Interrupted | Error::Jail(_))) => return Err(error),
                Err(error) => tracing::info!(?path, %error, "skipped an accepted submission"),
                Ok(record) if record.blame == Some(Blame::Evaluator) => {
                    Grade::of(problem, &record, &[])?;
                }
                Ok(_) => slowest = slowest.into_iter().chain(seconds.get()).reduce(f64::max),
            }
        }
        let message = "has no time limit, and no accepted submission that passes on this host to \
                       derive one from; give --time-limit";
        let slowest = slowest.ok_or_else(|| Error::invalid(problem.name.as_ref(), message))?;
        let Derivation { multiplier, resolution, .. } = derivation;
        Ok((slowest * multiplier / resolution).ceil().max(1.0) * resolution)
    }

    /// A failure of the host, or of the problem's own code, is an error.
    pub fn grade(&self, problem: &Prepared, sample: &Sample, cancel: &Cancel) -> Result<Grade> {
        let options = RunOptions { cancel: cancel.clone(), ..RunOptions::default() };
        let finished = self.run(problem, &sample.label, &self.source(problem, sample)?, options)?;
        Grade::of(problem, &finished.record, &finished.results)
    }

    pub(crate) fn run(
        &self,
        problem: &Prepared,
        label: &str,
        source: &Source,
        options: RunOptions<'_>,
    ) -> Result<RunResult> {
        let run = |spec: &RunSpec<'_>| self.runner.run(spec);
        let mut finished = self.with_spec(problem, label, source, &verdict::judge, options, run)?;
        finished.host_error.take().map_or(Ok(finished), Err)
    }

    fn with_spec<T>(
        &self,
        problem: &Prepared,
        label: &str,
        source: &Source,
        judge: &Judge<'_>,
        options: RunOptions<'_>,
        run: impl FnOnce(&RunSpec<'_>) -> Result<T>,
    ) -> Result<T> {
        let snapshot = &self.snapshot(label, source)?;
        let calls_functions = problem.problem.shape.calls_functions();
        let toolchain = match self.languages.of_entrypoint(&snapshot.entrypoint) {
            PYTHON if !calls_functions || snapshot.source.is_some() => None,
            language if !calls_functions => Some(self.runner.toolchain(language)?),
            _ => {
                let message = "is not one Python file, and its problem tests a Python function";
                return Err(Error::invalid(label.as_ref(), message));
            }
        };
        let python = SampleRuntime::new(&self.interpreter);
        run(&RunSpec {
            kind: Kind::Grade,
            plane: Plane::Search,
            mode: Mode::Production,
            task: &format!("grade:{}", problem.name),
            program: label,
            evaluator: &problem.evaluator,
            interpreter: &self.interpreter,
            judge,
            snapshot,
            runtime: match &toolchain {
                Some(toolchain) => &**toolchain,
                None => &python,
            },
            policy: &problem.policy,
            compute: problem.compute,
            resets: Resets::Open { limit: 2 * problem.problem.cases as u64 + 1 },
            conditions: &problem.conditions,
            inputs: &self.inputs,
            hidden: &self.hidden,
            options: RunOptions {
                reset_timeout: Some(Duration::from_secs_f64(problem.time_limit.max(3.0))),
                compact: true,
                candidate_jails: Some(if calls_functions {
                    1
                } else {
                    problem.problem.cases as u64
                }),
                ..options
            },
        })
    }

    /// The name that the policy has for a language, and the extension of its files.
    pub fn language(&self, given: &str) -> Option<(&str, &str)> {
        let given = given.to_ascii_lowercase();
        let given = ALIASES.iter().find(|it| it.0 == given).map_or(&*given, |it| it.1);
        if given == PYTHON || given == "py" {
            return Some((PYTHON, "py"));
        }
        let by_extension =
            || self.languages.iter().find(|it| it.1.extensions.iter().any(|it| it == given));
        let (name, row) = self.languages.iter().find(|it| it.0 == given).or_else(by_extension)?;
        Some((name, row.extensions.first()?))
    }

    pub(crate) fn source(&self, problem: &Prepared, sample: &Sample) -> Result<Source> {
        let invalid = |message: String| Error::invalid(sample.label.as_ref(), message);
        let (extension, bytes) = match &sample.code {
            Code::Path(path) if path.is_dir() => {
                return ProgramFiles::read(path).map(Source::Files);
            }
            Code::Path(path) => {
                let extension = Program::open_in(path, &self.languages)?.entrypoint;
                let extension =
                    extension.extension().unwrap_or_default().to_string_lossy().into_owned();
                let mut bytes = Vec::new();
                let file =
                    fs::File::open(path).map(|it| io::Read::take(it, MAX_CODE_BYTES as u64 + 1));
                file.and_then(|mut it| io::Read::read_to_end(&mut it, &mut bytes))
                    .map_err(|error| unreadable(path, error))?;
                let text = str::from_utf8(&bytes).ok().filter(|_| extension == "py");
                let code =
                    text.and_then(|it| code::program(it, Form::File, &problem.problem, &[PYTHON]));
                (extension, code.map_or(bytes, Into::into))
            }
            Code::Text { text, form, language } => {
                let given = language.as_ref().or(problem.problem.language.as_ref());
                let given = given.map_or(PYTHON, String::as_str);
                let (name, extension) = self.language(given).ok_or_else(|| {
                    invalid(format!("is in {given:?}, which is no language of the policy"))
                })?;
                let mut tags = vec![name, extension];
                tags.extend(ALIASES.iter().filter(|it| it.1 == name).map(|it| it.0));
                tags.extend(
                    self.languages
                        .get(name)
                        .iter()
                        .flat_map(|it| &it.extensions)
                        .map(String::as_str),
                );
                match code::program(text, *form, &problem.problem, &tags) {
                    Some(code) => (extension.into(), code.into()),
                    None => ("py".into(), NO_CODE.into()),
                }
            }
        };
        if bytes.len() > MAX_CODE_BYTES {
            return Err(invalid("has more than the 16 MiB of code that a sample may have".into()));
        }
        Ok(Source::Text { extension, bytes })
    }

    fn snapshot(&self, label: &str, source: &Source) -> Result<Snapshot> {
        let session = self.runner.session();
        match source {
            Source::Text { extension, bytes } => session.snapshot_of_text(extension, bytes),
            Source::Files(files) => {
                session.snapshot(&files.stage(label.as_ref(), session, &self.languages)?.0)
            }
        }
    }

    /// What must be the same of a sample, for an earlier run to stand for it.
    pub(crate) fn digests(&self, label: &str, source: &Source) -> Result<ProgramDigests> {
        let (source, entrypoint) = match source {
            Source::Text { extension, bytes } => {
                let name = Path::new("program").with_extension(extension);
                (Program::digest_of_file(&name, bytes), name)
            }
            Source::Files(files) => {
                let (program, _stage) =
                    files.stage(label.as_ref(), self.runner.session(), &self.languages)?;
                (program.digest()?, program.entrypoint)
            }
        };
        let language = Some(self.languages.of_entrypoint(&entrypoint)).filter(|it| *it != PYTHON);
        // If this host has none, no stored run matches, and a Slurm node may still have one.
        let digest = |it| self.runner.toolchain(it).map(|it| it.digest.clone()).unwrap_or_default();
        Ok(ProgramDigests { source, toolchain: language.map(digest) })
    }
}

struct NoTranscript;

impl Transcript for NoTranscript {
    async fn record(&mut self, _: Call) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
