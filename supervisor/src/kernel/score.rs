//! `parlatory kernel score` and `parlatory kernel benchmark`

use std::path::{Path, PathBuf};

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, value_parser};
use parlatory_evaluator::benchmark::{Protocol, Split};
use parlatory_evaluator::rollout;
use parlatory_kernels::{Archive, Examiner, GRANT, Scorer, Shelf};

use super::inputs::{Named, ProtocolFlags, PythonFlags};
use super::{each, standings};
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::{progress, text};

/// On more rows than this, 156 baselines take minutes, so they are fitted only when asked for.
const QUICK_ROWS: usize = 1_000;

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
#[command(mut_arg("data", |data| data.hide(true)), mut_arg("target", |data| data.hide(true)))]
#[command(mut_arg("resume", |resume| resume.hide(true).conflicts_with("split")))]
pub struct HeldOut {
    /// The held-out episodes. --episodes-per-family sizes only these, and picks no other archive
    #[arg(long, value_parser = PossibleValuesParser::new(["validation", "test"])
        .try_map(|name| name.parse::<Split>()))]
    split: Split,
    #[command(flatten)]
    rest: Train,
}

pub fn train(arguments: &Train, common: &Common) -> Result {
    arguments.run(Split::Train, common)
}

pub fn held_out(arguments: &HeldOut, common: &Common) -> Result {
    arguments.rest.run(arguments.split, common)
}

impl Train {
    fn run(&self, split: Split, common: &Common) -> Result {
        let host = common.host()?;
        let plain = self.protocol.before_episode_count()?;
        let plain = plain.expect("clap requires a benchmark or data");
        let scored_on = self.protocol.with_episode_count(&plain)?;
        let suite = scored_on.suite(split, self.rollout_length());
        let suite = suite.map_err(Failure::usage)?;
        let on_train = if split == Split::Train {
            scored_on
        } else {
            plain
        };

        let shelf = Shelf::in_store(&common.store_path()?);
        let archive = self.archive.clone();
        let archive = archive.unwrap_or_else(|| shelf.archive(on_train.stamp()));
        let named = self.take_bundles(&archive, split)?;

        let interpreter = common.interpreter(None)?;
        let private = self.protocol.private_files().chain([archive.as_path()]);
        let jobs = common.jobs(&host, GRANT);
        let examiner = Examiner::new(common.runner(host)?, interpreter, private);
        let mut scorer = Scorer::new(&examiner, &shelf, &on_train, suite, &archive)?;
        self.score_baselines(&mut scorer, &on_train, common)?;

        let (outcomes, status) = each::score(&scorer, named, jobs, self.resume, common)?;
        let shown = match common.json {
            false => standings::print(
                scorer.suite(),
                &outcomes,
                &Vec::from_iter(scorer.baselines()),
            ),
            true if self.names_none() => scorer.baselines().try_for_each(text::print_json),
            true => Ok(()),
        };
        match status {
            Status::Completed => Ok(shown.map(|()| status)?),
            _ => Ok(status),
        }
    }

    fn names_none(&self) -> bool {
        self.bundles.is_empty() && self.candidate_id.is_empty()
    }

    fn rollout_length(&self) -> Option<rollout::Length> {
        self.rollouts.then_some(rollout::Length {
            steps: self.bo_steps.into(),
            pool_size: self.candidate_pool_size.into(),
        })
    }

    /// A file that is no bundle stops nothing, unless there is nothing else.
    fn take_bundles(&self, archive: &Path, split: Split) -> Result<Vec<Named>> {
        let mut named = self.python_flags.load(&self.bundles)?;
        let must_exist = self.archive.is_some() && split != Split::Train;
        if self.names_none() && (archive.exists() || must_exist) {
            named.extend(Archive::open(archive)?.discoveries()?.into_iter().map(Ok));
        }
        if self.names_none() && named.is_empty() {
            let archive = text::plain(archive.display());
            text::tell(format_args!(
                "Only the baselines are scored: {archive} has no accepted candidate.\n\
                 Other options or another key have an archive of their own, which --archive can name."
            ));
        }
        for id in &self.candidate_id {
            named.push(Ok(Archive::open(archive)?.find(id)?));
        }
        let errors = named.iter().filter_map(|named| named.as_ref().err());
        let errors = Vec::from_iter(errors.map(|(_, error)| error.to_string()));
        match errors.len() {
            1.. if errors.len() == named.len() => Err(Failure::usage(errors.join("\n"))),
            _ => Ok(named),
        }
    }

    fn score_baselines(
        &self,
        scorer: &mut Scorer,
        protocol: &Protocol,
        common: &Common,
    ) -> Result<()> {
        // A record of a plain dataset, or of held-out episodes, owes the baselines nothing.
        let is_needed = match protocol.dataset() {
            _ if self.names_none() => true,
            Some(dataset) => !common.json && dataset.y().len() <= QUICK_ROWS,
            None => !common.json || scorer.suite().split() == Split::Train,
        };
        if common.json && !is_needed {
            return Ok(());
        }
        let bar = progress::bar("scoring the baselines", 0, common);
        let show = |done: usize, total: usize| {
            bar.set_length(total as u64);
            bar.set_position(done as u64);
        };
        Ok(scorer.score_baselines(is_needed, &show)?)
    }
}
