//! A task's batch as a Slurm job array: what is submitted, and what each job does.

use std::ffi::OsString;
use std::path::Path;

use parlatory_audit::StoredRun;
use parlatory_common::{Error, Result};
use parlatory_record::{Mode, Plane, digest};
use parlatory_runner::RunResult;
use parlatory_runtime::Interpreter;
use parlatory_slurm::{ArraySpec, Item, NodeJob, SlurmBatch, remove_record};
use serde::{Deserialize, Serialize};

use super::TaskRunner;
use super::batch::{TaskBatch, run};
use crate::context::TaskContext;
use crate::format::Task;

/// The hidden subcommand that calls [`serve_slurm_job`].
pub const SLURM_COMMAND: &str = "slurm-task";

/// What all the jobs of an array have in common.
#[derive(Serialize, Deserialize)]
pub struct SlurmWork {
    task: OsString,
    /// The digests of the task and its evaluator when the batch was submitted.
    digests: [String; 2],
    mode: Mode,
    out: Option<OsString>,
    /// Where the output of the command that submitted it goes.
    #[serde(default)]
    output: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub struct SlurmInput {
    program: OsString,
    out: Option<OsString>,
}

impl SlurmBatch for TaskBatch<'_> {
    type Work = SlurmWork;
    type Input = SlurmInput;

    fn spec(&self) -> ArraySpec<'_, SlurmWork> {
        let TaskRunner { runner, context, interpreter, mode, .. } = &self.task;
        ArraySpec {
            command: SLURM_COMMAND,
            runner,
            interpreter,
            compute: context.task.contract.plane(Plane::Search).compute,
            work: SlurmWork {
                task: context.given.clone().into(),
                digests: digests_of(&self.task),
                mode: *mode,
                out: self.out.map(Into::into),
                output: context.output.iter().map(Into::into).collect(),
            },
        }
    }

    fn item(&self, index: usize) -> Result<Item<SlurmInput>> {
        let (label, digests) = self.identify(index)?;
        let program = digests.source + &digests.toolchain.unwrap_or_default();
        let key = (&self.task.conditions, &program, self.task.mode, &label);
        let key = digest(&serde_json::to_vec(&key).expect("they are plain text"));
        let (program, out) = self.programs[index].clone();
        let input = SlurmInput { program: program.into(), out: out.map(Into::into) };
        Ok(Item { label, key, input })
    }

    fn output(&self, _: usize, run: StoredRun) -> Result<RunResult> {
        Ok(run.record.into())
    }
}

fn digests_of(task: &TaskRunner<'_>) -> [String; 2] {
    [&task.evaluator.task_digest, &task.evaluator.digest].map(String::clone)
}

/// Runs one job of the array in this directory.
pub fn serve_slurm_job(array: &Path, job: usize) -> Result<()> {
    let (node, work, runner) = NodeJob::open::<SlurmWork>(array, job)?;
    let (given, out) = (Path::new(&work.task), work.out.as_deref().map(Path::new));
    let task = Task::load(given, Plane::Search)?;
    let interpreter = Interpreter::find(Some(&node.python), Some(&task.dir))?;

    let mut context = TaskContext::of(&runner, task, given, &interpreter, out)?;
    context.output.extend(work.output.iter().map(Into::into));
    context.output.push(runner.session().store.dir().to_owned());
    let mut task = TaskRunner::on_plane(Plane::Search, &runner, context, work.mode, interpreter)?;
    task.list_hidden(None);
    if digests_of(&task) != work.digests {
        let cause = "the task changed after the batch was submitted; submit it again";
        return Err(Error::host("record a score", cause));
    }
    node.serve(&runner, |SlurmInput { program, out }| {
        let finished = run(&task, Path::new(&program), out.as_deref().map(Path::new))?;
        match finished.host_error {
            // The record may be in no store, or say that all went well.
            Some(error) => {
                remove_record(&finished.record);
                Err(error)
            }
            None => Ok(finished.record.run_id),
        }
    })
}
