//! Why something could not be done.

use std::fmt::Display;
use std::io;
use std::path::Path;

use crate::problem::{Invalid, Problem};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user can fix it by changing a file or an argument.
    #[error(transparent)]
    Invalid(#[from] Invalid),
    /// A store or a pack is corrupt, or has been tampered with.
    #[error("{0}")]
    Damaged(Problem),
    /// The host cannot do it.
    #[error("cannot {step}: {cause}")]
    Host { step: String, cause: String },
    /// The host cannot build a jail.
    #[error(transparent)]
    Jail(#[from] parlatory_jail::Error),
    #[error("interrupted before it finished")]
    Interrupted,
}

impl Error {
    /// Something that is wrong with the file or directory at `path`, with its fix.
    pub fn invalid(path: &Path, message: impl Into<String>) -> Self {
        Problem::new(path, message).into()
    }

    /// Refuses a path that could go into neither a jail's spec nor a record.
    pub fn unless_utf8(path: &Path) -> Result<()> {
        let refusal = || Self::invalid(path, "is a path that is not UTF-8; rename it");
        path.to_str().map(drop).ok_or_else(refusal)
    }

    pub fn damaged(path: &Path, what: impl Display) -> Self {
        Self::Damaged(Problem::new(path, what.to_string()))
    }

    /// Appends `consequence` to the message, if this is [`Error::Damaged`].
    pub fn if_damaged(mut self, consequence: &str) -> Self {
        if let Self::Damaged(problem) = &mut self {
            problem.message += &format!(". {consequence}");
        }
        self
    }

    pub fn host(step: impl Display, cause: impl Display) -> Self {
        Self::Host { step: step.to_string(), cause: cause.to_string() }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Invalid(problem.into())
    }
}

/// The broker carries the host's errors as I/O errors.
impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        error.downcast().unwrap_or_else(|error| Self::host("relay a call", error))
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        Self::other(error)
    }
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Names the step that one of the host's errors belongs to.
pub trait Step<T>: Sized {
    fn step(self, step: impl Display) -> Result<T>;

    /// The same, for a step that is a verb and a path, such as "write /tmp/file".
    fn step_on(self, verb: &str, path: &Path) -> Result<T> {
        self.step(format_args!("{verb} {}", path.display()))
    }
}

impl<T, E: Display> Step<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| Error::host(step, cause))
    }
}
