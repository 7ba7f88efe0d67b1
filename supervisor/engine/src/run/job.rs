//! What a run is asked to do, whether its evaluator is a task's or our own.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Duration;

use parlatory_broker::Resets;
use parlatory_jail::{Access, Tree};
use walkdir::WalkDir;

use crate::attempt::{Attempt, Fingerprint, Selection};
use crate::error::{Error, Step};
use crate::policy::Policy;
use crate::record::{Blame, Conditions, Kind, RunLimits};
use crate::similarity::Sketch;
use crate::store::{Book, Code, Snapshot};
use crate::task::results::{ResultFile, Results};
use crate::task::{Compute, Mode, Plane};
use crate::{Inputs, Interpreter};

/// One evaluator on one program.
pub struct Job<'a> {
    pub kind: Kind,
    pub book: Book,
    pub plane: Plane,
    pub mode: Mode,
    /// What the record calls the task and the program.
    pub task: &'a str,
    pub program: &'a str,
    pub evaluator: &'a Evaluator,
    pub snapshot: &'a Snapshot,
    pub interpreter: &'a Interpreter,
    pub conditions: &'a Conditions,
    pub inputs: &'a Inputs,
    /// The policy has the last word on this, and on the two time limits.
    pub compute: Compute,
    pub reset_timeout: Option<Duration>,
    pub call_timeout: Option<Duration>,
    pub resets: Resets,
    /// Canonical host paths that no jail may reach through a mount that happens to hold them.
    pub hidden: &'a [PathBuf],
    /// The run's directory. The default is in the store.
    pub out: Option<&'a Path>,
    pub held_out: Option<&'a HeldOut>,
    /// Reads the files of an evaluator that has kept to the protocol and exited with 0.
    pub judge: &'a dyn Fn(&[ResultFile]) -> Judgement,
}

/// What the header of a run on held-out data says of its place among the others.
#[derive(Default)]
pub struct HeldOut {
    /// Spent when the header is stored, once both jails stand.
    pub(crate) attempt: Option<Attempt>,
    pub(crate) selection: Option<Selection>,
    pub(crate) smoke_reason: Option<String>,
    pub(crate) sketch: Option<Sketch>,
    /// The lock under which those others were counted. It is let go once the header is stored.
    pub(crate) counting: Mutex<Option<File>>,
}

impl HeldOut {
    /// For the runs on a benchmark's test split.
    pub fn of_test(selection: Selection, sketch: Option<Sketch>) -> Self {
        Self {
            selection: Some(selection),
            sketch,
            ..Self::default()
        }
    }
}

/// What result files say, or whose fault it is that they give no result, and why.
pub type Judgement = Result<Results, (Blame, String)>;

/// What runs in the evaluator's jail, and what it sees beyond the base and its executable.
pub struct Evaluator {
    pub(super) executable: Executable,
    pub(super) arguments: Vec<String>,
    pub(super) tree: Tree,
    /// What only the evaluator may see, even where a mount of the candidate's holds it.
    pub(super) private: Vec<PathBuf>,
    pub(super) environment: BTreeMap<String, String>,
    pub(super) task_digest: String,
    pub(super) digest: String,
    pub(super) code: Code,
    pub(super) fingerprint: Option<Fingerprint>,
    /// The files beside it that it is not shown, because they are or have been candidates.
    pub(super) candidates: Vec<PathBuf>,
}

#[derive(Clone, Copy)]
pub(super) enum Executable {
    Python,
    OurBinary,
    /// It finds the interpreter in this variable.
    OurBinaryWithPython(&'static str),
}

impl Evaluator {
    /// Our own binary, run with `arguments`, which sees the canonical directory `task` as `/task`.
    /// The files there are kept with the run, as a task's code is.
    pub fn built_in(arguments: &[&str], task: &Path, task_digest: String) -> Result<Self, Error> {
        let (mut code, step) = (Code::default(), "read the evaluator's files");
        for entry in WalkDir::new(task).sort_by_file_name() {
            let path = entry.step(step)?.into_path();
            if let (true, Ok(name)) = (path.is_file(), path.strip_prefix(task)) {
                let added =
                    File::open(&path).and_then(|file| code.add(&name.to_string_lossy(), file));
                added.step(step)?;
            }
        }
        let mut tree = Tree::default();
        tree.bind(task, "/task", Access::Owner);
        Ok(Self {
            executable: Executable::OurBinary,
            arguments: arguments.iter().map(|&argument| argument.into()).collect(),
            tree,
            private: vec![task.to_owned()],
            environment: BTreeMap::new(),
            task_digest,
            digest: crate::digest(&code.index()),
            code,
            fingerprint: None,
            candidates: Vec::new(),
        })
    }

    /// Lets a built-in evaluator start the job's interpreter, whose path is in `variable`.
    pub fn with_python(mut self, variable: &'static str) -> Self {
        self.executable = Executable::OurBinaryWithPython(variable);
        self
    }
}

impl Job<'_> {
    pub(super) fn attempt(&self) -> Option<&Attempt> {
        self.held_out?.attempt.as_ref()
    }

    pub(super) fn limits(&self, policy: &Policy) -> RunLimits {
        match self.attempt() {
            Some(_) => policy.attempt_limits(self.compute),
            None => policy.run_limits(self.compute, self.reset_timeout, self.call_timeout),
        }
    }
}
