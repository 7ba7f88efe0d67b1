//! The evaluator's jail, from a server that many runs may share.

use std::os::fd::AsFd;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use parlatory_common::{Error, Result, Step};
use parlatory_jail::{Cgroups, JailSpec};
use parlatory_runtime::{Server, ServerPool, evaluator_server};
use tempfile::TempDir;

use crate::evaluator::Evaluator;
use crate::execution::input_file;
use crate::log::Log;
use crate::logged_jail::LoggedJail;
use crate::spares::Spares;
use crate::spec::RunSpec;

pub struct EvaluatorSetup {
    pub spec: JailSpec,
    pub run_files: Option<TempDir>,
}

impl EvaluatorSetup {
    pub fn files(&self) -> Option<&Path> {
        self.run_files.as_ref().map(TempDir::path)
    }

    /// Builds the jail on a thread, while this one does `other`. So both roles import at once.
    pub fn build_beside<T>(
        &self,
        spec: &RunSpec<'_>,
        pool: Option<&ServerPool>,
        spares: &Spares,
        cgroups: Option<&Cgroups>,
        log: &Log,
        other: impl FnOnce() -> Result<T>,
    ) -> Result<(Arc<Server>, LoggedJail, T)> {
        let RunSpec { interpreter, evaluator, policy, .. } = *spec;
        let (cancel, span) = (&spec.options.cancel, tracing::Span::current());
        let build = || -> Result<_> {
            let _span = span.enter();
            let is_cancelled = || cancel.is_cancelled();
            let imports = &evaluator.imports;
            let server =
                evaluator_server(interpreter, imports, &self.spec, policy, pool, &is_cancelled)?;
            let entry = self.files().and_then(Path::file_name).map(Path::new);
            let build = || LoggedJail::build(&server.builder, entry, cgroups, log);
            let jailed = spares.take(&server, self.files(), log).map_or_else(build, Ok);
            Ok((jailed.inspect_err(|_| server.retire())?, server))
        };
        thread::scope(|scope| {
            let building =
                thread::Builder::new().name("evaluator".into()).spawn_scoped(scope, build);
            let building = building.step("start a thread for a run's jails")?;
            let other = other();
            let built = building.join().expect("building a jail does not panic")?;
            let other = other?;
            Ok((built.1, built.0, other))
        })
    }
}

/// The socket on which the evaluator will connect.
pub fn listener(jailed: &mut LoggedJail) -> Result<UnixListener> {
    jailed.jail.take_listener().ok_or_else(|| Error::host("listen", "no socket was made"))
}

pub fn release(jailed: &mut LoggedJail, evaluator: &Evaluator) -> Result<()> {
    let input = (!evaluator.input.is_empty()).then(|| input_file(&evaluator.input));
    let input = input.transpose().step("write the evaluator's input")?;
    let input = input.as_ref().map(|file| (0, file.as_fd()));
    Ok(jailed.jail.release(&evaluator.arguments, input.as_slice())?)
}
