//! Why there is no matrix, and whose fault that is.

use parlatory_evaluator_base::shorten;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The candidate raised, died, ran out of time, or answered with something that cannot be
    /// scored. The text may quote it, so it is not to be trusted.
    #[error("{0}")]
    Candidate(String),
    #[error(transparent)]
    Abort(#[from] Abort),
}

/// An error that ends a job without a result. It is never the candidate's fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Abort {
    /// A reset failed, when none of the bundle's code had run in that jail.
    #[error("the kernel adapter did not start: {0}")]
    Startup(String),
    /// The socket broke, or the broker refused a frame.
    #[error("cannot call the broker: {0}")]
    Broker(String),
    /// A benchmark's own Python raised, or returned what we cannot accept.
    #[error("the benchmark's Python failed: {0}")]
    Benchmark(String),
}

/// How much of a candidate's text is kept. It ends up in every record and in the archive.
const KEPT_CHARACTERS: usize = 2_000;

impl From<parlatory_gp::Error> for Failure {
    fn from(error: parlatory_gp::Error) -> Self {
        Self::candidate(error)
    }
}

impl Failure {
    pub(crate) fn candidate(why: impl ToString) -> Self {
        Self::Candidate(shorten(&why.to_string(), KEPT_CHARACTERS))
    }

    pub(crate) fn broker(why: impl ToString) -> Self {
        Abort::Broker(why.to_string()).into()
    }

    /// Says where a candidate's failure happened.
    pub(crate) fn during(self, what: impl std::fmt::Display) -> Self {
        match self {
            Self::Candidate(why) => Self::Candidate(format!("{what}: {why}")),
            abort => abort,
        }
    }

    /// The message of a candidate's failure, which is a valid result. An abort is propagated.
    pub(crate) fn into_message(self) -> Result<String, Abort> {
        match self {
            Self::Candidate(why) => Ok(why),
            Self::Abort(abort) => Err(abort),
        }
    }
}
