//! `parlatory kernel score` and `parlatory kernel benchmark`

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, value_parser};
use parlatory_benchmarks::{Split, rollout};
use parlatory_kernels::selection::KernelChoice;
use parlatory_kernels::{Archive, Scorer};

use super::inputs::{self, LoadedBundle, ProtocolFlags, PythonFlags};
use super::session::{self, Session};
use super::tune::TuneFlags;
use super::{batch, leaderboard};
use crate::exit::{Failure, Result};
use crate::options::{Again, Common};
use crate::slurm::SlurmFlags;
use crate::text;

/// On more rows than this, the baselines take minutes, so they are fitted only when asked for.
const QUICK_ROWS: usize = 1_000;

const HELD_OUT_BUNDLES: &str = "JSON bundles or .py files [default: on test the selected kernel, and otherwise the archive's accepted candidates]";

#[derive(Args)]
#[command(group(ArgGroup::new("source").args(["benchmark", "data"]).required(true)))]
pub struct Train {
    /// JSON bundles or .py files [default: the archive's accepted candidates]
    #[arg(value_name = "BUNDLE")]
    bundles: Vec<PathBuf>,
    #[command(flatten)]
    protocol: ProtocolFlags,
    #[command(flatten)]
    python_flags: PythonFlags,
    /// The archive of train results [default: one in the store for each protocol]
    #[arg(long, value_name = "FILE")]
    archive: Option<PathBuf>,
    /// Take the archive's candidate whose id starts with this; it can be repeated
    #[arg(long, value_name = "ID")]
    candidate_id: Vec<String>,
    /// Show the archive's record of a bundle that it has scored or rejected, and run only the others
    #[arg(long)]
    resume: bool,
    #[command(flatten)]
    slurm_flags: SlurmFlags,
    #[command(flatten)]
    tune_flags: TuneFlags,
    /// Also optimise each function of bbo with the kernel, and report the regret
    #[arg(long)]
    rollouts: bool,
    /// The steps of a rollout
    #[arg(long, value_name = "N", default_value_t = 8, requires = "rollouts")]
    #[arg(value_parser = value_parser!(u16).range(1..=256))]
    bo_steps: u16,
    /// The points from which a step of a rollout picks one
    #[arg(long, value_name = "N", default_value_t = 128, requires = "rollouts")]
    #[arg(value_parser = value_parser!(u16).range(1..=4096))]
    candidate_pool_size: u16,
}

#[derive(Args)]
#[command(mut_args(inputs::hide_data_flag))]
#[command(mut_arg("resume", |resume| resume.hide(true).conflicts_with("split")))]
#[command(mut_arg("tune", |tune| tune.hide(true).conflicts_with("split")))]
#[command(mut_arg("tune_budget", |budget| budget.hide(true).conflicts_with("split")))]
#[command(mut_arg("slurm", |slurm| slurm.hide(true).conflicts_with("split")))]
#[command(mut_arg("sbatch", |it| it.hide(true)), mut_arg("per_job", |it| it.hide(true)))]
#[command(mut_arg("bundles", |bundles| bundles.help(HELD_OUT_BUNDLES)))]
pub struct HeldOut {
    /// The held-out episodes. --episodes-per-family sizes only these, and picks no other archive
    #[arg(long, value_parser = PossibleValuesParser::new(["validation", "test"])
        .try_map(|name| name.parse::<Split>()))]
    split: Split,
    #[command(flatten)]
    again: Again,
    #[command(flatten)]
    rest: Train,
}

pub fn held_out(arguments: &HeldOut, common: &Common) -> Result {
    let again = arguments.again.reason();
    if again.is_some() && arguments.split != Split::Test {
        return Err(Failure::usage("--again is for the test split; leave it out"));
    }
    arguments.rest.run(arguments.split, again, common)
}

impl Train {
    pub fn run(&self, split: Split, again: Option<&str>, common: &Common) -> Result {
        let host = common.host()?;
        let slurm = self.slurm_flags.load(common)?;
        let session = Session::open(&self.protocol, self.archive.as_deref(), split, common)?;
        let protocol = &session.on_train;
        let tuning = self.tune_flags.load(protocol)?;

        let (mut named, choice) = self.take_bundles(&session)?;
        let (mut kernel_runner, jobs) = session.kernel_runner(host, common)?;
        let suite = kernel_runner.suite(&session.scored_on, split, self.rollout_length())?;
        if let Some(choice) = &choice {
            let test = session.choices.open_test(protocol, choice, again)?;
            if let Some(time) = test.selection.as_ref().and_then(|it| it.predicted_at) {
                text::print_stderr(format_args!(
                    "warning: this test is not untouched: `kernel predict` used its rows on {}. \
                     Its record says so",
                    time.strftime("%F %T UTC")
                ));
            }
            kernel_runner.test = Some(test);
        }
        let mut scorer = session.scorer(&kernel_runner, suite)?;
        scorer.selected = choice.as_ref().map(|choice| choice.candidate_id.clone());
        self.score_baselines(&mut scorer, tuning.as_ref().map(|tuning| tuning.trials), common)?;
        if split == Split::Test {
            session.guard_against_answers(&mut scorer)?;
        }
        if let Some(choice) = choice.filter(|_| self.names_no_bundle()) {
            scorer.record_baseline(&choice.submission())?;
            // A selected baseline has just been scored.
            named.retain(|one| !one.as_ref().is_ok_and(|one| scorer.is_baseline(one)));
        }
        if let Some(tuning) = &tuning {
            tuning.apply(&scorer, &mut named, jobs, common)?;
        }

        let (outcomes, status) =
            batch::score(&scorer, &named, jobs, slurm.as_ref(), self.resume, common)?;
        let shown = if !common.json {
            leaderboard::print(&scorer, &outcomes)
        } else if self.names_no_bundle() {
            scorer.baselines().try_for_each(text::print_json)
        } else {
            Ok(())
        };
        status.with_output(shown)
    }

    fn names_no_bundle(&self) -> bool {
        self.bundles.is_empty() && self.candidate_id.is_empty()
    }

    fn rollout_length(&self) -> Option<rollout::RolloutLength> {
        self.rollouts.then_some(rollout::RolloutLength {
            steps: self.bo_steps.into(),
            pool_size: self.candidate_pool_size.into(),
        })
    }

    /// An invalid file is an error only if no bundle is valid. On test, also returns the selection.
    fn take_bundles(&self, session: &Session) -> Result<(Vec<LoadedBundle>, Option<KernelChoice>)> {
        let mut named = self.python_flags.load(&self.bundles)?;
        for id in &self.candidate_id {
            named.push(Ok(Archive::open(&session.archive)?.find(id)?));
        }
        let choice = match session.split {
            Split::Test => session.choices.for_test(&session.on_train, named.iter().flatten())?,
            _ => None,
        };
        match &choice {
            _ if !self.names_no_bundle() => {}
            Some(choice) => named.push(Ok(choice.submission())),
            None => named.extend(session.discoveries()?.into_iter().map(Ok)),
        }
        let errors = named.iter().filter_map(|named| named.as_ref().err());
        let errors: Vec<_> = errors.map(|(_, error)| error.to_string()).collect();
        match errors.len() {
            1.. if errors.len() == named.len() => Err(Failure::usage(errors.join("\n"))),
            _ => Ok((named, choice)),
        }
    }

    fn score_baselines(
        &self,
        scorer: &mut Scorer,
        tuning_trials: Option<usize>,
        common: &Common,
    ) -> Result<()> {
        // Records of a plain dataset or of held-out episodes do not depend on the baselines.
        let is_needed = match scorer.protocol.dataset() {
            _ if self.names_no_bundle() || tuning_trials.is_some() => true,
            _ if scorer.protocol.has_public_seeds() && scorer.suite.split() == Split::Test => true,
            Some(dataset) => !common.json && dataset.y().len() <= QUICK_ROWS,
            None => !common.json || scorer.suite.split() == Split::Train,
        };
        if common.json && !is_needed {
            return Ok(());
        }
        let progress = session::progress("scoring the baselines", common);
        Ok(scorer.score_baselines(is_needed, tuning_trials, &progress)?)
    }
}
