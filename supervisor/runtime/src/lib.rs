//! How a language's programs are started in a jail.
//!
//! The runner knows a candidate's language only as a [`CandidateRuntime`]. [`PythonRuntime`] starts
//! each episode from a fork server. A [`Toolchain`] serves any row of the table of languages.

mod bytecode;
mod cache;
mod interpreter;
pub mod python;
pub mod tokens;
pub mod toolchain;
mod warm;

use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use interpreter::{Interpreter, venv};
use parlatory_common::Result;
use parlatory_jail::{JailSpec, Limits};
use parlatory_record::{Policy, RunLimits, Runtime, Start};
pub use python::PythonRuntime;
pub use toolchain::Toolchain;
pub use warm::{EvaluatorImports, Server, ServerPool, Sources, evaluator_server};

/// Where our own code is, in either jail.
pub const CODE_DIRECTORY: &str = "/broker-code";

/// A language, as a candidate's jail runs it.
pub trait CandidateRuntime: Sync {
    /// What the record says of it.
    fn describe(&self) -> Runtime;

    /// Adds its toolchain to the jail, and may set the start of the command. No `hidden` path may
    /// become visible.
    fn install(&self, jail: &mut JailSpec, hidden: &[PathBuf]);

    /// The rest of the command, for the program whose entrypoint has this path in the jail.
    fn invocation(&self, entrypoint: &Path, limits: &Limits) -> Invocation;

    /// What the runner must check, and build the program with, before it can start.
    fn toolchain(&self) -> Option<&Toolchain> {
        None
    }

    /// What builds this program's episodes, and what to record of their start. By default each
    /// episode executes the command anew.
    fn start(&self, launch: &Launch<'_>) -> Result<(Arc<Server>, Start)> {
        Ok((Arc::new(Server::cold(launch.jail)?), Start::default()))
    }
}

/// What follows a jail's command.
#[derive(Clone, Debug)]
pub struct Invocation {
    /// Runs the program as a whole process. An evaluator's arguments follow.
    pub process: Vec<String>,
    /// Starts a worker, which answers calls on descriptor 3 and has the shared buffer on 4. Without
    /// one, `process` answers them on its standard streams.
    pub worker: Option<Vec<String>>,
}

/// One program, about to be run.
pub struct Launch<'a> {
    pub jail: &'a JailSpec,
    /// The program's snapshot on the host, and its entrypoint within that.
    pub directory: &'a Path,
    pub entrypoint: &'a Path,
    pub policy: &'a Policy,
    pub limits: RunLimits,
    /// If given, only what this evaluator imports too is preloaded.
    pub preload_only_with: Option<&'a Sources>,
    /// The servers of earlier runs. `None` if nothing may be preloaded or shared.
    pub pool: Option<&'a ServerPool>,
    /// Ask it during any long wait.
    pub is_cancelled: &'a dyn Fn() -> bool,
}
