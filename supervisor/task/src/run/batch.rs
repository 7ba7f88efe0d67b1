//! A batch of programs on a task's search plane.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use parlatory_audit::{ProgramDigests, RunIndex};
use parlatory_common::Result;
use parlatory_runner::batch::Batch;
use parlatory_runner::{RunOptions, RunResult, Turn};

use super::TaskRunner;

pub struct TaskBatch<'a> {
    pub(super) task: TaskRunner<'a>,
    /// Each program, with its run's directory if the user named one.
    pub(super) programs: Vec<(PathBuf, Option<PathBuf>)>,
    /// Holds all those directories.
    pub(super) out: Option<&'a Path>,
    /// `None` unless the batch resumes, since it takes a pass over the store.
    index: Option<RunIndex>,
    /// Each program's, once known. Slurm's key and `--resume` both need it, and it reads every file.
    digests: Vec<OnceLock<ProgramDigests>>,
}

impl<'a> TaskBatch<'a> {
    pub fn new(
        task: TaskRunner<'a>,
        programs: Vec<(PathBuf, Option<PathBuf>)>,
        out: Option<&'a Path>,
        resume: bool,
    ) -> Result<Self> {
        let index = resume.then(|| RunIndex::of(task.runner.store())).transpose()?;
        let digests = vec![OnceLock::new(); programs.len()];
        Ok(Self { task, programs, out, index, digests })
    }

    /// What a record calls the program, and its digests.
    pub(super) fn identify(&self, index: usize) -> Result<(String, ProgramDigests)> {
        let (path, _) = &self.programs[index];
        let digest = match self.digests[index].get() {
            Some(known) => known.clone(),
            None => {
                let program = self.task.context.program(path)?;
                // If this host has none, no stored run matches, and a Slurm node may still have one.
                let toolchain = self.task.toolchain(&program.entrypoint).transpose();
                let toolchain =
                    toolchain.map(|it| it.map(|it| it.digest.clone()).unwrap_or_default());
                ProgramDigests { source: program.digest()?, toolchain }
            }
        };
        _ = self.digests[index].set(digest.clone());
        Ok((path.display().to_string(), digest))
    }
}

impl Batch for TaskBatch<'_> {
    type Output = RunResult;

    fn count(&self) -> usize {
        self.programs.len()
    }

    fn earlier(&self, index: usize) -> Result<Option<RunResult>> {
        let Some(runs) = &self.index else {
            return Ok(None);
        };
        let (name, digest) = self.identify(index)?;
        let record = runs.find(&self.task.conditions, &digest, self.task.mode, &name)?;
        Ok(record.map(RunResult::from))
    }

    fn run(&self, index: usize) -> Result<RunResult> {
        let (program, out) = &self.programs[index];
        run(&self.task, program, out.as_deref())
    }

    fn run_in_turn(&self, index: usize, turn: &Turn<'_>) -> Result<RunResult> {
        let (program, out) = &self.programs[index];
        let options = RunOptions { out: out.as_deref(), turn: Some(turn), ..RunOptions::default() };
        self.task.run(program, options)
    }
}

pub(super) fn run(task: &TaskRunner<'_>, program: &Path, out: Option<&Path>) -> Result<RunResult> {
    task.run(program, RunOptions { out, ..RunOptions::default() })
}
