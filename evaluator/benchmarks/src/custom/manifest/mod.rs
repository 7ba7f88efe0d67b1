//! A user's `benchmark.toml`.

mod parse;

use std::collections::BTreeSet;
use std::fmt;

use parlatory_tables::{Columns, label, time};
pub use parse::{FIT_ROWS, QUERY_ROWS};
use serde::{Deserialize, Deserializer, Serialize, de};
use serde_json::{Map, Value};

use crate::manifest::{BenchmarkBudget, Provenance};
use crate::{FAILURE_PENALTY, METRICS, Split};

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
    pub data: Option<DataConfig>,
    pub python: Option<PythonConfig>,
    pub splits: Splits,
    #[serde(default)]
    pub episodes: EpisodeConfig,
    #[serde(default)]
    pub scoring: ScoringConfig,
    #[serde(default)]
    pub selection: SelectionConfig,
    #[serde(default)]
    pub budget: BenchmarkBudget,
    #[serde(default)]
    pub verification: VerificationConfig,
    #[serde(default)]
    pub options: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataConfig {
    pub file: String,
    pub digest: String,
    pub target: String,
    pub inputs: Vec<String>,
    pub group: Option<String>,
    pub time: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PythonConfig {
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
        train: BTreeSet<GroupName>,
        #[serde(default)]
        validation: BTreeSet<GroupName>,
        test: BTreeSet<GroupName>,
        #[serde(default)]
        validate_on_train: bool,
    },
    Time {
        validation_from: TimeBoundary,
        test_from: TimeBoundary,
    },
    Row {
        validation_share: f64,
        test_share: f64,
    },
}

/// A group's name, which may be written as a whole number.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct GroupName(pub String);

/// A number, or a date as its days since 1970.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct TimeBoundary {
    pub value: f64,
    pub is_date: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EpisodeConfig {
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
pub struct ScoringConfig {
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
pub struct SelectionConfig {
    pub rule: SelectionRule,
    /// How many of the candidates that are best on train go on to validation. By default, all.
    pub shortlist: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SelectionRule {
    #[default]
    BestScore,
    /// The best baseline, unless a candidate beats it by more than the noise.
    BeatsBaselines,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct VerificationConfig {
    pub trials: usize,
    pub contract_trials: usize,
    pub dimensions: Vec<usize>,
    pub domain: Vec<[f64; 2]>,
}

impl Default for EpisodeConfig {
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

impl Default for ScoringConfig {
    fn default() -> Self {
        Self {
            metric: METRICS[0].to_owned(),
            failure_penalty: FAILURE_PENALTY,
            weights: Weights::Groups,
        }
    }
}

impl Default for VerificationConfig {
    fn default() -> Self {
        Self { trials: 4, contract_trials: 1, dimensions: Vec::new(), domain: Vec::new() }
    }
}

impl fmt::Display for SelectionRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl<'de> Deserialize<'de> for GroupName {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(input)? {
            toml::Value::String(name) => Ok(Self(label(&name))),
            toml::Value::Integer(number) => Ok(Self(number.to_string())),
            other => Err(de::Error::custom(format_args!("put the group's name {other} in quotes"))),
        }
    }
}

impl<'de> Deserialize<'de> for TimeBoundary {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(input)? {
            toml::Value::String(text) => text,
            toml::Value::Datetime(date) => date.to_string(),
            other => other.to_string(),
        };
        let number = text.parse().ok().filter(|value: &f64| value.is_finite());
        let value = number.or_else(|| time::Format::ISO.days(&text));
        Ok(Self {
            value: value.ok_or_else(|| de::Error::custom(time::refuse(&text)))?,
            is_date: number.is_none(),
        })
    }
}

impl Manifest {
    pub fn has_evaluator(&self) -> bool {
        self.python.as_ref().is_some_and(|python| python.evaluator.is_some())
    }
}

impl DataConfig {
    pub fn columns(&self) -> Columns {
        Columns {
            inputs: self.inputs.clone(),
            target: self.target.clone(),
            group: self.group.clone(),
            time: self.time.clone(),
        }
    }
}

impl PythonConfig {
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
    /// The groups of `split`. Empty unless the benchmark is split by group.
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
