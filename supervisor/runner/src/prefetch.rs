//! A thread that builds a run's candidate jails and tears them down, beside the broker.

use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parlatory_common::{Result, Step};
use parlatory_jail::{Cgroups, Ending};
use parlatory_runtime::Server;

use crate::log::Log;
use crate::logged_jail::LoggedJail;

enum Request {
    Build,
    Discard(Box<LoggedJail>),
    Close,
}

/// Its jails are confined and checked. They load the program only once they are released.
pub struct JailPrefetcher {
    requests: mpsc::Sender<Request>,
    built: mpsc::Receiver<Result<LoggedJail>>,
    /// Whether one has been requested and not taken.
    is_requested: bool,
    thread: Option<JoinHandle<()>>,
    /// After the jails in `built`.
    server: Arc<Server>,
}

impl JailPrefetcher {
    pub fn start(
        server: Arc<Server>,
        program: Option<PathBuf>,
        cgroups: Option<Arc<Cgroups>>,
        log: &Log,
    ) -> Result<Self> {
        let ((requests, pending), (done, built)) = (mpsc::channel(), mpsc::channel());
        let (shared, log) = (Arc::clone(&server), log.clone());
        let build = move || {
            LoggedJail::build(&shared.builder, program.as_deref(), cgroups.as_deref(), &log)
                .inspect_err(|_| shared.retire())
        };
        let thread = thread::Builder::new().name("prefetcher".into()).spawn(move || {
            for request in pending {
                match request {
                    Request::Build => _ = done.send(build()),
                    Request::Discard(jailed) => drop(jailed),
                    Request::Close => return,
                }
            }
        });
        Ok(Self {
            requests,
            built,
            is_requested: false,
            thread: Some(thread.step("start a thread for building episodes")?),
            server,
        })
    }

    /// Starts to build one for a later [`Self::take`], unless that has been done.
    pub fn prefetch(&mut self) {
        if !std::mem::replace(&mut self.is_requested, true) {
            _ = self.requests.send(Request::Build);
        }
    }

    pub fn take(&mut self) -> Result<LoggedJail> {
        self.prefetch();
        self.is_requested = false;
        self.built.recv().expect("the prefetcher's thread has not panicked")
    }

    /// Ends a jail now, and frees its scratch space and its cgroup later.
    pub fn discard(&self, mut jailed: LoggedJail) -> Result<Ending> {
        let ending = jailed.end().inspect_err(|_| self.server.retire());
        _ = self.requests.send(Request::Discard(jailed.into()));
        ending
    }
}

impl Drop for JailPrefetcher {
    fn drop(&mut self) {
        _ = self.requests.send(Request::Close);
        _ = self.thread.take().map(JoinHandle::join);
    }
}
