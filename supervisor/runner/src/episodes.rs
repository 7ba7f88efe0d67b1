//! The candidate as the broker sees it: a new jail for every episode.

use std::io;
use std::rc::Rc;

use parlatory_broker::{Candidate, Clock, Death, FaultKind, Seed};
use parlatory_common::Result;
use parlatory_jail::{Enforced, Exit};
use parlatory_record::EpisodeUsed;
use tracing::debug;

use crate::clocks::{CandidateClock, Overhead};
use crate::logged_jail::LoggedJail;
use crate::prefetch::{JailPrefetcher, ReadyJail};

pub struct Episodes {
    /// It is awaited at once, so that a missing layer is known before any code runs.
    first: Option<ReadyJail>,
    live: Option<LoggedJail>,
    /// After the jails, since their builder must outlive them to report their ends.
    prefetcher: JailPrefetcher,
    /// How many more are worth building before their reset has come.
    expected: u64,
    pub used: Vec<EpisodeUsed>,
    pub clock: Rc<CandidateClock>,
}

impl Episodes {
    /// Begins to build the first of the `expected` episodes. Any beyond those are built on demand.
    pub fn new(mut prefetcher: JailPrefetcher, expected: u64) -> Self {
        prefetcher.prefetch();
        Self {
            first: None,
            live: None,
            prefetcher,
            expected: expected.saturating_sub(1),
            used: Vec::new(),
            clock: Rc::default(),
        }
    }

    /// Says what holds for the first episode. Every later one is checked as well.
    pub fn prepare(&mut self) -> Result<Enforced> {
        let first = self.first.insert(self.prefetcher.take()?);
        Ok(first.jailed.jail.enforced().clone())
    }

    fn live(&mut self) -> &mut LoggedJail {
        self.live.as_mut().expect("the broker asks only about a live episode")
    }

    fn death(&mut self) -> Result<Death> {
        let jailed = self.live();
        let ending = jailed.end()?;
        let summary = format!("the candidate {}", jailed.describe_end(&ending));
        Ok(Death {
            kind: match ending.exit {
                _ if ending.out_of_memory => FaultKind::OutOfMemory,
                Exit::Signal(_) => FaultKind::Signal,
                Exit::Status(_) => FaultKind::Exited,
            },
            detail: match jailed.last_output.as_str() {
                "" => summary.clone(),
                words => format!("{summary}; its last output was:\n{words}"),
            },
            summary,
        })
    }
}

impl Candidate for Episodes {
    async fn start(&mut self, _: &Seed) -> io::Result<tokio::net::UnixStream> {
        let overhead = Overhead::begin();
        let ReadyJail { jailed, channel } =
            self.first.take().map_or_else(|| self.prefetcher.take(), Ok)?;
        channel.set_nonblocking(true)?;
        let channel = tokio::net::UnixStream::from_std(channel)?;
        self.clock.switch(Some(jailed.jail.meter()), overhead.end());
        jailed.jail.release().map_err(parlatory_common::Error::from)?;
        self.live = Some(jailed);
        debug!(episode = self.used.len(), "started a candidate's jail");
        if self.expected > 0 {
            self.expected -= 1;
            self.prefetcher.prefetch();
        }
        Ok(channel)
    }

    async fn died(&mut self) -> io::Result<Death> {
        self.live().ended().await?;
        Ok(self.death()?)
    }

    fn over_limit(&mut self) -> Option<Death> {
        // If the jail cannot be ended, `stop` meets the same error and reports it.
        self.live().jail.out_of_memory().then(|| self.death().ok())?
    }

    fn clock(&self) -> Rc<dyn Clock> {
        self.clock.clone()
    }

    async fn stop(&mut self) -> io::Result<()> {
        let live = self.live.take().expect("each stop follows a start");
        let overhead = Overhead::begin();
        let ending = self.prefetcher.discard(live)?;
        self.clock.switch(None, overhead.end());
        debug!(episode = self.used.len(), ?ending, "ended a candidate's jail");
        self.used.push(EpisodeUsed {
            cpu_seconds: ending.cpu_time.as_secs_f64(),
            peak_memory_bytes: ending.peak_memory_bytes,
            out_of_processes: ending.out_of_processes,
        });
        Ok(())
    }
}
