//! A thread that builds a run's episodes and clears them away, beside the broker.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use parlatory_common::{Result, Step};
use parlatory_jail::{Cgroups, Ending, JailOptions};
use parlatory_runtime::Server;

use crate::jailed::Jailed;
use crate::log::Log;

/// An episode's jail, confined and checked. Its worker loads the program only once it is released.
pub struct ReadyJail {
    pub jailed: Jailed,
    pub channel: UnixStream,
}

enum Chore {
    Build,
    Discard(Box<Jailed>),
    Close,
}

pub struct JailPrefetcher {
    chores: mpsc::Sender<Chore>,
    built: mpsc::Receiver<Result<ReadyJail>>,
    /// How many have been ordered and not taken.
    ordered: usize,
    thread: Option<JoinHandle<()>>,
    /// After the jails in `built`.
    server: Arc<Server>,
}

impl JailPrefetcher {
    pub fn open(
        server: Arc<Server>,
        particulars: JailOptions,
        cgroups: Option<Arc<Cgroups>>,
        log: &Log,
    ) -> Result<Self> {
        let ((chores, to_do), (done, built)) = (mpsc::channel(), mpsc::channel());
        let (shared, log) = (Arc::clone(&server), log.clone());
        let build = move || {
            let (channel, far) = UnixStream::pair().step("make the worker's channel")?;
            let (far, cgroups) = (Some(far.as_fd()), cgroups.as_deref());
            let jailed = Jailed::build(&shared.builder, &particulars, far, cgroups, &log);
            let jailed = jailed.inspect_err(|_| shared.retire())?;
            Ok(ReadyJail { jailed, channel })
        };
        let thread = thread::Builder::new()
            .name("prefetcher".into())
            .spawn(move || {
                for chore in to_do {
                    match chore {
                        Chore::Build => _ = done.send(build()),
                        Chore::Discard(jailed) => drop(jailed),
                        Chore::Close => return,
                    }
                }
            });
        Ok(Self {
            chores,
            built,
            ordered: 0,
            thread: Some(thread.step("start a thread for building episodes")?),
            server,
        })
    }

    /// Has one built for a later [`Self::take`].
    pub fn order(&mut self) {
        self.ordered += 1;
        _ = self.chores.send(Chore::Build);
    }

    /// Waits for the oldest order, or for a new one if there is none.
    pub fn take(&mut self) -> Result<ReadyJail> {
        if self.ordered == 0 {
            self.order();
        }
        self.ordered -= 1;
        self.built
            .recv()
            .expect("the prefetcher's thread has not panicked")
    }

    /// Ends a jail now, and frees its scratch space and its cgroup later.
    pub fn discard(&self, mut jailed: Jailed) -> Result<Ending> {
        let ending = jailed.end().inspect_err(|_| self.server.retire());
        _ = self.chores.send(Chore::Discard(jailed.into()));
        ending
    }
}

impl Drop for JailPrefetcher {
    fn drop(&mut self) {
        _ = self.chores.send(Chore::Close);
        _ = self.thread.take().map(JoinHandle::join);
    }
}
