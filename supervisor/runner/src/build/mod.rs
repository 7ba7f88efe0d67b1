//! Builds a program, once, and makes sure that a failure is the program's and not the toolchain's.

mod jail;

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use jail::BuildJail;
use parlatory_broker::shorten;
use parlatory_common::{Error, Result, Step};
use parlatory_jail::Enforced;
use parlatory_record::{Blame, Outcome, Policy, Record};
use parlatory_runtime::Toolchain;
use parlatory_runtime::toolchain::OUTPUT_DIRECTORY;
use parlatory_store::builds::{BuildOutput, CachedBuild};
use parlatory_store::{HashCache, Program, Snapshot, Store};
use walkdir::WalkDir;

use crate::cancel::Cancel;
use crate::inputs::Inputs;
use crate::runner::Runner;

const ASSEMBLING: &str = "put a built program together";

/// What a build needs beside the program. Its jail sees what a candidate's would.
#[derive(Clone, Copy)]
pub struct BuildSpec<'a> {
    pub toolchain: &'a Toolchain,
    pub policy: &'a Policy,
    /// Tells whether the policy's mounts are still those of an earlier build.
    pub inputs: &'a Inputs,
    /// Canonical host paths that it must not reach. The store need not be among them.
    pub hidden: &'a [PathBuf],
    pub cancel: &'a Cancel,
}

/// A program that is ready to start.
#[derive(Clone, Debug)]
pub struct Built {
    /// The source's files, and the build's beside them. Its digest is still the source's.
    pub snapshot: Snapshot,
    /// That of the build's output. `None` if the language has no build.
    pub digest: Option<String>,
}

/// A failure that is the program's.
#[derive(Clone, Debug)]
pub struct BuildError {
    /// How the build ended, as the rest of a sentence that starts with "the build".
    pub ending: String,
    /// The start and the end of what it printed. It is untrusted text.
    pub output: String,
    /// What was in force on its jail, if it had one.
    pub enforced: Option<Box<Enforced>>,
}

impl BuildError {
    const TIMED_OUT: &str = "took longer than its limit";

    /// Whether a [`message`](Self::message) is that of a build which ran out of time.
    pub fn is_timeout(message: &str) -> bool {
        message.strip_prefix("the build ").is_some_and(|it| it.starts_with(Self::TIMED_OUT))
    }

    /// Both of those, in a few KiB.
    pub fn message(&self) -> String {
        format!("the build {}\n{}", self.ending, self.output).trim_end().to_owned()
    }

    /// Ends a run with it.
    pub(crate) fn blame_in(&self, record: &mut Record) {
        let mut lines = self.output.lines().filter(|it| !it.starts_with('#'));
        let line = lines.clone().find(|it| it.contains("error")).or_else(|| lines.next());
        let quoted = line.map(|it| format!(": {}", shorten(it, 300))).unwrap_or_default();
        (record.outcome, record.blame) = (Outcome::Failed, Some(Blame::Candidate));
        record.reason = Some(format!("the build {}{quoted}", self.ending));
    }
}

/// What a runner remembers of toolchains and builds.
#[derive(Default)]
pub(crate) struct Builds {
    toolchains: Mutex<Vec<Arc<Toolchain>>>,
    states: Mutex<HashMap<blake3::Hash, Arc<ToolchainState>>>,
    /// A lock for each build under way, so that runs of one program wait for the first.
    running: Mutex<HashMap<blake3::Hash, Weak<Mutex<()>>>>,
}

/// Of one toolchain, under one policy.
#[derive(Default)]
struct ToolchainState {
    prepared: Mutex<Option<Arc<BuildOutput>>>,
    /// Whether the example has run.
    starts: Mutex<bool>,
    /// Whether this runner has seen a build succeed, which one from the cache does not show.
    compiles: Mutex<bool>,
}

/// The toolchain that this host has for a language of the policy.
pub fn find_toolchain(policy: &Policy, language: &str, store: Option<&Store>) -> Result<Toolchain> {
    let languages = policy.languages();
    let row = languages.get(language).ok_or_else(|| {
        let cause =
            format!("the policy has no [languages.{language}]; name one that has with --policy");
        Error::host(format_args!("find a toolchain for {language}"), cause)
    })?;
    let hashes = store.map(|it| HashCache::in_store(it.dir().into())).unwrap_or_default();
    Toolchain::find(language, row, &|path| hashes.hash_file(path))
}

impl Runner {
    /// The toolchain for a language of the runner's policy. It is looked for once.
    pub fn toolchain(&self, language: &str) -> Result<Arc<Toolchain>> {
        let mut found = lock(&self.builds.toolchains);
        if let Some(known) = found.iter().find(|it| it.language == language) {
            return Ok(Arc::clone(known));
        }
        let toolchain = Arc::new(find_toolchain(self.policy(), language, Some(self.store()))?);
        found.push(Arc::clone(&toolchain));
        Ok(toolchain)
    }

    /// Builds a snapshot, or takes its build from the store. The outer error is the host's.
    ///
    /// [`Runner::run`] does this by itself for its candidate. `seconds` may lower the language's limit.
    pub fn build(
        &self,
        spec: &BuildSpec<'_>,
        source: &Snapshot,
        seconds: Option<f64>,
    ) -> Result<Result<Built, BuildError>> {
        let build = Build::new(self, spec);
        build.check_starts()?;
        let built = build.cached(source, seconds)?;
        if built.is_err() {
            build.check_compiles()?;
        }
        Ok(built)
    }

    /// Fails unless the toolchain builds and runs its example now.
    pub fn check_toolchain(&self, spec: &BuildSpec<'_>) -> Result<()> {
        let build = Build::new(self, spec);
        build.check_starts().and_then(|()| build.check_compiles())
    }
}

struct Build<'a> {
    runner: &'a Runner,
    spec: &'a BuildSpec<'a>,
    /// Covers all but the program that can change what is built.
    key: blake3::Hash,
    state: Arc<ToolchainState>,
}

impl<'a> Build<'a> {
    fn new(runner: &'a Runner, spec: &'a BuildSpec<'a>) -> Self {
        let BuildSpec { toolchain, policy, inputs, .. } = *spec;
        let key = (
            // A program may name its toolchain's libraries by their paths.
            (&toolchain.digest, &toolchain.executable, &toolchain.row.extensions),
            (&policy.candidate.environment, &policy.candidate.mounts),
            (&inputs.mounts, &inputs.unhashed),
        );
        let key = blake3::hash(&serde_json::to_vec(&key).expect("they are plain text"));
        let state = Arc::clone(lock(&runner.builds.states).entry(key).or_default());
        Self { runner, spec, key, state }
    }

    fn jail(&self) -> BuildJail<'_> {
        BuildJail { runner: self.runner, spec: self.spec }
    }

    fn cached(&self, source: &Snapshot, seconds: Option<f64>) -> Result<Result<Built, BuildError>> {
        if !self.spec.toolchain.builds() {
            return Ok(Ok(Built { snapshot: source.clone(), digest: None }));
        }
        let name = format!("{} {}", source.digest, source.entrypoint.display());
        match self.once(&name, || self.compile(source, seconds))? {
            Ok(output) => self.assemble(source, output).step(ASSEMBLING).map(Ok),
            Err(error) => Ok(Err(error)),
        }
    }

    /// The store's output of this `name`, or else what `make` gives. A failure is not kept, since
    /// the host may have had a part in it.
    fn once(&self, name: &str, make: impl FnOnce() -> Made) -> Made {
        let key = blake3::keyed_hash(self.key.as_bytes(), name.as_bytes());
        let turn = {
            let mut running = lock(&self.runner.builds.running);
            running.retain(|_, it| it.strong_count() > 0);
            let turn = running.get(&key).and_then(Weak::upgrade).unwrap_or_default();
            running.insert(key, Arc::downgrade(&turn));
            turn
        };
        let _turn = lock(&turn);
        let entry = CachedBuild::of(self.runner.store(), key);
        if let Some(output) = entry.recall(self.runner.session().path()) {
            tracing::debug!(name, "the store has this build");
            return Ok(Ok(output));
        }
        tracing::info!(name, language = self.spec.toolchain.language, "building");
        Ok(make()?.inspect(|output| entry.keep(output)))
    }

    fn compile(&self, source: &Snapshot, seconds: Option<f64>) -> Made {
        self.jail().build(source, self.prepared()?.as_deref(), seconds)
    }

    fn prepared(&self) -> Result<Option<Arc<BuildOutput>>> {
        let mut prepared = lock(&self.state.prepared);
        if prepared.is_none() && !self.spec.toolchain.row.prepare.is_empty() {
            let output = self.once("prepare", || self.jail().prepare())?;
            *prepared = Some(Arc::new(output.map_err(|it| self.broken("its preparation", &it))?));
        }
        Ok(prepared.clone())
    }

    fn check_starts(&self) -> Result<()> {
        let mut starts = lock(&self.state.starts);
        if !*starts {
            let built = self.cached(&self.example()?, None)?;
            let built = built.map_err(|it| self.broken("the build of its example", &it))?;
            self.jail().start(&built.snapshot)?.map_err(|it| self.broken("its example", &it))?;
            *starts = true;
        }
        Ok(())
    }

    fn check_compiles(&self) -> Result<()> {
        let mut compiles = lock(&self.state.compiles);
        if !*compiles && self.spec.toolchain.builds() {
            let built = self.compile(&self.example()?, None)?;
            built.map_err(|it| self.broken("the build of its example", &it))?;
            *compiles = true;
        }
        Ok(())
    }

    fn example(&self) -> Result<Snapshot> {
        let (session, row) = (self.runner.session(), &self.spec.toolchain.row);
        let step = "write a language's example into the store";
        let stage = tempfile::tempdir_in(session.path()).step(step)?;
        let extension = row.extensions.first().map_or("", String::as_str);
        let path = stage.path().join("example").with_extension(extension);
        fs::write(&path, &row.example).step(step)?;
        session.temporary_snapshot(&Program::open_in(&path, &self.spec.policy.languages())?)
    }

    fn broken(&self, what: &str, error: &BuildError) -> Error {
        let Toolchain { language, executable, .. } = self.spec.toolchain;
        let cause = format!(
            "{what} {}; repair it, or give the policy's [languages.{language}] the `paths` or the \
             limits that it needs\n{}",
            error.ending, error.output
        );
        let step = format_args!("use {} for {language} in a jail", executable.display());
        Error::host(step, cause.trim_end())
    }

    /// A jail mounts one directory as its program. Nothing can write to these files, so they are linked.
    fn assemble(&self, source: &Snapshot, output: BuildOutput) -> std::io::Result<Built> {
        let snapshots = self.runner.session().snapshots();
        let directory = tempfile::Builder::new().rand_bytes(16).tempdir_in(snapshots)?;
        let top = source.directory.path();
        let taken = top.join(OUTPUT_DIRECTORY);
        for entry in WalkDir::new(top).into_iter().filter_entry(|it| it.path() != taken) {
            let entry = entry?;
            let copy = directory.path().join(relative(entry.path(), top));
            if entry.file_type().is_dir() {
                fs::create_dir_all(&copy)?;
                fs::set_permissions(&copy, fs::Permissions::from_mode(0o755))?;
            } else if fs::hard_link(entry.path(), &copy).is_err() {
                fs::copy(entry.path(), &copy)?;
            }
        }
        fs::rename(&output.directory, directory.path().join(OUTPUT_DIRECTORY))?;
        let snapshot = Snapshot { directory: Arc::new(directory), ..source.clone() };
        Ok(Built { snapshot, digest: Some(output.digest) })
    }
}

/// The outer error is the host's.
type Made = Result<Result<BuildOutput, BuildError>>;

fn relative<'a>(path: &'a Path, top: &Path) -> &'a Path {
    path.strip_prefix(top).expect("a walk stays beneath its top")
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
