//! Warm starts: a fork server that has imported what a program will, and that a batch shares.
//!
//! A server never sees a program. All that it learns of one is names of known libraries, and the
//! path of its entrypoint.

mod pool;
mod server;
mod statements;
mod survey;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parlatory_jail::JailSpec;
use serde::Serialize;

pub use pool::Servers;
pub use server::Server;

use super::{Job, Runner};
use crate::error::Result;
use crate::record::Start;
use survey::Survey;

/// The most that preloading may take, whatever time the run would allow an import.
const PATIENCE_SECONDS: f64 = 120.0;

/// A module to preload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
struct Module {
    name: String,
    /// Whether it is only reached as an attribute, so that its package decides if that imports it.
    lazy: bool,
}

/// A server for the candidate's `plan` that suits the job's program, and what to record of it.
pub fn server(runner: &Runner, job: &Job<'_>, plan: &JailSpec) -> Result<(Arc<Server>, Start)> {
    let policy = &runner.host.policy;
    let limits = job.limits(policy);
    let allowed = limits.reset_timeout_seconds.unwrap_or(f64::MAX);
    let patience = allowed.min(limits.wall_clock_seconds).min(PATIENCE_SECONDS);
    let start = |wanted: &[Module]| {
        let patience = Duration::from_secs_f64(patience);
        Server::start(plan, wanted, patience, &runner.interrupt)
    };
    if runner.cold {
        return Ok((Arc::new(start(&[])?), Start::default()));
    }

    let mut survey = Survey::of(
        job.snapshot,
        job.interpreter,
        &plan.environment,
        &policy.preloadable,
    );
    if let Some(names) = &policy.preload {
        survey.replace(names);
    }
    let mut server = runner.servers.get(plan, &survey.wanted, start)?;
    let mut cold_imports = survey.withheld;
    if let Some(name) = survey
        .own_names
        .iter()
        .find(|name| server.has_preloaded(name))
    {
        let reason = format!("the program has a module `{name}`, which a preloaded one would hide");
        cold_imports.extend((server.preloaded.iter()).map(|name| (name.clone(), reason.clone())));
        server = runner.servers.get(plan, &[], start)?;
    }
    cold_imports.extend(server.refused.clone());
    let is_news = |name: &str| {
        let package = name.rsplit_once('.').map(|(package, _)| package);
        !server.has(name) && !package.is_some_and(|package| cold_imports.contains_key(package))
    };
    let news = (cold_imports.iter()).filter(|(name, _)| is_news(name));
    let start = Start {
        warm: server.forks,
        preloaded: server.preloaded.clone(),
        cold_imports: news
            .map(|(name, why)| (name.clone(), why.clone()))
            .collect::<BTreeMap<_, _>>(),
    };
    Ok((server, start))
}
