//! The two planes of a task, and the modes in which one is run.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Which of a task's two evaluations is meant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Plane {
    /// Run as often as needed, to compare programs.
    Search,
    /// Sealed until a program has been chosen.
    Final,
}

impl Plane {
    pub const BOTH: [Self; 2] = [Self::Search, Self::Final];

    /// The plane's evaluator, relative to the task.
    pub fn evaluator(self) -> &'static str {
        match self {
            Self::Search => "evaluate.py",
            Self::Final => "evaluate_final.py",
        }
    }

    /// The root of the plane's data, relative to the task.
    pub fn resources(self) -> &'static str {
        match self {
            Self::Search => "resources/search",
            Self::Final => "resources/final",
        }
    }

    pub fn other(self) -> Self {
        match self {
            Self::Search => Self::Final,
            Self::Final => Self::Search,
        }
    }
}

impl fmt::Display for Plane {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Search => "search",
            Self::Final => "final",
        })
    }
}

/// What a run is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// A full run, for its score.
    Production,
    /// A short run, to show that the parts fit together.
    Smoke,
    /// A full run in which the evaluator also says whether the task is feasible.
    Qualification,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Production => "production",
            Self::Smoke => "smoke",
            Self::Qualification => "qualification",
        })
    }
}

/// Whether such a run keeps nothing but its outcome and its blame, since the rest could reveal data.
pub fn withholds(plane: Plane, mode: Mode) -> bool {
    (plane, mode) == (Plane::Final, Mode::Smoke)
}
