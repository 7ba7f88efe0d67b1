//! The trusted side of a run.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parlatory_common::{Result, Step};
use parlatory_jail::{Access, Tree};
use parlatory_record::{Fingerprint, digest};
use parlatory_runtime::Toolchain;
use parlatory_store::EvaluatorFiles;
use walkdir::WalkDir;

/// Where it leaves its result files.
pub const RESULTS_PATH: &str = "/results";
/// The module through which a Python evaluator calls the candidate.
pub const PROXY_PATH: &str = "/broker-code/candidate_proxy.py";

/// What runs in the evaluator's jail, and what it sees beyond the base and its executable.
#[derive(Default)]
pub struct Evaluator {
    pub executable: Executable,
    pub arguments: Vec<String>,
    /// The standard input of a [`Executable::WarmPython`].
    pub input: Vec<u8>,
    pub tree: Tree,
    /// Further directories in which it can make files. What `tree` has there stays read-only.
    pub writable: Vec<PathBuf>,
    /// Whether it has the program in its own jail, so that the score is not protected.
    pub runs_program: bool,
    /// Whether it is shown the text of the program's entrypoint, and told its language.
    pub reads_source: bool,
    /// Those that it may use on the program.
    pub toolchains: Vec<Arc<Toolchain>>,
    /// What only the evaluator may see, even where a mount of the candidate's holds it.
    pub private: Vec<PathBuf>,
    pub environment: BTreeMap<String, String>,
    /// For the record's `digests.task` and `digests.evaluator`.
    pub task_digest: String,
    pub digest: String,
    /// The files that are kept with the run.
    pub code: EvaluatorFiles,
    pub fingerprint: Option<Fingerprint>,
    /// The files beside it that it is not shown, because they are or have been candidates.
    pub hidden_candidates: Vec<PathBuf>,
    /// How a user can show it one of those.
    pub how_to_trust: &'static str,
}

#[derive(Clone, Copy, Default)]
pub enum Executable {
    #[default]
    Python,
    /// A fork of a server that has imported these modules, and that never sees a run. Runs with
    /// the same `tree` share the server. Its one connection to the broker is descriptor 3.
    WarmPython(&'static [&'static str]),
    OurBinary,
    /// It finds the interpreter in this variable.
    OurBinaryWithPython(&'static str),
}

impl Evaluator {
    /// Our own binary, run with `arguments`, which sees the canonical `directory` as `/task`.
    /// The files there are kept with the run.
    pub fn built_in(arguments: &[&str], directory: &Path, task_digest: String) -> Result<Self> {
        let step = "read the evaluator's files";
        let mut code = EvaluatorFiles::default();
        for entry in WalkDir::new(directory).sort_by_file_name() {
            let path = entry.step(step)?.into_path();
            if path.is_file()
                && let Ok(name) = path.strip_prefix(directory)
            {
                code.add(&name.to_string_lossy(), File::open(&path).step(step)?).step(step)?;
            }
        }
        let mut tree = Tree::default();
        tree.bind(directory, "/task", Access::Owner);
        Ok(Self {
            executable: Executable::OurBinary,
            arguments: arguments.iter().map(|&argument| argument.into()).collect(),
            tree,
            private: vec![directory.to_owned()],
            task_digest,
            digest: digest(&code.index()),
            code,
            ..Self::default()
        })
    }

    /// Lets a built-in evaluator start the run's interpreter, whose path is in `variable`.
    pub fn with_python(mut self, variable: &'static str) -> Self {
        self.executable = Executable::OurBinaryWithPython(variable);
        self
    }
}
