//! The candidate as the broker sees it: a new jail for every episode, and for every execution.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use parlatory_broker::{
    Body, Candidate, Channel, Clock, Cost, Death, FaultKind, ProcessReport, ProcessRequest,
    ProcessStatus, Seed,
};
use parlatory_common::{Error, Result};
use parlatory_jail::{Enforced, Exit};
use parlatory_record::{EpisodeUsed, Used};
use parlatory_runtime::Invocation;
use tracing::debug;

use crate::clocks::{CandidateClock, Overhead};
use crate::execution::Execution;
use crate::logged_jail::{LoggedJail, stream};
use crate::prefetch::JailPrefetcher;

pub struct Episodes {
    /// It is awaited at once, so that a missing layer is known before any code runs.
    first: Option<LoggedJail>,
    live: Option<LoggedJail>,
    execution: Option<Execution>,
    /// After the jails, since their builder must outlive them to report their ends.
    prefetcher: JailPrefetcher,
    invocation: Invocation,
    pub used: Vec<EpisodeUsed>,
    /// The sum over the executions, and the highest of their peaks.
    pub executed: Used,
    pub clock: Rc<CandidateClock>,
    pub execution_clock: Rc<CandidateClock>,
}

impl Episodes {
    pub fn new(prefetcher: JailPrefetcher, invocation: Invocation, has_gpu: bool) -> Self {
        Self {
            first: None,
            live: None,
            execution: None,
            prefetcher,
            invocation,
            used: Vec::new(),
            executed: Used::default(),
            clock: CandidateClock::new(has_gpu),
            execution_clock: CandidateClock::new(has_gpu),
        }
    }

    /// Says what holds for the first jail. Every later one is checked as well.
    pub fn prepare(&mut self) -> Result<Enforced> {
        let jail = &self.first.insert(self.prefetcher.take()?).jail;
        jail.warm_up();
        Ok(jail.enforced().clone())
    }

    /// What is left to free once the run is over.
    pub fn into_unused(self) -> impl Send {
        drop((self.live, self.execution));
        (self.first, self.prefetcher)
    }

    /// The next jail, which `clock` goes on with.
    fn take(&mut self, clock: &CandidateClock) -> Result<LoggedJail> {
        let overhead = Overhead::begin();
        let jailed = self.first.take().map_or_else(|| self.prefetcher.take(), Ok)?;
        clock.switch(Some(jailed.jail.meter()), overhead.end());
        Ok(jailed)
    }

    /// Frees the jail of an execution that has ended.
    fn discard_execution(&mut self) -> Result<()> {
        if let Some(jailed) = self.execution.as_mut().and_then(Execution::take_ended_jail) {
            let ending = self.prefetcher.discard(jailed)?;
            debug!(?ending, "ended an execution's jail");
            self.executed.cpu_seconds += ending.cpu_time.as_secs_f64();
            self.executed.peak_memory_bytes =
                self.executed.peak_memory_bytes.max(ending.peak_memory_bytes);
        }
        Ok(())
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
    async fn start(&mut self, _: &Seed) -> io::Result<Channel> {
        let mut jailed = self.take(&self.clock.clone())?;
        let channel = match &self.invocation.worker {
            Some(worker) => {
                let (socket, buffer) = jailed.release_worker(worker)?;
                Channel::worker(socket, buffer)?
            }
            None => {
                let ((stdin, requests), (replies, stdout)) = (stream()?, stream()?);
                let streams = [(0, stdin.as_fd()), (1, stdout.as_fd())];
                jailed.jail.release(&self.invocation.process, &streams).map_err(Error::from)?;
                Channel::streams(requests, replies)?
            }
        };
        self.live = Some(jailed);
        debug!(episode = self.used.len(), "started a candidate's jail");
        self.prefetcher.prefetch(true);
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

    fn worker_memory(&mut self) -> Option<File> {
        (!self.clock.has_gpu).then(|| self.live().jail.meter().worker_memory())?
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

    async fn serve_process(
        &mut self,
        _: u64,
        request: ProcessRequest,
        limit: Option<Duration>,
    ) -> io::Result<Body> {
        let report = match request {
            ProcessRequest::Execute(request) => {
                self.kill_process()?;
                let (clock, is_interactive) = (self.execution_clock.clone(), request.interactive);
                let jailed = self.take(&clock)?;
                self.prefetcher.prefetch(false);
                let started =
                    Execution::start(jailed, &self.invocation.process, request, limit, clock);
                let execution = self.execution.insert(started?);
                match is_interactive {
                    true => execution.feed().await?,
                    false => execution.finish().await?,
                }
            }
            ProcessRequest::Interact(turn) => match &mut self.execution {
                Some(execution) => execution.interact(turn).await?,
                // The call that was to start it was cancelled before its turn.
                None => ProcessReport::new(ProcessStatus::Killed),
            },
        };
        self.discard_execution()?;
        Ok(Body::from(&report))
    }

    fn process_cost(&mut self) -> Cost {
        self.execution.as_mut().map(Execution::take_cost).unwrap_or_default()
    }

    fn kill_process(&mut self) -> io::Result<()> {
        if let Some(execution) = &mut self.execution {
            execution.end(Some(ProcessStatus::Killed))?;
        }
        Ok(self.discard_execution()?)
    }
}
