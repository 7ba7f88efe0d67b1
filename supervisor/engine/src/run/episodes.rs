//! The candidate as the broker sees it: a new jail for every episode.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use parlatory_broker::{Candidate, Death, FaultKind, Seed};
use parlatory_jail::{Builder, Cgroups, Enforced, Exit, Plan};

use super::jailed::Jailed;
use super::log::Log;
use crate::error::{Result, Step};
use crate::record::EpisodeUsed;

pub struct Episodes<'a> {
    /// The first episode is built ahead, so that a missing layer is known before any code runs.
    ahead: Option<(Jailed, UnixStream)>,
    live: Option<Jailed>,
    /// After the jails, which it must outlive to report their ends.
    builder: Builder,
    cgroups: Option<&'a Cgroups>,
    log: Log,
    pub used: Vec<EpisodeUsed>,
}

impl<'a> Episodes<'a> {
    /// Starts the builder, which sets itself up in the background.
    pub fn spawn(plan: Plan, cgroups: Option<&'a Cgroups>, log: &Log) -> Result<Self> {
        Ok(Self {
            ahead: None,
            live: None,
            builder: Builder::spawn(plan)?,
            cgroups,
            log: log.clone(),
            used: Vec::new(),
        })
    }

    /// Builds the first episode, and says what holds for it. Every later one is checked as well.
    pub fn prepare(&mut self) -> Result<Enforced> {
        self.builder.ready()?;
        let first = self.build()?;
        Ok(self.ahead.insert(first).0.jail.enforced().clone())
    }

    fn build(&self) -> Result<(Jailed, UnixStream)> {
        let (channel, far) = UnixStream::pair().step("make the worker's channel")?;
        let jailed = Jailed::build(&self.builder, Some(far.as_fd()), self.cgroups, &self.log)?;
        Ok((jailed, channel))
    }

    fn live(&mut self) -> &mut Jailed {
        (self.live.as_mut()).expect("the broker asks only about a live episode")
    }

    fn death(&mut self) -> Result<Death> {
        let jailed = self.live();
        let ending = jailed.end()?;
        let summary = format!("the candidate {}", jailed.fate(&ending));
        Ok(Death {
            kind: match ending.exit {
                _ if ending.out_of_memory => FaultKind::OutOfMemory,
                Exit::Signal(_) => FaultKind::Signal,
                Exit::Status(_) => FaultKind::Exited,
            },
            detail: match jailed.last_words.as_str() {
                "" => summary.clone(),
                words => format!("{summary}; its last output was:\n{words}"),
            },
            summary,
        })
    }
}

impl Candidate for Episodes<'_> {
    async fn start(&mut self, _: &Seed) -> io::Result<tokio::net::UnixStream> {
        let (jailed, channel) = self.ahead.take().map_or_else(|| self.build(), Ok)?;
        channel.set_nonblocking(true)?;
        let channel = tokio::net::UnixStream::from_std(channel)?;
        jailed.jail.release().map_err(crate::Error::from)?;
        self.live = Some(jailed);
        Ok(channel)
    }

    async fn died(&mut self) -> io::Result<Death> {
        self.live().ended().await?;
        Ok(self.death()?)
    }

    fn over_limit(&mut self) -> Option<Death> {
        // If the jail cannot be ended, `stop` meets the same error and reports it.
        (self.live().jail.out_of_memory()).then(|| self.death().ok())?
    }

    async fn stop(&mut self) -> io::Result<()> {
        let ending = self.live().end()?;
        self.live = None;
        self.used.push(EpisodeUsed {
            cpu_seconds: ending.cpu_time.as_secs_f64(),
            peak_memory_bytes: ending.peak_memory_bytes,
            out_of_processes: ending.out_of_processes,
        });
        Ok(())
    }
}
