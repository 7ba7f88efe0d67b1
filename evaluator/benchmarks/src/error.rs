//! Why a benchmark cannot be opened, or gives no suite.

use std::ops::RangeInclusive;

use parlatory_evaluator_base::{FileError, InputError};
use serde_json::Value;

use crate::Split;

/// The user asked for something that the benchmark does not have.
#[derive(Debug, thiserror::Error)]
pub enum ProtocolError {
    #[error("there is no benchmark {name:?}; choose from {known}, or name a directory")]
    Unknown { name: String, known: String },
    #[error("{what} does not apply to {benchmark}; leave it out")]
    Unsupported { benchmark: String, what: &'static str },
    #[error("{option} must be from {} to {}, not {value}", range.start(), range.end())]
    OutOfRange { option: &'static str, value: Value, range: RangeInclusive<usize> },
    #[error("{0} is scored in-sample and has no {1} split; use `kernel score`")]
    NoSplit(String, Split),
    #[error(
        "its data file has no patient of {0}; validation is the adolescents, and test the adults"
    )]
    NoPatients(Split),
    #[error("there is no option {option}; this benchmark has {known}")]
    UnknownOption { option: String, known: String },
    #[error(
        "the options ask for another split, but they configure train only; leave \"split\" out, \
         and use `kernel select` for validation and `kernel benchmark --split test` for test"
    )]
    OtherSplit,
    #[error("the episodes of {0} come from Python, which runs only in a jail")]
    Scripted(String),
    #[error(transparent)]
    Episodes(InputError),
    #[error(transparent)]
    File(#[from] FileError),
}

pub type Result<T, E = ProtocolError> = std::result::Result<T, E>;

impl ProtocolError {
    pub(crate) fn unsupported(benchmark: &str, what: &'static str) -> Self {
        Self::Unsupported { benchmark: benchmark.to_owned(), what }
    }
}
