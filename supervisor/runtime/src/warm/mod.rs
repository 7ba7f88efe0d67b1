//! Warm starts: a fork server that has imported what a program will, and that a batch shares.
//!
//! A server never sees a program. All that it learns of one is names of known libraries, and the
//! path of its entrypoint.

mod imports;
mod pool;
mod server;
mod statements;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use imports::ImportScan;
pub use imports::Sources;
use parlatory_common::Result;
use parlatory_jail::JailSpec;
use parlatory_record::{Policy, Start};
pub use pool::ServerPool;
use serde::Serialize;
pub use server::Server;

use crate::{Interpreter, Launch, python};

/// The most that preloading may take, whatever time the run would allow an import.
const MAX_PRELOAD_SECONDS: f64 = 120.0;
const ADAPTER: &str = "wrap_adapter";

/// A module to preload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct Module {
    name: String,
    /// Whether it is only reached as an attribute, so that its package decides if that imports it.
    lazy: bool,
}

impl Module {
    fn named(name: &&str) -> Self {
        Self { name: (*name).to_owned(), lazy: false }
    }
}

/// What an evaluator's server is to import.
#[derive(Default)]
pub struct EvaluatorImports {
    /// Modules of ours, or of the standard library, that every run needs.
    pub fixed: &'static [&'static str],
    /// The evaluator's files on the host. The libraries that its entrypoint imports follow those.
    pub sources: Option<Sources>,
}

/// A server that suits the evaluator. Without a `pool` it is cold.
pub fn evaluator_server(
    interpreter: &Interpreter,
    imports: &EvaluatorImports,
    jail: &JailSpec,
    policy: &Policy,
    pool: Option<&ServerPool>,
    is_cancelled: &dyn Fn() -> bool,
) -> Result<Arc<Server>> {
    let Some(pool) = pool else {
        return Ok(Arc::new(Server::cold(jail)?));
    };
    let timeout = Duration::from_secs_f64(MAX_PRELOAD_SECONDS);
    let start = |wanted: &[Module]| Server::start(jail, wanted, timeout, is_cancelled);
    let fixed: Vec<_> = imports.fixed.iter().map(Module::named).collect();
    let scan = |it| ImportScan::of(interpreter, &python::FOR_BOTH_ROLES, jail, policy, it);
    let scan = imports.sources.as_ref().map(scan).unwrap_or_default();
    let server = pool.get(jail, &[fixed, scan.wanted].concat(), start)?;
    match scan.own_names.iter().any(|name| server.has_preloaded(name)) {
        true => pool.get(jail, &[], start),
        false => Ok(server),
    }
}

/// A server that suits the program, and what to record of it. `provided` are our own modules.
///
/// If there are `fixed` modules, they take the place of the program's imports from the standard
/// library, so that thousands of small programs need one server and not one each.
pub fn server(
    interpreter: &Interpreter,
    provided: &[&str],
    fixed: &[&str],
    launch: &Launch<'_>,
) -> Result<(Arc<Server>, Start)> {
    let Launch { jail, policy, limits, .. } = *launch;
    let Some(pool) = launch.pool else {
        return Ok((Arc::new(Server::cold(jail)?), Start::default()));
    };
    let allowed = match fixed {
        [] => limits.reset_timeout_seconds.unwrap_or(f64::MAX).min(limits.wall_clock_seconds),
        // One program's short limit must not leave all the others without a warm start.
        _ => f64::MAX,
    };
    let timeout = Duration::from_secs_f64(allowed.min(MAX_PRELOAD_SECONDS));
    let start = |wanted: &[Module]| Server::start(jail, wanted, timeout, launch.is_cancelled);

    let sources = Sources::in_directory(launch.directory, launch.entrypoint);
    let mut scan = ImportScan::of(interpreter, provided, jail, policy, &sources);
    if let Some(evaluators) = launch.preload_only_with {
        let known = ImportScan::of(interpreter, provided, jail, policy, evaluators);
        scan.wanted.retain(|it| {
            known.wanted.iter().any(|known| known.name == it.name && (it.lazy || !known.lazy))
        });
    }
    if !fixed.is_empty() {
        let is_standard = |it: &Module| {
            let top = it.name.split('.').next().unwrap_or_default();
            interpreter.installed(&[top]).is_some_and(|found| found.standard)
        };
        scan.wanted.retain(|it| !is_standard(it) && !it.lazy);
    }
    if let Some(names) = &policy.preload {
        scan.replace(names);
    }
    scan.wanted.splice(..0, fixed.iter().map(Module::named));
    // The worker imports it, and not the program.
    if provided.contains(&ADAPTER) {
        scan.wanted.push(Module { name: ADAPTER.into(), lazy: false });
    }
    let mut server = pool.get(jail, &scan.wanted, start)?;
    let mut cold_imports = scan.withheld;
    if let Some(name) = scan.own_names.iter().find(|name| server.has_preloaded(name)) {
        let reason = format!("the program has a module `{name}`, which a preloaded one would hide");
        cold_imports.extend(server.preloaded.iter().map(|name| (name.clone(), reason.clone())));
        server = pool.get(jail, &[], start)?;
    }
    cold_imports.extend(server.refused.clone());
    let is_worth_noting = |name: &str| {
        let package = name.rsplit_once('.').map(|(package, _)| package);
        !server.has(name) && !package.is_some_and(|package| cold_imports.contains_key(package))
    };
    let noted = cold_imports.iter().filter(|(name, _)| is_worth_noting(name));
    let start = Start {
        warm: server.forks,
        preloaded: server.preloaded.clone(),
        cold_imports: noted
            .map(|(name, why)| (name.clone(), why.clone()))
            .collect::<BTreeMap<_, _>>(),
    };
    Ok((server, start))
}
