//! `parlatory kernel score --tune`

use std::path::PathBuf;

use clap::Args;
use clap::builder::RangedU64ValueParser;
use parlatory_benchmarks::{Protocol, TUNING_TRIALS};
use parlatory_evaluator::tuning::ParameterSpace;
use parlatory_evaluator_base::{file, limits};
use parlatory_kernels::Scorer;

use super::inputs::{self, LoadedBundle};
use super::session;
use crate::exit::{Failure, Result};
use crate::options::Common;
use crate::text;

#[derive(Args)]
pub struct TuneFlags {
    /// A JSON parameter space: tune each bundle in it, and the baselines on the same budget
    #[arg(long, value_name = "SPACE", conflicts_with_all = ["resume", "slurm"])]
    tune: Option<PathBuf>,
    /// How many trials to make [default: 16; your own benchmark's manifest fixes it]
    #[arg(long, value_name = "N", requires = "tune")]
    #[arg(value_parser = RangedU64ValueParser::<usize>::new().range(1..=*TUNING_TRIALS.end() as u64))]
    tune_budget: Option<usize>,
}

pub struct Tuning {
    space: ParameterSpace,
    pub trials: usize,
}

impl TuneFlags {
    pub fn load(&self, protocol: &Protocol) -> Result<Option<Tuning>> {
        let Some(path) = &self.tune else {
            return Ok(None);
        };
        let stated = protocol.budget().trials();
        let trials = self.tune_budget.unwrap_or(stated);
        if protocol.custom().is_some() && trials != stated {
            return Err(Failure::usage(format_args!(
                "the manifest fixes budget.tuning_trials at {stated}; leave out --tune-budget"
            )));
        }
        let space = file::parse(path, limits::BUNDLE_BYTES, ParameterSpace::parse)?;
        Ok(Some(Tuning { space, trials }))
    }
}

impl Tuning {
    /// Gives each bundle its best parameters. One that no trial could score stays as it is.
    pub fn apply(
        &self,
        scorer: &Scorer,
        named: &mut [LoadedBundle],
        jobs: usize,
        common: &Common,
    ) -> Result<()> {
        for submission in named.iter_mut().flatten() {
            let progress = session::progress("tuning", common);
            let tuned = scorer.tune(submission, &self.space, self.trials, jobs, &progress)?;
            drop(progress);
            let label = &submission.label;
            let count = tuned.0.len();
            let rejections = tuned.0.iter().flat_map(|trial| trial.findings.evidence.rejection());
            let rejections: Vec<_> = rejections.collect();
            let Some(best) = tuned.best() else {
                continue;
            };
            if let Some(first) = rejections.first() {
                let heading = format!("warning: {label}: {} of {count} trials", rejections.len());
                text::print_stderr(super::rejection(&heading, first));
            }
            // A misspelt path shows only in later trials, which tie with the first and lose to it.
            let mut trials = tuned.0.iter().map(|trial| &trial.findings.unread_parameters);
            let mut unread = trials.next_back().cloned().unwrap_or_default();
            unread.retain(|key| !best.findings.unread_parameters.contains(key));
            inputs::warn_unread(submission, &unread);
            let parameters = text::clipped(&best.bundle.parameters.encode(), 2_000);
            let id = best.bundle.candidate_id();
            text::print_stderr(format_args!(
                "{label}: the best of {count} trials is {id}, with {parameters}"
            ));
            submission.bundle = best.bundle.clone();
        }
        Ok(())
    }
}
