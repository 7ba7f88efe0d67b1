//! What a user may change about a benchmark. Each value is part of the protocol.

use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use parlatory_evaluator_base::{FileError, InputError, file, json, limits, quote};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::ProtocolError;
use crate::Result;

/// The distance between the seeds of neighbouring families.
pub const FAMILY_STRIDE: usize = 1_000;

/// The longest forecast that `greenhouse`'s shortest record allows.
pub const MAX_HORIZON: usize = 88;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct BenchmarkOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episodes_per_family: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub horizon_months: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub points: Option<usize>,
    /// The options that are specific to one benchmark.
    #[serde(flatten)]
    pub own: Map<String, Value>,
    /// The file that they were read from.
    #[serde(skip)]
    pub file: Option<PathBuf>,
}

impl BenchmarkOptions {
    /// Reads a JSON object.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let text = file::read_text(path, limits::BUNDLE_BYTES)?;
        let options = serde_json::from_str(&text).map_err(|error| {
            let example = r#"write an object like {"episodes_per_family": 5}"#;
            let general = InputError::new(format!("{error}; {example}"));
            // Python writes NaN, which serde reports only as a syntax error.
            let as_python = json::parse(&text).ok();
            let number = as_python.and_then(|value| value.check_finite().err());
            FileError::new(path, [number.unwrap_or(general)])
        })?;
        let file = Some(path.to_owned());
        Ok(Self { file, ..options })
    }

    /// The `defaults` of `benchmark`, overridden by these options.
    pub(super) fn over(&self, defaults: &Self, benchmark: &str) -> Result<Self> {
        let mut own = defaults.own.clone();
        // A user's option may share its name with one of ours.
        let mut rest = self.clone();
        let shared = [("horizon_months", &mut rest.horizon_months), ("points", &mut rest.points)];
        for (key, value) in shared {
            if let Some(place) = own.get_mut(key)
                && let Some(value) = value.take()
            {
                *place = value.into();
            }
        }
        for (key, value) in &self.own {
            match (own.get_mut(key), key.as_str()) {
                (_, "split") if value == "train" => {}
                (_, "split") => return Err(ProtocolError::OtherSplit),
                (Some(place), _) => place.clone_from(value),
                (None, _) => {
                    let known = serde_json::to_value(defaults).expect("they are plain values");
                    let known = known.as_object().into_iter().flat_map(Map::keys);
                    return Err(ProtocolError::UnknownOption {
                        option: quote(key),
                        known: known.map(String::as_str).collect::<Vec<_>>().join(", "),
                    });
                }
            }
        }
        let choose = |option,
                      given: Option<usize>,
                      default: Option<usize>,
                      range: RangeInclusive<_>| {
            match given {
                Some(_) if default.is_none() => Err(ProtocolError::unsupported(benchmark, option)),
                Some(value) if !range.contains(&value) => {
                    Err(ProtocolError::OutOfRange { option, value: value.into(), range })
                }
                _ => Ok(given.or(default)),
            }
        };
        Ok(Self {
            episodes_per_family: choose(
                "episodes_per_family",
                rest.episodes_per_family,
                defaults.episodes_per_family,
                1..=FAMILY_STRIDE,
            )?,
            horizon_months: choose(
                "horizon_months",
                rest.horizon_months,
                defaults.horizon_months,
                1..=MAX_HORIZON,
            )?,
            points: choose("points", rest.points, defaults.points, 3..=limits::ROWS)?,
            own,
            file: None,
        })
    }

    /// A benchmark-specific option that is an integer.
    pub(super) fn count(
        &self,
        option: &'static str,
        range: RangeInclusive<usize>,
    ) -> Result<usize> {
        let value = &self.own[option];
        let count = value.as_u64().map(|count| count as usize);
        count.filter(|count| range.contains(count)).ok_or(ProtocolError::OutOfRange {
            option,
            value: value.clone(),
            range,
        })
    }

    /// A benchmark-specific option that is any number.
    pub(super) fn real(&self, option: &'static str, range: RangeInclusive<usize>) -> Result<f64> {
        let value = &self.own[option];
        let allowed = *range.start() as f64..=*range.end() as f64;
        let number = value.as_f64().filter(|number| allowed.contains(number));
        number.ok_or(ProtocolError::OutOfRange { option, value: value.clone(), range })
    }
}
