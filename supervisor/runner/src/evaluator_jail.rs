//! The evaluator's jail, from a builder of its own or from a server that many runs share.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::sync::Arc;

use parlatory_common::{Error, Result, Step};
use parlatory_jail::{Builder, Cgroups, JailSpec};
use parlatory_runtime::{Server, ServerPool, trusted_server};

use crate::evaluator::{Evaluator, Executable};
use crate::execution::input_file;
use crate::log::Log;
use crate::logged_jail::LoggedJail;
use crate::spec::RunSpec;

/// It must outlive the jail that it builds.
pub enum EvaluatorBuilder {
    Own(Box<Builder>),
    Shared(Arc<Server>),
}

impl EvaluatorBuilder {
    pub fn start(spec: &RunSpec<'_>, jail: JailSpec, pool: Option<&ServerPool>) -> Result<Self> {
        Ok(match spec.evaluator.executable {
            Executable::WarmPython(modules) => {
                let is_cancelled = || spec.options.cancel.is_cancelled();
                Self::Shared(trusted_server(&jail, modules, pool, &is_cancelled)?)
            }
            _ => Self::Own(Builder::spawn(jail)?.into()),
        })
    }

    /// The jail, and the socket that it has in view, if any.
    pub fn build(
        &self,
        cgroups: Option<&Cgroups>,
        log: &Log,
    ) -> Result<(LoggedJail, Option<UnixListener>)> {
        match self {
            Self::Own(builder) => {
                let listener = builder.ready()?.listener;
                let listener =
                    listener.ok_or_else(|| Error::host("listen", "no socket was made"))?;
                Ok((LoggedJail::build(builder, None, cgroups, log)?, Some(listener)))
            }
            Self::Shared(server) => {
                let jailed = LoggedJail::build(&server.builder, None, cgroups, log);
                Ok((jailed.inspect_err(|_| server.retire())?, None))
            }
        }
    }
}

/// Starts an evaluator whose jail has no socket. Gives a listener on which its connection waits.
///
/// The socket's name exists only for a moment, in the private `directory`.
pub fn release_connected(
    jailed: &LoggedJail,
    evaluator: &Evaluator,
    directory: &Path,
) -> Result<UnixListener> {
    let connect = || -> io::Result<_> {
        // The directory's own path may be too long for an address.
        let directory = File::open(directory)?;
        let path = format!("/proc/self/fd/{}/{}", directory.as_raw_fd(), uuid::Uuid::new_v4());
        let listener = UnixListener::bind(&path)?;
        let connection = UnixStream::connect(&path);
        fs::remove_file(&path)?;
        Ok((listener, connection?, input_file(&evaluator.input)?))
    };
    let (listener, connection, input) = connect().step("connect the evaluator to the broker")?;
    jailed.jail.release(&evaluator.arguments, &[(0, input.as_fd()), (3, connection.as_fd())])?;
    Ok(listener)
}
