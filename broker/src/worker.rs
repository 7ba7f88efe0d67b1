//! The candidate's side of a call: the live episode, and the process that is being executed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::episode::{Episode, EpisodeCall};
use crate::spool::MemoryBudget;
use crate::wire::worker::Answer;
use crate::{Candidate, Cost, Death, FaultKind, Method, ProcessRequest, Seed, Stopwatch};

/// Drives a [`Candidate`], pairing each start with one stop.
pub(crate) struct Worker<'a, C> {
    candidate: &'a mut C,
    budget: Arc<MemoryBudget>,
    episode: Option<Episode>,
    /// The method of a call that was sent and has not finished.
    busy: Option<Method>,
    /// The sum of all the time that is charged to the candidate.
    pub spent: Duration,
}

impl<'a, C: Candidate> Worker<'a, C> {
    pub fn new(candidate: &'a mut C, budget: &Arc<MemoryBudget>) -> Self {
        let budget = Arc::clone(budget);
        Self { candidate, budget, episode: None, busy: None, spent: Duration::ZERO }
    }

    /// No episode may be live.
    pub async fn start(&mut self, number: u64, seed: &Seed) -> io::Result<()> {
        let channel = self.candidate.start(seed).await?;
        let watch = Stopwatch::start(self.candidate.clock());
        self.episode = Some(Episode::new(number, channel, watch, &self.budget));
        Ok(())
    }

    /// Ends the live episode, if there is one.
    pub async fn stop(&mut self) -> io::Result<()> {
        self.busy.take_if(|method| method.is_handle());
        match self.episode.take() {
            // The channel outlives the process, which would otherwise log a broken pipe.
            Some(mut episode) => {
                self.spent += episode.late_work();
                self.candidate.stop().await
            }
            None => Ok(()),
        }
    }

    pub fn kill_process(&mut self) -> io::Result<()> {
        self.busy.take_if(|method| !method.is_handle());
        self.candidate.kill_process()
    }

    /// The live episode's number and its death, if it has passed a limit since its last call.
    pub fn over_limit(&mut self) -> Option<(u64, Death)> {
        Some((self.episode.as_ref()?.number, self.candidate.over_limit()?))
    }

    /// What the last call cost, however it ended.
    pub fn finish_call(&mut self, method: Method) -> Cost {
        let cost = match method {
            Method::Handle => self.episode.as_mut().map(Episode::finish_call).unwrap_or_default(),
            _ => self.candidate.process_cost(),
        };
        self.spent += cost.wall;
        self.candidate.reported_cost(cost)
    }

    /// Serves one call. If this future is dropped, its episode or its process can only be ended.
    pub async fn ask(&mut self, method: Method, call: EpisodeCall) -> io::Result<Answer> {
        self.busy = Some(method);
        let answer = match ProcessRequest::parse(method, &call.request).map_err(io::Error::other)? {
            Some(request) => {
                let served = self.candidate.serve_process(call.index, request, call.time_limit);
                Answer::Result(served.await?)
            }
            None => {
                let episode =
                    self.episode.as_mut().expect("a call is served only in a live episode");
                let answer = episode.ask(self.candidate, call).await?;
                self.candidate.over_limit().map_or(answer, Answer::Death)
            }
        };
        self.busy = None;
        Ok(answer)
    }

    /// The death to record for a call that is cancelled `when` something happens. A process that
    /// hangs because its child ran out of memory is blamed for the memory.
    pub fn cancel(&mut self, when: &str) -> Death {
        let is_busy = self.busy == Some(Method::Handle);
        is_busy.then(|| self.candidate.over_limit()).flatten().unwrap_or_else(|| {
            Death::new(FaultKind::Timeout, format!("the candidate had not replied when {when}"))
        })
    }
}
