//! A task's final plane: the frozen program, the one attempt, and smoke runs that spend nothing.

mod attempt;
mod data;
mod file_hashes;
mod freeze;
mod frozen;
mod history;
mod output;
mod preflight;
mod smoke;

use std::path::Path;

pub use attempt::AttemptResult;
pub(crate) use data::FinalData;
pub use freeze::{FreezeChoice, freeze};
pub use frozen::FrozenProgram;
use output::OutputDirectory;
use parlatory_common::{Error, Result};
use parlatory_record::{Fingerprint, Mode, Plane, Policy};
use parlatory_runner::Runner;
use parlatory_runtime::Interpreter;
use parlatory_store::{Program, Snapshot, StoreSession};

use crate::context::TaskContext;
use crate::format::Task;
use crate::run::TaskRunner;

/// A task's final plane, ready for one command.
pub struct FinalPlane<'a> {
    pub runner: &'a Runner,
    /// Loaded for [`Plane::Final`].
    pub task: Task,
    /// The path that the task was loaded from.
    pub given: &'a Path,
    pub interpreter: Interpreter,
    /// The run's directory. The default is in the store.
    pub out: Option<&'a Path>,
}

impl<'a> FinalPlane<'a> {
    fn open(
        self,
        mode: Mode,
        program: Option<&Path>,
    ) -> Result<(TaskRunner<'a>, Option<OutputDirectory<'a>>)> {
        let Self { runner, task, given, interpreter, out } = self;
        let output = out.map(|out| OutputDirectory::prepare(out, &task.dir)).transpose()?;

        let context = TaskContext::of(runner, task, given, &interpreter, out)?;
        context.register_candidates(program.as_slice())?;
        let plane = TaskRunner::on_plane(Plane::Final, runner, context, mode, interpreter)?;
        Ok((plane, output))
    }
}

impl TaskRunner<'_> {
    fn fingerprint(&self) -> &Fingerprint {
        self.evaluator.fingerprint.as_ref().expect("a task's evaluator has one")
    }

    fn stored_snapshot(&self, digest: &str) -> Result<Snapshot> {
        stored_snapshot(self.runner.session(), digest, &self.context.policy)
    }
}

/// A private copy of the store's program with this digest, hashed again.
fn stored_snapshot(session: &StoreSession, digest: &str, policy: &Policy) -> Result<Snapshot> {
    let path = session.store.snapshot_directory(digest);
    let program = Program::open_snapshot(&path, &policy.languages());
    if program.is_err() && Program::digest_of_snapshot(&path).is_ok_and(|it| it == digest) {
        let message =
            "is in a language that this policy lacks; name the one that it ran under with --policy";
        return Err(Error::invalid(&path, message));
    }
    let copy = program.ok().map(|program| session.snapshot(&program));
    let copy = copy.transpose()?.filter(|copy| copy.digest == digest);
    copy.ok_or_else(|| {
        let message = "is missing or has changed; name the program itself, which repairs it";
        Error::invalid(&path, message)
    })
}
