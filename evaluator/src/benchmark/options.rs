//! What a user may change about a benchmark. Each value is part of the protocol.

use std::ops::RangeInclusive;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::manifest::FAMILY_STRIDE;
use super::{ProtocolError, greenhouse};
use crate::{FileError, Problem, file, limits};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Options {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub episodes_per_family: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub horizon_months: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub points: Option<usize>,
}

impl Options {
    /// Reads a JSON object.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        serde_json::from_str(&file::read_text(path, limits::BUNDLE_BYTES)?).map_err(|error| {
            let example = r#"write an object like {"episodes_per_family": 5}"#;
            FileError::new(path, [Problem::new(format!("{error}; {example}"))])
        })
    }

    /// These options laid over the `defaults` of `benchmark`.
    pub(super) fn over(&self, defaults: &Self, benchmark: &str) -> Result<Self, ProtocolError> {
        let choose = |option, get: fn(&Self) -> Option<usize>, range: RangeInclusive<usize>| match (
            get(self),
            get(defaults),
        ) {
            (Some(_), None) => Err(ProtocolError::Unsupported {
                benchmark: benchmark.to_owned(),
                what: option,
            }),
            (Some(value), _) if !range.contains(&value) => Err(ProtocolError::OutOfRange {
                option,
                value,
                range,
            }),
            (given, default) => Ok(given.or(default)),
        };
        let (episodes, horizon) = (1..=FAMILY_STRIDE, 1..=greenhouse::MAX_HORIZON);
        Ok(Self {
            episodes_per_family: choose(
                "episodes_per_family",
                |o| o.episodes_per_family,
                episodes,
            )?,
            horizon_months: choose("horizon_months", |o| o.horizon_months, horizon)?,
            points: choose("points", |o| o.points, 3..=limits::ROWS)?,
        })
    }
}
