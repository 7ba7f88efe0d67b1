//! The eight ways in which a bundle can define a kernel.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::{InputError, quote};

/// Which function a bundle defines, and how its results become a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contract {
    FeatureMap,
    ResidualFeatureMap,
    AdditiveFeatureMap,
    InputTransform,
    ResidualInputTransform,
    Spectral,
    Closure,
    Unverified,
}

impl Contract {
    pub const ALL: [Self; 8] = [
        Self::FeatureMap,
        Self::ResidualFeatureMap,
        Self::AdditiveFeatureMap,
        Self::InputTransform,
        Self::ResidualInputTransform,
        Self::Spectral,
        Self::Closure,
        Self::Unverified,
    ];

    /// The function that the source must define.
    pub fn function(self) -> &'static str {
        match self {
            Self::FeatureMap | Self::ResidualFeatureMap => "feature_point",
            Self::AdditiveFeatureMap => "coordinate_feature",
            Self::InputTransform | Self::ResidualInputTransform => "transform_point",
            Self::Spectral => "spectral_components",
            Self::Closure => "closure_tree",
            Self::Unverified => "kernel_matrix",
        }
    }

    /// The name of the function's argument before `parameters`.
    pub fn argument(self) -> Option<&'static str> {
        match self {
            Self::AdditiveFeatureMap => Some("value"),
            Self::Spectral => Some("input_dimension"),
            Self::Closure => None,
            _ => Some("x"),
        }
    }

    /// The parameters that the evaluator reads.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::InputTransform => &["base_kernel"],
            Self::ResidualFeatureMap => &["base_kernel", "residual_weight"],
            Self::ResidualInputTransform => {
                &["base_kernel", "residual_base_kernel", "residual_weight"]
            }
            _ => &[],
        }
    }
}

impl FromStr for Contract {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|known| known.to_string() == name);
        found.ok_or_else(|| {
            let names = Self::ALL.map(|known| known.to_string()).join(", ");
            InputError::new(format!("must be one of {names}, not {}", quote(name)))
        })
    }
}

impl fmt::Display for Contract {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
