//! A role's builder, and what its fork server has imported. `preload.py` is the other side.

use std::collections::{BTreeMap, HashSet};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use parlatory_common::{Error, Result, Step};
use parlatory_jail::{Builder, JailSpec};
use serde::Deserialize;
use serde_json::json;
use tracing::debug;

use super::Module;

/// How soon a signal is noticed during an import.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const NO_FORK_SERVER: &str = "without user namespaces there is no fork server";

pub struct Server {
    pub builder: Builder,
    /// Whether it has a fork server at all.
    pub(super) forks: bool,
    /// Those of the wanted modules whose import added something, in order.
    pub(super) preloaded: Vec<String>,
    pub(super) refused: BTreeMap<String, String>,
    wanted: Vec<Module>,
    /// `sys.modules`, before preloading and after.
    own: HashSet<String>,
    all: HashSet<String>,
    retired: AtomicBool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PreloadReply {
    Modules(HashSet<String>),
    Added(bool),
    Refused(String),
}

impl Server {
    /// One that has preloaded nothing.
    pub fn cold(jail: &JailSpec) -> Result<Self> {
        Self::start(jail, &[], Duration::ZERO, &|| false)
    }

    /// Preloads as much of `wanted` as is safe, and can be imported within `timeout`.
    pub(super) fn start(
        jail: &JailSpec,
        wanted: &[Module],
        timeout: Duration,
        is_cancelled: &dyn Fn() -> bool,
    ) -> Result<Self> {
        debug!(modules_to_preload = wanted.len(), "setting up a role's jails");
        let mut refused = BTreeMap::new();
        let deadline = unstopped_now() + timeout;
        loop {
            let builder = Builder::spawn(jail.clone())?;
            let channel = builder.ready()?;
            let mut server = Self {
                builder,
                forks: channel.is_some(),
                preloaded: Vec::new(),
                refused,
                wanted: wanted.to_vec(),
                own: HashSet::new(),
                all: HashSet::new(),
                retired: AtomicBool::new(false),
            };
            let left: Vec<_> =
                wanted.iter().filter(|module| !server.refuses(&module.name)).collect();
            let refusals = match channel {
                _ if left.is_empty() => return Ok(server),
                Some(channel) => {
                    let channel =
                        PreloadChannel { stream: BufReader::new(channel), deadline, is_cancelled };
                    server.preload(jail, &left, channel)?
                }
                None => {
                    server.refused = refuse_all(&left, NO_FORK_SERVER);
                    return Ok(server);
                }
            };
            if refusals.is_empty() {
                return Ok(server);
            }
            debug!(?refusals, "starting a fork server again");
            refused = server.refused;
            refused.extend(refusals);
        }
    }

    /// Gives what must be left out of the next try, if this one has failed.
    fn preload(
        &mut self,
        jail: &JailSpec,
        modules: &[&Module],
        mut channel: PreloadChannel<'_>,
    ) -> Result<BTreeMap<String, String>> {
        channel.send(jail, modules)?;
        // The first answer is the server's own modules, and the last is all of them.
        for turn in 0..modules.len() + 2 {
            let index = turn.saturating_sub(1).min(modules.len() - 1);
            match channel.receive()? {
                Some(PreloadReply::Modules(names)) if turn == 0 => self.own = names,
                Some(PreloadReply::Modules(names)) => self.all = names,
                Some(PreloadReply::Added(true)) => self.preloaded.push(modules[index].name.clone()),
                Some(PreloadReply::Added(false)) => {}
                Some(PreloadReply::Refused(why)) => {
                    return Ok(refuse_all(&modules[index..=index], &why));
                }
                None if channel.is_late() => {
                    return Ok(refuse_all(modules, "preloading took too long"));
                }
                // Building an episode will say why.
                None if turn == 0 => {
                    return Ok(refuse_all(modules, "the fork server did not start"));
                }
                None => {
                    return Ok(refuse_all(&modules[index..=index], "its import ended Python"));
                }
            }
        }
        Ok(BTreeMap::new())
    }

    /// Whether it holds just what a server started for `wanted` would. So no program gains or
    /// suffers by what another has imported.
    pub(super) fn suits(&self, wanted: &[Module]) -> bool {
        let is_wanted = |name: &String| wanted.iter().any(|module| module.name == *name);
        !self.retired.load(Ordering::Relaxed)
            && self.preloaded.iter().chain(self.refused.keys()).all(is_wanted)
            && wanted.iter().all(|module| self.has(&module.name) || self.wanted.contains(module))
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.all.contains(name)
    }

    pub(super) fn has_preloaded(&self, name: &str) -> bool {
        self.has(name) && !self.own.contains(name)
    }

    /// Whether the module, or a package that it lies in, has been refused.
    fn refuses(&self, name: &str) -> bool {
        self.refused.contains_key(name)
            || name.rsplit_once('.').is_some_and(|(package, _)| self.refuses(package))
    }

    /// Keeps later runs from using a server that has failed.
    pub fn retire(&self) {
        self.retired.store(true, Ordering::Relaxed);
    }
}

fn refuse_all(modules: &[&Module], reason: &str) -> BTreeMap<String, String> {
    modules.iter().map(|module| (module.name.clone(), reason.into())).collect::<BTreeMap<_, _>>()
}

/// The line to a fork server, and what ends a wait on it.
struct PreloadChannel<'a> {
    stream: BufReader<UnixStream>,
    deadline: Instant,
    is_cancelled: &'a dyn Fn() -> bool,
}

impl PreloadChannel<'_> {
    fn send(&mut self, jail: &JailSpec, modules: &[&Module]) -> Result<()> {
        let request = json!({
            "modules": modules,
            "scratch": jail.scratch.iter().map(|scratch| &scratch.path).collect::<Vec<_>>(),
            "memory_bytes": jail.limits.memory_bytes,
        });
        let stream = self.stream.get_mut();
        // If the server has died, the first answer will be missing.
        _ = stream.write_all(format!("{request}\n").as_bytes());
        stream.set_read_timeout(Some(POLL_INTERVAL)).step("reach the fork server")
    }

    /// `None` if the server has died, or time is up.
    fn receive(&mut self) -> Result<Option<PreloadReply>> {
        let mut answer = Vec::new();
        loop {
            match self.stream.read_until(b'\n', &mut answer) {
                _ if (self.is_cancelled)() => return Err(Error::Interrupted),
                Err(error) if error.kind() == ErrorKind::WouldBlock && !self.is_late() => {}
                _ => return Ok(serde_json::from_slice(&answer).ok()),
            }
        }
    }

    fn is_late(&self) -> bool {
        unstopped_now() >= self.deadline
    }
}

/// A clock that stands still while the supervisor is stopped.
fn unstopped_now() -> Instant {
    Instant::now() - parlatory_jail::time_stopped()
}
