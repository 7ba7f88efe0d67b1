//! A thread that builds a run's episodes and tears them down, beside the broker.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parlatory_common::{Result, Step};
use parlatory_jail::{Cgroups, Ending, JailOptions};
use parlatory_runtime::Server;

use crate::log::Log;
use crate::logged_jail::LoggedJail;

/// An episode's jail, confined and checked. Its worker loads the program only once it is released.
pub struct ReadyJail {
    pub jailed: LoggedJail,
    pub channel: UnixStream,
}

enum Request {
    Build,
    Discard(Box<LoggedJail>),
    Close,
}

pub struct JailPrefetcher {
    requests: mpsc::Sender<Request>,
    built: mpsc::Receiver<Result<ReadyJail>>,
    /// How many have been requested and not taken.
    requested: usize,
    thread: Option<JoinHandle<()>>,
    /// After the jails in `built`.
    server: Arc<Server>,
}

impl JailPrefetcher {
    pub fn start(
        server: Arc<Server>,
        options: JailOptions,
        cgroups: Option<Arc<Cgroups>>,
        log: &Log,
    ) -> Result<Self> {
        let ((requests, pending), (done, built)) = (mpsc::channel(), mpsc::channel());
        let (shared, log) = (Arc::clone(&server), log.clone());
        let build = move || {
            let (channel, far) = UnixStream::pair().step("make the worker's channel")?;
            let (far, cgroups) = (Some(far.as_fd()), cgroups.as_deref());
            let jailed = LoggedJail::build(&shared.builder, &options, far, cgroups, &log);
            let jailed = jailed.inspect_err(|_| shared.retire())?;
            Ok(ReadyJail { jailed, channel })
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
            requested: 0,
            thread: Some(thread.step("start a thread for building episodes")?),
            server,
        })
    }

    /// Starts to build one for a later [`Self::take`].
    pub fn prefetch(&mut self) {
        self.requested += 1;
        _ = self.requests.send(Request::Build);
    }

    /// Waits for the oldest request, or for a new one if there is none.
    pub fn take(&mut self) -> Result<ReadyJail> {
        if self.requested == 0 {
            self.prefetch();
        }
        self.requested -= 1;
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
