//! How a command ends.

use std::io;
use std::process::ExitCode;

use parlatory_common::{Error, Step};
use parlatory_record::{Blame, Outcome, Record};
use parlatory_runner::RunResult;

use crate::{advice, text};

pub const HELP: &str = "Exit status: 0 completed, 1 a run or check failed, \
                        2 bad usage or an invalid file, 4 the host cannot do it.";

/// The exit status. A batch ends with the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Status {
    Completed = 0,
    Failed = 1,
    Invalid = 2,
    Host = 4,
}

impl Status {
    /// A failure stands, whether or not its account was `shown`.
    pub fn with_output(self, shown: io::Result<()>) -> Result {
        match self {
            Self::Completed => Ok(shown.map(|()| self)?),
            _ => Ok(self),
        }
    }

    /// How a run ends its command. `shown` says whether its result was printed.
    pub fn after(finished: RunResult, shown: io::Result<()>) -> Result {
        // Nobody has seen the verdict, so this must not pass for success even if the reader left.
        shown.step("print a run's result")?;
        Ok(match finished.host_error {
            Some(error) => Failure::from(error).report(),
            None => (&finished.record).into(),
        })
    }
}

impl From<&Record> for Status {
    fn from(record: &Record) -> Self {
        match (record.outcome, record.blame) {
            (Outcome::Completed, _) => Self::Completed,
            (_, Some(Blame::Host)) => Self::Host,
            _ => Self::Failed,
        }
    }
}

impl From<Status> for ExitCode {
    fn from(status: Status) -> Self {
        Self::from(status as u8)
    }
}

pub enum Failure {
    Engine(Error),
    /// The arguments, or a file that they name, cannot be used.
    Usage(String),
    /// Standard output could not be written.
    Output(io::Error),
}

pub type Result<T = Status, E = Failure> = std::result::Result<T, E>;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Engine(error)
    }
}

impl From<parlatory_common::Invalid> for Failure {
    fn from(invalid: parlatory_common::Invalid) -> Self {
        Self::Engine(invalid.into())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Output(error)
    }
}

impl Failure {
    pub fn usage(message: impl ToString) -> Self {
        Self::Usage(message.to_string())
    }

    /// Says on standard error what is wrong and what to do.
    pub fn report(self) -> Status {
        let error = match self {
            // The reader, `head` say, has all that it wants.
            Self::Output(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                return Status::Completed;
            }
            Self::Output(error) => Error::host("write the output", error),
            Self::Engine(error) => error,
            Self::Usage(message) => {
                complain(&message);
                return Status::Invalid;
            }
        };
        complain(&error.to_string());
        match error {
            Error::Invalid(_) | Error::Damaged(_) => Status::Invalid,
            Error::Interrupted => Status::Failed,
            Error::Host { .. } => Status::Host,
            Error::Jail(error) => {
                text::print_stderr(advice::after(&error));
                Status::Host
            }
        }
    }
}

fn complain(message: &str) {
    for line in message.lines() {
        text::print_stderr(format_args!("error: {line}"));
    }
}
