//! One episode's process, as calls reach it. Whatever happens on its channel is the candidate's doing.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::AsyncWriteExt;

use crate::lines::{Line, LineReader};
use crate::spool::MemoryBudget;
use crate::wire::LineParts;
use crate::wire::worker::{self, Answer};
use crate::{Attachments, Body, Candidate, Channel, Cost, Death, FaultKind, Stopwatch};

/// How long to wait for the process to exit after it closes its channel.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

/// A call as an episode gets it.
pub(crate) struct EpisodeCall {
    pub index: u64,
    pub request: Body,
    /// The length of the longest result that the evaluator's frame can carry.
    pub max_result_len: usize,
    pub time_limit: Option<Duration>,
    /// Whether the evaluator gets its cost, which must then be exact.
    pub measure: bool,
}

pub(crate) struct Episode {
    pub number: u64,
    /// Runs from the start of a call, or from the end of the last.
    watch: Stopwatch,
    /// That of a measured call, whose watch is stopped before its reply is parsed.
    cost: Option<Cost>,
    channel: Channel,
    lines: LineReader,
    /// A death that came after a whole reply, for the next call to find.
    death: Option<Death>,
}

impl Episode {
    pub fn new(
        number: u64,
        channel: Channel,
        watch: Stopwatch,
        budget: &Arc<MemoryBudget>,
    ) -> Self {
        Self { number, watch, cost: None, channel, lines: LineReader::new(budget), death: None }
    }

    /// What the last call cost, however it ended.
    pub fn finish_call(&mut self) -> Cost {
        self.cost.take().unwrap_or_else(|| self.watch.lap())
    }

    /// The time that it has worked since its last call.
    pub fn late_work(&mut self) -> Duration {
        self.watch.carry_work(false).wall
    }

    /// After a death, or if this future is dropped, the episode can only be stopped.
    pub async fn ask(
        &mut self,
        candidate: &mut impl Candidate,
        call: EpisodeCall,
    ) -> io::Result<Answer> {
        let line = match &self.channel.buffer {
            Some(_) => worker::request(call.index, &call.request),
            None => worker::bare_request(call.request.plain().map_err(io::Error::other)?),
        };
        // No byte of the request is within the program's reach before this.
        let carried = self.watch.carry_work(call.measure).wall;
        if let Some(buffer) = &self.channel.buffer
            && !call.request.attachments.is_empty()
        {
            let write = || buffer.write(&call.request.attachments);
            if call.measure { self.watch.copy_in(write) } else { write() }?;
        }
        let watch = self.watch.clone();
        let is_bare = self.channel.buffer.is_none();
        match call.time_limit {
            Some(limit) if carried >= limit => Ok(timed_out(limit, carried, false)),
            Some(limit) => tokio::select! {
                biased;
                answer = self.exchange(candidate, line, &call) => answer,
                reached = watch.reach(limit) => match reached {
                    Ok(()) => Ok(timed_out(limit, carried, is_bare)),
                    Err(starved) => Err(io::Error::other(starved)),
                },
            },
            None => self.exchange(candidate, line, &call).await,
        }
    }

    async fn exchange(
        &mut self,
        candidate: &mut impl Candidate,
        request: LineParts,
        call: &EpisodeCall,
    ) -> io::Result<Answer> {
        if let Some(death) = self.death.take() {
            return Ok(Answer::Death(death));
        }
        if let Ok(1..) = self.channel.replies.try_read(&mut [0]) {
            return Ok(Answer::invalid(format_args!("it wrote to {} between calls", self.name())));
        }
        match self.send_and_receive(candidate, request).await? {
            Line::Whole(_) if self.lines.has_read_ahead() => {
                Ok(Answer::invalid(format_args!("it wrote more than one line to {}", self.name())))
            }
            Line::Whole(line) => self.read_answer(&line.load()?, call),
            Line::TooLong => Ok(Answer::oversize()),
            Line::Closed => self.explain_close(candidate).await,
        }
    }

    /// Does both at once, since a program may begin its reply before it has read all of the request.
    async fn send_and_receive(
        &mut self,
        candidate: &mut impl Candidate,
        [opening, value, close, _]: LineParts,
    ) -> io::Result<Line> {
        let mut unsent = opening.chain(value).chain(close);
        let Channel { requests, replies, .. } = &mut self.channel;
        let mut received = None;
        while unsent.has_remaining() || received.is_none() {
            tokio::select! {
                biased;
                sent = requests.write_buf(&mut unsent), if unsent.has_remaining() => {
                    if sent.is_err() {
                        return Ok(received.unwrap_or(Line::Closed));
                    }
                }
                line = self.lines.next(replies), if received.is_none() => match line? {
                    line @ Line::Whole(_) => received = Some(line),
                    failed => return Ok(failed),
                },
                death = candidate.died() => {
                    self.death = Some(death?);
                    // A reply written before the death counts, whichever is noticed first.
                    return received.map_or_else(|| self.lines.last(&*replies), Ok);
                }
            }
        }
        Ok(received.unwrap_or(Line::Closed))
    }

    /// A measured call ends once nothing in its reply can change any more.
    fn read_answer(&mut self, line: &Bytes, call: &EpisodeCall) -> io::Result<Answer> {
        let buffer = self.channel.buffer.as_ref();
        if call.measure && !(buffer.is_some() && worker::has_attachments(line, call.index)) {
            self.cost = Some(self.watch.exact_lap());
        }
        let answer = match buffer {
            Some(_) => worker::parse_answer(line, call.index, call.max_result_len),
            None => worker::parse_bare_answer(line, call.max_result_len),
        };
        let answer = match answer {
            Answer::Result((json, lengths)) => {
                let attachments = match buffer.filter(|_| !lengths.is_empty()) {
                    Some(buffer) if call.measure => self.watch.copy_out(|| buffer.read(lengths))?,
                    Some(buffer) => buffer.read(lengths)?,
                    None => Attachments::default(),
                };
                Answer::Result(Body { json, attachments })
            }
            Answer::Exception { message, traceback } => Answer::Exception { message, traceback },
            Answer::Death(death) => Answer::Death(death),
        };
        if call.measure {
            self.cost.get_or_insert_with(|| self.watch.exact_lap());
        }
        Ok(answer)
    }

    async fn explain_close(&mut self, candidate: &mut impl Candidate) -> io::Result<Answer> {
        if let Some(death) = self.death.take().or_else(|| candidate.over_limit()) {
            return Ok(Answer::Death(death));
        }
        let watch = Stopwatch::start(candidate.clock());
        tokio::select! {
            biased;
            death = candidate.died() => death.map(Answer::Death),
            _ = watch.reach(EXIT_TIMEOUT) => {
                Ok(Answer::invalid(format_args!("it closed {}", self.name())))
            }
        }
    }

    /// What a message calls the channel.
    fn name(&self) -> &'static str {
        if self.channel.buffer.is_some() { "the channel" } else { "its standard output" }
    }
}

/// `carried` is the time that it had worked since the call before.
fn timed_out(limit: Duration, carried: Duration, may_buffer: bool) -> Answer {
    let mut summary = format!("the candidate did not reply within {} s", limit.as_secs_f64());
    if carried > limit / 10 {
        summary += &format!(", counting {:.2} s of work between calls", carried.as_secs_f64());
    }
    if may_buffer {
        summary += " (a reply must end with a newline, and be flushed)";
    }
    Answer::Death(Death::new(FaultKind::Timeout, summary))
}
