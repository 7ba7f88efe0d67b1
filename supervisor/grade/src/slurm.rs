//! A batch of samples as a Slurm job array: what is submitted, and what each job does.

use std::path::Path;

use parlatory_audit::StoredRun;
use parlatory_common::{Error, Result};
use parlatory_record::digest;
use parlatory_runner::RunOptions;
use parlatory_runtime::Interpreter;
use parlatory_slurm::{ArraySpec, Item, NodeJob, SlurmBatch};
use serde::{Deserialize, Serialize};

use crate::batch::{GradeBatch, Graded, Sources};
use crate::grader::COMPUTE;

/// The hidden subcommand that calls [`serve_slurm_job`].
pub const SLURM_COMMAND: &str = "slurm-grade";

#[derive(Serialize, Deserialize)]
pub struct SlurmInput {
    index: usize,
    /// Those of the sample and its problem when the batch was submitted.
    digests: [String; 2],
}

impl SlurmBatch for GradeBatch<'_> {
    type Work = Sources;
    type Input = SlurmInput;

    fn spec(&self) -> ArraySpec<'_, Sources> {
        ArraySpec {
            command: SLURM_COMMAND,
            runner: self.grader.runner,
            interpreter: &self.grader.interpreter,
            compute: parlatory_record::Compute { memory_gb: 2, wall_clock_seconds: 60, ..COMPUTE },
            work: self.sources.clone(),
        }
    }

    fn item(&self, index: usize) -> Result<Item<SlurmInput>> {
        let item = GradeBatch::item(self, index)?;
        let (label, (problem, source)) = (item.given.sample.label, item.ready?);
        let digests = self.grader.digests(&label, &source)?;
        let key = (&problem.conditions, &digests, &label);
        let key = digest(&serde_json::to_vec(&key).expect("they are plain text"));
        let digests = [digests.source, problem.conditions.data.clone()];
        Ok(Item { label, key, input: SlurmInput { index, digests } })
    }

    fn output(&self, index: usize, run: StoredRun) -> Result<Graded> {
        Ok(GradeBatch::item(self, index)?.graded_by(&run))
    }
}

/// Runs one job of the array in this directory.
pub fn serve_slurm_job(array: &Path, job: usize) -> Result<()> {
    let (node, sources, runner) = NodeJob::open::<Sources>(array, job)?;
    let batch =
        GradeBatch::new(&runner, Interpreter::find(Some(&node.python), None)?, sources, false)?;
    let changed = || {
        let cause =
            "the samples or the problems changed after the batch was submitted; submit it again";
        Error::host("grade a sample", cause)
    };
    node.serve(&runner, |SlurmInput { index, digests }| {
        if index >= parlatory_runner::batch::Batch::count(&batch) {
            return Err(changed());
        }
        let item = GradeBatch::item(&batch, index)?;
        let (label, (problem, source)) = (item.given.sample.label, item.ready?);
        if [batch.grader.digests(&label, &source)?.source, problem.conditions.data.clone()]
            != digests
        {
            return Err(changed());
        }
        Ok(batch.grader.run(&problem, &label, &source, RunOptions::default())?.record.run_id)
    })
}
