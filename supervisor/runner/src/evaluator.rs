//! The trusted side of a run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parlatory_common::{Result, Step};
use parlatory_jail::Tree;
use parlatory_record::{Fingerprint, digest};
use parlatory_runtime::{EvaluatorImports, Sources, Toolchain};
use parlatory_store::EvaluatorFiles;

use crate::run_files::{Files, RunFiles};

/// Where it leaves its result files.
pub const RESULTS_PATH: &str = "/results";
/// The module through which a Python evaluator calls the candidate.
pub const PROXY_PATH: &str = "/broker-code/candidate_proxy.py";

/// What runs in the evaluator's jail, and what it sees beyond the base and its executable.
#[derive(Default)]
pub struct Evaluator {
    pub executable: Executable,
    pub arguments: Vec<String>,
    /// Whether it can start before its run does. It then has no input, and uses nothing of the run
    /// until its first call has been answered.
    pub may_start_early: bool,
    /// Its standard input.
    pub input: Vec<u8>,
    /// Runs that have the same tree and imports share a builder and a fork server.
    pub tree: Tree,
    pub imports: EvaluatorImports,
    pub run_files: RunFiles,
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
    OurBinary,
    /// It finds the interpreter in this variable.
    OurBinaryWithPython(&'static str),
}

impl Evaluator {
    /// Our own binary, run with `arguments`, which has these `files` in `/task`. They are kept with
    /// the run.
    pub fn built_in(arguments: &[&str], files: Files, task_digest: String) -> Result<Self> {
        let mut code = EvaluatorFiles::default();
        for (path, bytes) in &files {
            code.add_from(&path.to_string_lossy(), bytes.len() as u64, &bytes[..])
                .step("read the evaluator's files")?;
        }
        Ok(Self {
            executable: Executable::OurBinary,
            arguments: arguments.iter().map(|&argument| argument.into()).collect(),
            run_files: RunFiles { at: "/task", files },
            task_digest,
            digest: digest(&code.index()),
            code,
            ..Self::default()
        })
    }

    /// Lets its fork server import what `entrypoint` will. That and its `code` are in `directory`.
    pub fn preload_imports_of(&mut self, directory: &Path, entrypoint: &Path) {
        let files = self.code.paths().map(|path| directory.join(path)).collect();
        self.imports.sources = Some(Sources {
            files,
            entrypoint: directory.join(entrypoint),
            is_top_level_only: true,
        });
    }

    /// Lets a built-in evaluator start the run's interpreter, whose path is in `variable`.
    pub fn with_python(mut self, variable: &'static str) -> Self {
        self.executable = Executable::OurBinaryWithPython(variable);
        self
    }
}
