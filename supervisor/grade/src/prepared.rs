//! A problem with its limits, its built checker and its evaluator: all that its samples share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use parlatory_broker::OnFault;
use parlatory_common::{Error, Result};
use parlatory_jail::Access;
use parlatory_record::languages::PYTHON;
use parlatory_record::{Compute, Conditions, Policy, ScoringLimits, digest};
use parlatory_runner::{BuildSpec, Cancel, Evaluator};
use parlatory_store::Snapshot;
use serde::{Deserialize, Serialize};

use crate::grader::{COMPUTE, Grader};
use crate::problem::{Compare, Problem, Protocol, Shape};
use crate::program_files::ProgramFiles;
use crate::{package, runtime};

/// The names under which a run keeps its problem.
pub const SETTINGS_FILE: &str = "settings.json";
pub const PROBLEM_FILE: &str = "problem.json";
/// The store keeps only the digest of a larger problem, since no budget bounds an evaluator's files.
const MAX_KEPT_BYTES: usize = 64 << 10;
/// What `grade_checkers.py` allows a checker for each case.
const CHECKER_SECONDS: f64 = 60.0;
const LOG_KIB: u32 = 16;

/// What a user sets in place of a problem's defaults.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub compare: Option<Compare>,
    pub time_limit: Option<f64>,
    pub memory_mib: Option<u32>,
    /// Whether a sample ends at its first failure, and so scores 0 or 1.
    pub stop_early: bool,
}

/// What `grade_driver.py` reads first.
#[derive(Serialize)]
struct Settings {
    shape: Shape,
    cases: usize,
    compare: Compare,
    time_limit: f64,
    output_bytes: Option<u64>,
    stop_early: bool,
    is_timed: bool,
    checker: Option<Checker>,
    interactor: Option<Checker>,
}

#[derive(Serialize)]
struct Checker {
    protocol: Protocol,
    digest: String,
    is_python: bool,
    command: Vec<String>,
    environment: BTreeMap<String, String>,
}

pub struct Prepared {
    /// What messages and records call it.
    pub name: String,
    pub time_limit: f64,
    pub(crate) problem: Problem,
    pub(crate) compare: Compare,
    pub(crate) evaluator: Evaluator,
    pub(crate) policy: Policy,
    pub(crate) compute: Compute,
    pub(crate) conditions: Conditions,
    /// The evaluator's jail mounts them.
    checkers: Vec<Snapshot>,
}

impl Prepared {
    /// If it `is_timed`, a result says how long its slowest case took.
    pub(crate) fn new(
        grader: &Grader<'_>,
        name: &str,
        problem: Problem,
        options: &Options,
        is_timed: bool,
    ) -> Result<Self> {
        let invalid = |message| Error::invalid(name.as_ref(), message);
        let time_limit = options.time_limit.or(problem.time_limit);
        let time_limit = time_limit.filter(|it| (0.001..=86_400.0).contains(it));
        let time_limit =
            time_limit.ok_or_else(|| invalid("needs a time limit from 0.001 to 86400 s"))?;
        let memory_mib = options.memory_mib.unwrap_or(problem.memory_mib);
        if memory_mib < 16 {
            return Err(invalid("needs a memory limit of at least 16 MiB"));
        }
        let has_checker = problem.checker.is_some() || problem.interactor.is_some();
        let compare = match (problem.shape, options.compare) {
            (shape, _) if has_checker && shape.calls_functions() => {
                return Err(invalid("tests a function, and a checker judges only standard output"));
            }
            _ if has_checker => Compare::Checker,
            (_, Some(Compare::Tests | Compare::Evalplus | Compare::Checker)) => {
                return Err(invalid("cannot be given that way of comparing"));
            }
            (Shape::Calls, Some(chosen @ (Compare::Apps | Compare::Livecodebench))) => chosen,
            (Shape::Stdin | Shape::Package, Some(chosen)) => chosen,
            _ => problem.compare,
        };

        let mut policy = Policy { on_fault: OnFault::Episode, ..grader.runner.policy().clone() };
        match options.memory_mib {
            Some(_) => policy.candidate.memory_mib = Some(memory_mib),
            None => _ = policy.candidate.memory_mib.get_or_insert(memory_mib),
        }
        for role in [&mut policy.candidate, &mut policy.evaluator] {
            role.log_kib = role.log_kib.min(LOG_KIB);
        }
        // A sample's own limits end it long before these do.
        let each = 3.0 * time_limit + if has_checker { CHECKER_SECONDS } else { 1.0 };
        let compute = Compute {
            wall_clock_seconds: (20.0 + each * problem.cases as f64) as u64,
            max_calls: 1_000_000 + 100_000 * problem.cases as u64,
            memory_gb: 4,
            ..COMPUTE
        };

        let mut prepared = Self {
            name: name.into(),
            time_limit,
            compare,
            evaluator: runtime::evaluator(),
            policy,
            compute,
            conditions: Conditions::default(),
            checkers: Vec::new(),
            problem,
        };
        if let Some(directory) = &prepared.problem.directory {
            prepared.evaluator.tree.bind(directory, package::MOUNT, Access::Owner);
            prepared.evaluator.private.push(directory.clone());
        }
        let (checker, interactor) =
            (prepared.problem.checker.take(), prepared.problem.interactor.take());
        let settings = Settings {
            shape: prepared.problem.shape,
            cases: prepared.problem.cases,
            compare,
            time_limit,
            output_bytes: prepared.problem.output_bytes,
            stop_early: options.stop_early,
            is_timed,
            checker: checker.map(|it| prepared.build(grader, "checker", it)).transpose()?,
            interactor: interactor
                .map(|it| prepared.build(grader, "interactor", it))
                .transpose()?,
        };
        prepared.seal(grader, &serde_json::to_vec(&settings).expect("they are plain text"));
        Ok(prepared)
    }

    fn seal(&mut self, grader: &Grader<'_>, settings: &[u8]) {
        let (evaluator, tests) = (&mut self.evaluator, std::mem::take(&mut self.problem.tests));
        let is_kept = tests.len() <= MAX_KEPT_BYTES && self.problem.shape != Shape::Run;
        evaluator.code.add_bytes(SETTINGS_FILE, settings, true);
        evaluator.code.add_bytes(PROBLEM_FILE, tests.as_bytes(), is_kept);
        evaluator.input = [settings, b"\n", tests.as_bytes()].concat();
        evaluator.task_digest = digest(&evaluator.code.index());
        let limits = ScoringLimits::of(&self.policy, self.compute, None);
        let (code, data) = (&evaluator.digest, &evaluator.task_digest);
        self.conditions = grader.inputs.conditions(code, data, &limits, Some(&grader.interpreter));
    }

    /// Builds a checker in a jail, and shows it to the evaluator.
    fn build(
        &mut self,
        grader: &Grader<'_>,
        role: &str,
        (protocol, files): (Protocol, ProgramFiles),
    ) -> Result<Checker> {
        let (runner, languages) = (grader.runner, self.policy.languages());
        let name = PathBuf::from(format!("the {role} of {}", self.name));
        let (program, _stage) = files.stage(&name, runner.session(), &languages)?;
        let mut snapshot = runner.session().temporary_snapshot(&program)?;
        let root = Path::new("/").join(role);
        let language = languages.of_entrypoint(&snapshot.entrypoint);
        let mut checker = Checker {
            protocol,
            digest: snapshot.digest.clone(),
            is_python: language == PYTHON,
            command: vec![root.join(&snapshot.entrypoint).display().to_string()],
            environment: BTreeMap::new(),
        };
        if language != PYTHON {
            let (toolchain, policy) = (&*runner.toolchain(language)?, &self.policy);
            let (inputs, hidden) = (&grader.inputs, &grader.hidden[..]);
            let spec = BuildSpec { toolchain, policy, inputs, hidden, cancel: &Cancel::default() };
            let built = runner.build(&spec, &snapshot, None)?;
            let failed =
                |it: parlatory_runner::BuildError| format!("does not build: {}", it.message());
            snapshot = built.map_err(|it| Error::invalid(&name, failed(it)))?.snapshot;
            let (evaluator, limits) = (&mut self.evaluator, policy.evaluator.limits(self.compute));
            let unseen = [hidden, &[runner.store().dir().to_owned()]].concat();
            checker.environment = toolchain.expose(&mut evaluator.tree, &limits, &unseen);
            checker.command = toolchain.command(&root, &snapshot.entrypoint, &limits);
            evaluator.digest =
                digest(format!("{} {}", evaluator.digest, toolchain.digest).as_bytes());
        }
        self.evaluator.tree.bind(snapshot.directory.path(), root, Access::Public);
        self.checkers.push(snapshot);
        Ok(checker)
    }
}
