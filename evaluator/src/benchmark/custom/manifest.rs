//! A user's `benchmark.toml`. `docs/benchmarks.md` describes each key.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Component, Path};

use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use crate::benchmark::Split;
use crate::benchmark::manifest::{Budget, FAMILY_STRIDE, Provenance};
use crate::dataset::{Columns, label, time};
use crate::loss::METRICS;
use crate::problem::quote;
use crate::score::PENALTY;
use crate::{Problem, limits, tuning};

pub const FIT_ROWS: RangeInclusive<usize> = 2..=2_000;
pub const QUERY_ROWS: RangeInclusive<usize> = 1..=2_000;

/// What is serialised goes into the protocol's digest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub schema_version: u32,
    pub name: String,
    pub version: u32,
    #[serde(skip_serializing)]
    pub context: Option<String>,
    #[serde(default)]
    pub baselines: Vec<String>,
    #[serde(default)]
    pub provenance: Provenance,
    pub data: Option<Data>,
    pub python: Option<Python>,
    pub splits: Splits,
    #[serde(default)]
    pub episodes: Episodes,
    #[serde(default)]
    pub scoring: Scoring,
    #[serde(default)]
    pub selection: Selection,
    #[serde(default)]
    pub budget: Budget,
    #[serde(default)]
    pub verification: Verification,
    #[serde(default)]
    pub options: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub file: String,
    pub digest: String,
    pub target: String,
    pub inputs: Vec<String>,
    pub group: Option<String>,
    pub time: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Python {
    pub module: String,
    pub episodes: Option<String>,
    pub evaluator: Option<String>,
    #[serde(default)]
    pub files: Vec<String>,
    #[serde(default)]
    pub validation_files: Vec<String>,
    #[serde(default)]
    pub test_files: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "unit", rename_all = "snake_case", deny_unknown_fields)]
pub enum Splits {
    Group {
        train: BTreeSet<Label>,
        #[serde(default)]
        validation: BTreeSet<Label>,
        test: BTreeSet<Label>,
        #[serde(default)]
        validate_on_train: bool,
    },
    Time {
        validation_from: Moment,
        test_from: Moment,
    },
    Row {
        validation_share: f64,
        test_share: f64,
    },
}

/// A group's name, which may be written as a whole number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Label(pub String);

/// A number, or a date as its days since 1970.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Moment {
    pub value: f64,
    pub is_date: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Episodes {
    pub seed: u64,
    pub per_group: usize,
    pub max_groups: usize,
    pub fit_on: FitOn,
    pub own_share: f64,
    pub fit_rows: usize,
    pub query_rows: usize,
    pub scale_inputs: bool,
    pub scale_targets: bool,
}

/// Where the fit rows come from, when a group is predicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FitOn {
    OtherGroups,
    OwnGroup,
    Both,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Scoring {
    pub metric: String,
    pub failure_penalty: f64,
    pub weights: Weights,
}

/// What counts equally in the mean loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Weights {
    Groups,
    Episodes,
    Rows,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Selection {
    pub rule: Rule,
    /// How many of the candidates that are best on train go on to validation. By default, all.
    pub shortlist: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    #[default]
    BestScore,
    /// The best baseline, unless a candidate beats it by more than the noise.
    BeatsBaselines,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Verification {
    pub trials: usize,
    pub contract_trials: usize,
    pub dimensions: Vec<usize>,
    pub domain: Vec<[f64; 2]>,
}

impl Default for Episodes {
    fn default() -> Self {
        Self {
            seed: 0,
            per_group: 1,
            max_groups: 24,
            fit_on: FitOn::OtherGroups,
            own_share: 0.5,
            fit_rows: 128,
            query_rows: 64,
            scale_inputs: true,
            scale_targets: true,
        }
    }
}

impl Default for Scoring {
    fn default() -> Self {
        Self {
            metric: METRICS[0].to_owned(),
            failure_penalty: PENALTY,
            weights: Weights::Groups,
        }
    }
}

impl Default for Verification {
    fn default() -> Self {
        Self {
            trials: 4,
            contract_trials: 1,
            dimensions: Vec::new(),
            domain: Vec::new(),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input)? {
            toml::Value::String(name) => Ok(Self(label(&name))),
            toml::Value::Integer(number) => Ok(Self(number.to_string())),
            other => Err(de::Error::custom(format_args!(
                "put the group's name {other} in quotes"
            ))),
        }
    }
}

impl<'de> Deserialize<'de> for Moment {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(input)? {
            toml::Value::String(text) => text,
            toml::Value::Datetime(date) => date.to_string(),
            other => other.to_string(),
        };
        let number = text.parse().ok().filter(|value: &f64| value.is_finite());
        let value = number.or_else(|| time::Format::Iso.days(&text));
        Ok(Self {
            value: value.ok_or_else(|| de::Error::custom(time::refuse(&text)))?,
            is_date: number.is_none(),
        })
    }
}

impl Data {
    pub fn columns(&self) -> Columns {
        Columns {
            inputs: self.inputs.clone(),
            target: self.target.clone(),
            group: self.group.clone(),
            time: self.time.clone(),
        }
    }
}

impl Python {
    /// The files that a jail of `split` holds.
    pub fn files_of(&self, split: Split) -> impl Iterator<Item = &String> {
        let own = match split {
            Split::Train => &[][..],
            Split::Validation => &self.validation_files,
            Split::Test => &self.test_files,
        };
        [&self.module].into_iter().chain(&self.files).chain(own)
    }
}

impl Splits {
    /// The groups that the episodes of `split` are of. There are none unless groups are the unit.
    pub fn groups(&self, split: Split) -> impl Iterator<Item = &str> {
        let groups = match (self, split) {
            (Self::Group { test, .. }, Split::Test) => Some(test),
            (Self::Group { validation, .. }, Split::Validation) if !validation.is_empty() => {
                Some(validation)
            }
            (Self::Group { train, .. }, _) => Some(train),
            _ => None,
        };
        groups.into_iter().flatten().map(|label| label.0.as_str())
    }
}

/// Gathers all that is wrong with a manifest.
#[derive(Default)]
struct Problems(Vec<Problem>);

impl Problems {
    fn require(&mut self, holds: bool, key: &str, message: impl fmt::Display) {
        if !holds {
            self.0.push(Problem::new(message.to_string()).at(key));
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
    pub fn parse(text: &str) -> Result<Self, Vec<Problem>> {
        let placed = |error: toml::de::Error| {
            let before = &text[..error.span().map_or(0, |span| span.start)];
            let line = before.split('\n').count();
            vec![Problem::new(error.message().trim()).at(format_args!("line {line}"))]
        };
        // A later version may have other keys, so this one comes first.
        let table: toml::Table = toml::from_str(text).map_err(placed)?;
        if table.get("schema_version") != Some(&1.into()) {
            let message = "must be the number 1, which is all that this parlatory reads";
            return Err(vec![Problem::new(message).at("schema_version")]);
        }
        let manifest: Self = toml::from_str(text).map_err(placed)?;

        let mut problems = Problems::default();
        manifest.check_sources(&mut problems);
        manifest.check_splits(&mut problems);
        manifest.check_numbers(&mut problems);
        match problems.0.is_empty() {
            true => Ok(manifest),
            false => Err(problems.0),
        }
    }

    pub fn has_evaluator(&self) -> bool {
        (self.python.as_ref()).is_some_and(|python| python.evaluator.is_some())
    }

    fn check_sources(&self, problems: &mut Problems) {
        problems.require(
            (1..=64).contains(&self.name.len()) && self.name.chars().all(is_name_character),
            "name",
            "must be 1 to 64 ASCII letters, digits, _ or -",
        );
        let function = self
            .python
            .as_ref()
            .and_then(|python| python.episodes.as_ref());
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

        (self.baselines.iter()).for_each(|name| problems.file("baselines", name));
        (self.context.iter()).for_each(|name| problems.file("context", name));
        if let Some(data) = &self.data {
            problems.file("data.file", &data.file);
            problems.within("data.inputs", data.inputs.len(), 1..=limits::COLUMNS);
            let is_apart = !data.inputs.contains(&data.target);
            problems.require(is_apart, "data.inputs", "holds the target; take it out");
        }
        if let Some(python) = &self.python {
            let held_out = python.validation_files.iter().chain(&python.test_files);
            let sealed = Vec::from_iter(held_out.chain(self.data.iter().map(|data| &data.file)));
            sealed.iter().for_each(|name| problems.file("python", name));
            for name in python.files_of(Split::Train) {
                problems.file("python", name);
                problems.require(
                    !sealed
                        .iter()
                        .any(|other| Path::new(other) == Path::new(name)),
                    "python.files",
                    format_args!("{} has held-out rows, so train may not see it", quote(name)),
                );
            }
        }
    }

    fn check_splits(&self, problems: &mut Problems) {
        let data = self.data.as_ref();
        match &self.splits {
            Splits::Group {
                train,
                validation,
                test,
                validate_on_train,
            } => {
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
                let shared = (train.intersection(validation))
                    .chain(train.intersection(test))
                    .chain(validation.intersection(test));
                for Label(name) in shared.take(5) {
                    let message = format_args!("{} is in two splits; keep one", quote(name));
                    problems.require(false, "splits", message);
                }
            }
            Splits::Time {
                validation_from,
                test_from,
            } => {
                let has_column = data.is_some_and(|data| data.time.is_some());
                problems.require(has_column, "data.time", "is missing; name the column");
                problems.require(
                    validation_from.value < test_from.value,
                    "splits.test_from",
                    "must be later than validation_from",
                );
            }
            Splits::Row {
                validation_share,
                test_share,
            } => {
                let message = "must be \"group\" where Python makes the episodes";
                problems.require(data.is_some(), "splits.unit", message);
                problems.share("splits.validation_share", *validation_share);
                problems.share("splits.test_share", *test_share);
            }
        }
    }

    fn check_numbers(&self, problems: &mut Problems) {
        let Self {
            episodes,
            budget,
            verification,
            ..
        } = self;
        problems.within("episodes.per_group", episodes.per_group, 1..=FAMILY_STRIDE);
        problems.within("episodes.max_groups", episodes.max_groups, 1..=1_000);
        problems.within("episodes.fit_rows", episodes.fit_rows, FIT_ROWS);
        problems.within("episodes.query_rows", episodes.query_rows, QUERY_ROWS);
        problems.share("episodes.own_share", episodes.own_share);
        let is_finite = self.scoring.failure_penalty.abs() < 1e100;
        problems.require(is_finite, "scoring.failure_penalty", "must be finite");
        let shortlist = self.selection.shortlist.unwrap_or(1);
        problems.within("selection.shortlist", shortlist, 1..=100_000);
        problems.within("budget.tuning_trials", budget.trials(), tuning::TRIALS);
        problems.within("budget.run_seconds", budget.seconds(), 1..=1_000_000);
        problems.within("budget.matrices_per_episode", budget.matrices(), 1..=100);
        problems.within("verification.trials", verification.trials, 1..=100);
        let contract_trials = verification.contract_trials;
        problems.within("verification.contract_trials", contract_trials, 1..=100);
        for &dimension in &verification.dimensions {
            problems.within("verification.dimensions", dimension, 1..=limits::COLUMNS);
        }
        problems.require(
            (verification.domain.iter()).all(|[low, high]| low <= high && (high - low).is_finite()),
            "verification.domain",
            "must be a list of ranges, like [[0, 1]]",
        );
    }
}

pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_' || character == '-'
}
