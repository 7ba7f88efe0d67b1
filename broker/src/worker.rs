//! The candidate's side of a call. Whatever happens on the channel is blamed on the candidate.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use rustix::net::{Shutdown, shutdown};
use tokio::io::AsyncWriteExt;
use tokio::net::UnixStream;

use crate::lines::{Line, LineReader};
use crate::spool::MemoryBudget;
use crate::wire::{self, Answer};
use crate::{Candidate, Cost, Death, FaultKind, Seed, Stopwatch};

/// How long to wait for the process to exit after it closes its channel.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A call as the worker gets it.
pub(crate) struct WorkerRequest {
    pub index: u64,
    pub request: Bytes,
    /// The length of the longest result that the evaluator's frame can carry.
    pub max_result_len: usize,
    pub time_limit: Option<Duration>,
}

/// Drives a [`Candidate`], pairing each start with one stop.
pub(crate) struct Worker<'a, C> {
    candidate: &'a mut C,
    budget: Arc<MemoryBudget>,
    episode: Option<Episode>,
    /// The sum of all the time that is charged to the candidate.
    pub spent: Duration,
}

struct Episode {
    number: u64,
    /// Runs from the start of a call, or from the end of the last.
    watch: Stopwatch,
    channel: UnixStream,
    lines: LineReader,
    /// A death that came after a whole reply, for the next call to find.
    death: Option<Death>,
    /// Whether a call was sent and has not finished.
    busy: bool,
}

impl<'a, C: Candidate> Worker<'a, C> {
    pub fn new(candidate: &'a mut C, budget: &Arc<MemoryBudget>) -> Self {
        Self { candidate, budget: Arc::clone(budget), episode: None, spent: Duration::ZERO }
    }

    /// No episode may be live.
    pub async fn start(&mut self, number: u64, seed: &Seed) -> io::Result<()> {
        let channel = self.candidate.start(seed).await?;
        let lines = LineReader::new(&self.budget);
        self.episode = Some(Episode {
            number,
            watch: Stopwatch::start(self.candidate.clock()),
            channel,
            lines,
            death: None,
            busy: false,
        });
        Ok(())
    }

    /// Ends the live episode, if there is one.
    pub async fn stop(&mut self) -> io::Result<()> {
        match self.episode.take() {
            // The channel outlives the process, which would otherwise log a broken pipe.
            Some(mut episode) => {
                self.spent += episode.watch.carry_work().wall;
                self.candidate.stop().await
            }
            None => Ok(()),
        }
    }

    /// The live episode's number and its death, if it has passed a limit since its last call.
    pub fn over_limit(&mut self) -> Option<(u64, Death)> {
        Some((self.episode.as_ref()?.number, self.candidate.over_limit()?))
    }

    /// What the last call cost, however it ended.
    pub fn finish_call(&mut self) -> Cost {
        let cost = self.episode.as_mut().map(|it| it.watch.lap()).unwrap_or_default();
        self.spent += cost.wall;
        cost
    }

    /// Sends one call to the live episode. After a death, or if this future is dropped, the episode
    /// can only be stopped.
    pub async fn ask(&mut self, worker_request: WorkerRequest) -> io::Result<Answer> {
        let episode = self.episode.as_mut().expect("a call is served only in a live episode");
        episode.busy = true;
        let time_limit = worker_request.time_limit;
        let carried = episode.watch.carry_work().wall;
        let watch = episode.watch.clone();
        let answer = match time_limit {
            Some(limit) if carried >= limit => timed_out(limit, carried),
            Some(limit) => tokio::select! {
                biased;
                answer = episode.exchange(self.candidate, worker_request) => answer?,
                reached = watch.reach(limit) => reached.map(|()| timed_out(limit, carried)).map_err(io::Error::other)?,
            },
            None => episode.exchange(self.candidate, worker_request).await?,
        };
        episode.busy = false;
        Ok(self.candidate.over_limit().map_or(answer, Answer::Death))
    }

    /// The death to record for a call that is cancelled `when` something happens. A process that
    /// hangs because its child ran out of memory is blamed for the memory.
    pub fn cancel(&mut self, when: &str) -> Death {
        let busy = self.episode.as_ref().is_some_and(|episode| episode.busy);
        busy.then(|| self.candidate.over_limit()).flatten().unwrap_or_else(|| {
            Death::new(FaultKind::Timeout, format!("the candidate had not replied when {when}"))
        })
    }
}

impl Episode {
    async fn exchange(
        &mut self,
        candidate: &mut impl Candidate,
        worker_request: WorkerRequest,
    ) -> io::Result<Answer> {
        if let Some(death) = self.death.take() {
            return Ok(Answer::Death(death));
        }
        if let Ok(1..) = self.channel.try_read(&mut [0]) {
            return Ok(Answer::invalid("it wrote to the channel between calls"));
        }
        let [opening, value, close] =
            wire::worker_request(worker_request.index, worker_request.request);
        let mut request = opening.chain(value).chain(close);
        let sent = tokio::select! {
            biased;
            sent = self.channel.write_all_buf(&mut request) => sent,
            death = candidate.died() => return death.map(Answer::Death),
        };
        let line = match sent {
            Ok(()) => self.receive(candidate).await?,
            Err(_) => Line::Closed,
        };
        Ok(match line {
            Line::Whole(_) if self.lines.has_read_ahead() => {
                Answer::invalid("it wrote more than one line")
            }
            Line::Whole(line) => wire::parse_answer(
                &line.load()?,
                worker_request.index,
                worker_request.max_result_len,
            ),
            Line::TooLong => Answer::oversize(),
            Line::Closed => self.explain_close(candidate).await?,
        })
    }

    async fn receive(&mut self, candidate: &mut impl Candidate) -> io::Result<Line> {
        tokio::select! {
            biased;
            line = self.lines.next(&mut self.channel) => return line,
            death = candidate.died() => self.death = Some(death?),
        }
        // A reply written before the death counts, whichever of the two is noticed first. A child
        // may still hold the channel, so reading is made to end with what is there.
        shutdown(&self.channel, Shutdown::Read)?;
        self.lines.next(&mut self.channel).await
    }

    async fn explain_close(&mut self, candidate: &mut impl Candidate) -> io::Result<Answer> {
        if let Some(death) = self.death.take().or_else(|| candidate.over_limit()) {
            return Ok(Answer::Death(death));
        }
        let watch = Stopwatch::start(candidate.clock());
        tokio::select! {
            biased;
            death = candidate.died() => death.map(Answer::Death),
            _ = watch.reach(EXIT_TIMEOUT) => Ok(Answer::invalid("it closed the channel")),
        }
    }
}

/// `carried` is the time that it had worked since the call before.
fn timed_out(limit: Duration, carried: Duration) -> Answer {
    let mut summary = format!("the candidate did not reply within {} s", limit.as_secs_f64());
    if carried > limit / 10 {
        summary += &format!(", counting {:.2} s of work between calls", carried.as_secs_f64());
    }
    Answer::Death(Death::new(FaultKind::Timeout, summary))
}
