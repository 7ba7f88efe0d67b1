//! Parses and validates a manifest.

use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Component, Path};

use parlatory_evaluator_base::bundle::is_name_character;
use parlatory_evaluator_base::{InputError, limits, quote};

use super::{FitOn, GroupName, Manifest, Splits};
use crate::options::FAMILY_STRIDE;
use crate::{METRICS, Split, TUNING_TRIALS};

pub const FIT_ROWS: RangeInclusive<usize> = 2..=2_000;
pub const QUERY_ROWS: RangeInclusive<usize> = 1..=2_000;

/// Collects every error in a manifest.
#[derive(Default)]
struct Validator(Vec<InputError>);

impl Validator {
    fn require(&mut self, holds: bool, key: &str, message: impl fmt::Display) {
        if !holds {
            self.0.push(InputError::new(message.to_string()).at(key));
        }
    }

    fn within(&mut self, key: &str, value: usize, range: RangeInclusive<usize>) {
        let (low, high) = (range.start(), range.end());
        let message = format_args!("must be from {low} to {high}, not {value}");
        self.require(range.contains(&value), key, message);
    }

    fn share(&mut self, key: &str, value: f64) {
        let message = format_args!("must lie between 0 and 1, not {value}");
        self.require(value > 0.0 && value < 1.0, key, message);
    }

    fn file(&mut self, key: &str, name: &str) {
        let is_plain = |part| matches!(part, Component::Normal(_));
        let message = format_args!(
            "{} must be a path inside the benchmark's directory, without . or ..",
            quote(name)
        );
        self.require(Path::new(name).components().all(is_plain), key, message);
    }
}

impl Manifest {
    pub fn parse(text: &str) -> Result<Self, Vec<InputError>> {
        let placed = |error: toml::de::Error| {
            let before = &text[..error.span().map_or(0, |span| span.start)];
            let line = before.split('\n').count();
            vec![InputError::new(error.message().trim()).at(format_args!("line {line}"))]
        };
        // A later version may have other keys, so check the version first.
        let table: toml::Table = toml::from_str(text).map_err(placed)?;
        if table.get("schema_version") != Some(&1.into()) {
            let message = "must be the number 1, which is all that this parlatory reads";
            return Err(vec![InputError::new(message).at("schema_version")]);
        }
        let manifest: Self = toml::from_str(text).map_err(placed)?;

        let mut problems = Validator::default();
        manifest.check_sources(&mut problems);
        manifest.check_splits(&mut problems);
        manifest.check_numbers(&mut problems);
        if problems.0.is_empty() { Ok(manifest) } else { Err(problems.0) }
    }

    fn check_sources(&self, problems: &mut Validator) {
        problems.require(
            (1..=64).contains(&self.name.len()) && self.name.chars().all(is_name_character),
            "name",
            "must be 1 to 64 ASCII letters, digits, _ or -",
        );
        let function = self.python.as_ref().and_then(|python| python.episodes.as_ref());
        problems.require(
            self.data.is_some() != function.is_some(),
            "data",
            "the episodes come from either [data] or python.episodes; give exactly one",
        );
        problems.require(
            self.python.is_none() || function.is_some() || self.has_evaluator(),
            "python",
            "name its `episodes`, its `evaluator`, or both",
        );
        problems.require(
            self.python.is_some() || self.options.is_empty(),
            "options",
            "only Python reads them; the others are in [episodes]",
        );
        problems.require(
            function.is_none() || !self.verification.dimensions.is_empty(),
            "verification.dimensions",
            "is missing; list the numbers of inputs that the episodes have",
        );
        problems.require(
            self.has_evaluator() || METRICS.contains(&self.scoring.metric.as_str()),
            "scoring.metric",
            format_args!("must be one of {}", METRICS.join(", ")),
        );
        problems.require(
            self.has_evaluator() || self.episodes.scale_targets,
            "episodes.scale_targets",
            "can be false only with a python.evaluator",
        );

        for name in &self.baselines {
            problems.file("baselines", name);
        }
        if let Some(data) = &self.data {
            problems.file("data.file", &data.file);
            problems.within("data.inputs", data.inputs.len(), 1..=limits::COLUMNS);
            let is_apart = !data.inputs.contains(&data.target);
            problems.require(is_apart, "data.inputs", "holds the target; take it out");
        }
        let python = self.python.iter();
        let held_out = python.flat_map(|own| own.validation_files.iter().chain(&own.test_files));
        let mut sealed: Vec<_> = held_out.collect();
        for name in &sealed {
            problems.file("python", name);
        }
        sealed.extend(self.data.iter().map(|data| &data.file));
        let python = self.python.iter().flat_map(|own| own.files_of(Split::Train));
        let context = self.context.iter().map(|name| ("context", name));
        for (key, name) in python.map(|name| ("python.files", name)).chain(context) {
            problems.file(key, name);
            problems.require(
                !sealed.iter().any(|other| Path::new(other) == Path::new(name)),
                key,
                format_args!("{} has held-out rows, so train may not see it", quote(name)),
            );
        }
    }

    fn check_splits(&self, problems: &mut Validator) {
        let data = self.data.as_ref();
        match &self.splits {
            Splits::Group { train, validation, test, validate_on_train } => {
                let has_column = data.is_none_or(|data| data.group.is_some());
                problems.require(has_column, "data.group", "is missing; name the column");
                let is_pooled = data.is_some() && self.episodes.fit_on != FitOn::OwnGroup;
                let least = 1 + usize::from(is_pooled);
                let message = format_args!("needs at least {least} group(s)");
                problems.require(train.len() >= least, "splits.train", message);
                problems.require(!test.is_empty(), "splits.test", "needs a group");
                problems.require(
                    validation.is_empty() == *validate_on_train,
                    "splits.validation",
                    "either list its groups, or set validate_on_train = true",
                );
                let shared = train
                    .intersection(validation)
                    .chain(train.intersection(test))
                    .chain(validation.intersection(test));
                for GroupName(name) in shared.take(5) {
                    let message = format_args!("{} is in two splits; keep one", quote(name));
                    problems.require(false, "splits", message);
                }
            }
            Splits::Time { validation_from, test_from } => {
                let has_column = data.is_some_and(|data| data.time.is_some());
                problems.require(has_column, "data.time", "is missing; name the column");
                problems.require(
                    validation_from.value < test_from.value,
                    "splits.test_from",
                    "must be later than validation_from",
                );
            }
            Splits::Row { validation_share, test_share } => {
                let message = "must be \"group\" where Python makes the episodes";
                problems.require(data.is_some(), "splits.unit", message);
                problems.share("splits.validation_share", *validation_share);
                problems.share("splits.test_share", *test_share);
            }
        }
    }

    fn check_numbers(&self, problems: &mut Validator) {
        let Self { episodes, budget, verification, .. } = self;
        problems.within("episodes.per_group", episodes.per_group, 1..=FAMILY_STRIDE);
        problems.within("episodes.max_groups", episodes.max_groups, 1..=1_000);
        problems.within("episodes.fit_rows", episodes.fit_rows, FIT_ROWS);
        problems.within("episodes.query_rows", episodes.query_rows, QUERY_ROWS);
        problems.share("episodes.own_share", episodes.own_share);
        let is_finite = self.scoring.failure_penalty.abs() < 1e100;
        problems.require(is_finite, "scoring.failure_penalty", "must be finite");
        let shortlist = self.selection.shortlist.unwrap_or(1);
        problems.within("selection.shortlist", shortlist, 1..=100_000);
        problems.within("budget.tuning_trials", budget.trials(), TUNING_TRIALS);
        problems.within("budget.run_seconds", budget.seconds(), 1..=1_000_000);
        problems.within("budget.matrices_per_episode", budget.matrices(), 1..=100);
        problems.within("verification.trials", verification.trials, 1..=100);
        let contract_trials = verification.contract_trials;
        problems.within("verification.contract_trials", contract_trials, 1..=100);
        for &dimension in &verification.dimensions {
            problems.within("verification.dimensions", dimension, 1..=limits::COLUMNS);
        }
        problems.require(
            verification.domain.iter().all(|[low, high]| low <= high && (high - low).is_finite()),
            "verification.domain",
            "must be a list of ranges, like [[0, 1]]",
        );
    }
}
