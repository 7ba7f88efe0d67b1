//! Why a jail could not be built. Every such error is the host's.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

/// The part of a jail that failed, which decides what advice helps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Layer {
    Namespaces,
    Mounts,
    Proc,
    Privileges,
    Landlock,
    Seccomp,
    Cgroup,
    /// Starting, watching or ending a process.
    Process,
}

/// A step that failed. It can cross a process boundary.
#[derive(Clone, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub struct Error {
    pub layer: Layer,
    pub step: String,
    pub cause: String,
    pub errno: Option<i32>,
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub(crate) fn new(layer: Layer, step: impl Display, cause: impl Display) -> Self {
        Self { layer, step: step.to_string(), cause: cause.to_string(), errno: None }
    }
}

/// Names the step that an operating system error belongs to.
pub(crate) trait Step<T> {
    fn step(self, layer: Layer, step: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Step<T> for Result<T, E> {
    fn step(self, layer: Layer, step: impl Display) -> Result<T> {
        self.map_err(|error| {
            let error = error.into();
            Error { errno: error.raw_os_error(), ..Error::new(layer, step, error) }
        })
    }
}
