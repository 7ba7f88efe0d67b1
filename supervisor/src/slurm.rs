//! `--slurm`: its flags, and what it tells of its jobs.

use std::path::{Path, PathBuf};

use clap::{Args, value_parser};
use indicatif::ProgressBar;
use parlatory_common::Error;
use parlatory_slurm::{Notice, SlurmOptions};

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

#[derive(Args)]
pub struct SlurmFlags {
    /// Spread the batch over a Slurm job array; --jobs then bounds how many jobs run at once
    #[arg(long)]
    slurm: bool,
    /// More arguments for sbatch, such as "--partition short --time 30"; it can be repeated
    #[arg(long, value_name = "ARGS", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// How many runs one Slurm job makes, in turn [default: from the batch and its grant]
    #[arg(long, value_name = "N", requires = "slurm", value_parser = value_parser!(u32).range(1..))]
    per_job: Option<u32>,
}

impl SlurmFlags {
    /// `None` without `--slurm`.
    pub fn load(&self, common: &Common) -> Result<Option<SlurmOptions>> {
        if !self.slurm {
            return Ok(None);
        }
        if common.follow {
            return Err(Failure::usage(
                "--follow cannot show the logs of Slurm jobs; read them in the runs' directories",
            ));
        }
        let mut arguments = Vec::new();
        for text in &self.sbatch {
            let unclosed =
                || Failure::usage(format_args!("--sbatch {text}: a quote is not closed"));
            arguments.extend(shlex::split(text).ok_or_else(unclosed)?);
        }
        let slurm = SlurmOptions {
            arguments,
            per_job: self.per_job.map(|count| count as usize),
            at_once: common.jobs.map(Into::into),
        };
        if let Some(why_refused) = slurm.why_refused() {
            return Err(Failure::usage(why_refused));
        }
        SlurmOptions::require()?;
        Ok(Some(slurm))
    }
}

/// The arguments of a hidden subcommand that is one job of an array.
#[derive(Args)]
pub struct JobArguments {
    array: PathBuf,
    index: usize,
}

impl JobArguments {
    pub fn serve(&self, serve: fn(&Path, usize) -> Result<(), Error>) -> Result {
        serve(&self.array, self.index)?;
        Ok(Status::Completed)
    }
}

/// Tells each notice above the bar, or in it.
pub fn notify(bar: ProgressBar) -> impl Fn(Notice<'_>) {
    move |notice| {
        let message = match notice {
            Notice::Queue { running, pending } => {
                return bar.set_prefix(format!("jobs: {running} running, {pending} pending"));
            }
            Notice::Submitted { id, jobs, per_job } => {
                format!("Submitted array {id}: {jobs} job(s), of up to {per_job} run(s) each.")
            }
            Notice::PickedUp(count) => format!("Picked up {count} run(s) from earlier jobs."),
            Notice::Waiting(reason) => format!("The jobs are waiting ({reason})."),
            Notice::Warning(error) => format!("warning: {error}"),
            Notice::OtherPython => "warning: a node's Python or its packages differ from this \
                host's, so --resume will not know its runs; name a shared one with --python"
                .into(),
            Notice::NoCgroup => "warning: a job could make no cgroup, so its memory limits are \
                best effort and CPU has no quota; see `srun parlatory doctor`"
                .into(),
            Notice::Cancelled => {
                "Cancelled the jobs. --resume keeps what they had finished.".into()
            }
            Notice::LeftRunning(name) => format!(
                "The jobs go on. The same command with --resume picks them up, and \
                 `scancel --name {name}` ends them."
            ),
        };
        bar.suspend(|| text::print_stderr(message));
    }
}
