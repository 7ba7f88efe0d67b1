//! One episode's process, as calls reach it. Whatever happens on its channel is the candidate's doing.

use std::convert::identity;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;

use crate::direct::{MIN_PLACED_BYTES, WorkerMemory};
use crate::lines::{Line, LineReader};
use crate::spool::MemoryBudget;
use crate::wire::LineParts;
use crate::wire::worker::{self, Answer, Direct};
use crate::{BadAttachments, Body, Candidate, Channel, Cost, Death, FaultKind, Stopwatch};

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
    /// Until then the worker may yet start another program, and so have other memory.
    has_answered: bool,
}

impl Episode {
    pub fn new(
        number: u64,
        channel: Channel,
        watch: Stopwatch,
        budget: &Arc<MemoryBudget>,
    ) -> Self {
        let lines = LineReader::new(budget);
        Self { number, watch, cost: None, channel, lines, death: None, has_answered: false }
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
        let is_bare = self.channel.buffer.is_none();
        let plain = is_bare.then(|| call.request.plain()).transpose().map_err(io::Error::other)?;
        let wants_memory = call.measure && self.has_answered && !is_bare;
        let memory = wants_memory.then(|| candidate.worker_memory()).flatten().map(WorkerMemory);
        // No byte of the request is within the program's reach before this.
        let mut carried = self.watch.carry_work(call.measure).wall;
        let attachments = &call.request.attachments;
        let places = memory.is_some() && attachments.bytes().len() >= MIN_PLACED_BYTES;
        if places {
            let limit = self.time_limit(&call, carried);
            let line = worker::make_room(call.index, attachments.lengths());
            let asked = async { Ok(self.exchange(candidate, line).await?.err()) };
            if let Some(failure) = limit.enforce(asked, Some).await? {
                return Ok(failure);
            }
            carried = self.watch.carry_exchange().wall;
        }
        let mut direct = if memory.is_some() { Direct::Reply } else { Direct::No };
        if let Some(buffer) = self.channel.buffer.as_ref().filter(|_| !attachments.is_empty()) {
            let write = |is_asleep| {
                buffer.write_request(attachments)?;
                let memory = memory.as_ref().filter(|_| places && is_asleep);
                memory.map_or(Ok(false), |memory| buffer.place(attachments, memory))
            };
            let is_placed = if call.measure { self.watch.copy_in(write) } else { write(false) };
            if is_placed? {
                direct = Direct::Both;
            }
        }
        let line = match plain {
            Some(plain) => worker::bare_request(plain),
            None => worker::request(call.index, &call.request, direct),
        };
        let limit = self.time_limit(&call, carried);
        let answered = async {
            match self.exchange(candidate, line).await? {
                Ok(line) => self.read_answer(candidate, &line, &call, memory).await,
                Err(failure) => Ok(failure),
            }
        };
        limit.enforce(answered, identity).await
    }

    fn time_limit(&self, call: &EpisodeCall, carried: Duration) -> TimeLimit {
        let is_bare = self.channel.buffer.is_none();
        TimeLimit { limit: call.time_limit, watch: self.watch.clone(), carried, is_bare }
    }

    /// Sends a line and gives the one that answers it, or else how the call has failed.
    async fn exchange(
        &mut self,
        candidate: &mut impl Candidate,
        request: LineParts,
    ) -> io::Result<Result<Bytes, Answer>> {
        if let Some(death) = self.death.take() {
            return Ok(Err(Answer::Death(death)));
        }
        let name = self.name();
        if let Ok(1..) = self.channel.replies.try_read(&mut [0]) {
            return Ok(Err(Answer::invalid(format_args!("it wrote to {name} between calls"))));
        }
        Ok(match self.send_and_receive(candidate, request).await? {
            Line::Whole(_) if self.lines.has_read_ahead() => {
                Err(Answer::invalid(format_args!("it wrote more than one line to {name}")))
            }
            Line::Whole(line) => Ok(line.load()?),
            Line::TooLong => Err(Answer::oversize()),
            Line::Closed => Err(self.explain_close(candidate).await?),
        })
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
    async fn read_answer(
        &mut self,
        candidate: &mut impl Candidate,
        line: &Bytes,
        call: &EpisodeCall,
        memory: Option<WorkerMemory>,
    ) -> io::Result<Answer> {
        let (is_bare, mut arrived) = (self.channel.buffer.is_none(), Instant::now());
        if call.measure && (is_bare || !worker::has_attachments(line, call.index)) {
            self.cost = Some(self.watch.exact_lap());
        }
        self.has_answered = true;
        let answer = match is_bare {
            true => worker::parse_bare_answer(line, call.max_result_len),
            false => worker::parse_answer(line, call.index, call.max_result_len),
        };
        let answer = match answer {
            Answer::Result((json, lengths)) if lengths.is_empty() => Answer::Result(json.into()),
            Answer::Result((json, lengths)) => {
                let mut memory = memory.as_ref();
                loop {
                    let buffer = self.channel.buffer.as_ref().expect("only a worker announces any");
                    let read = || buffer.read_reply(&lengths, memory);
                    let read =
                        if call.measure { self.watch.copy_out(arrived, read) } else { read() };
                    if let Some(attachments) = read? {
                        break Answer::Result(Body { json, attachments });
                    }
                    let line = worker::copy_reply(call.index);
                    if let Err(failure) = self.exchange(candidate, line).await? {
                        break failure;
                    }
                    (memory, arrived) = (None, Instant::now());
                }
            }
            Answer::Exception { message, traceback } => Answer::Exception { message, traceback },
            Answer::Death(death) => Answer::Death(death),
        };
        if call.measure {
            self.cost.get_or_insert_with(|| self.watch.exact_lap());
        }
        Ok(match answer {
            Answer::Result(body) if body.may_be_packed() => match body.check() {
                Ok(()) => Answer::Result(body),
                Err(BadAttachments::TooLong) => Answer::oversize(),
                Err(why) => Answer::invalid(why),
            },
            answer => answer,
        })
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

/// What bounds a wait for the episode's process.
struct TimeLimit {
    limit: Option<Duration>,
    watch: Stopwatch,
    /// The time that it had worked since the call before.
    carried: Duration,
    is_bare: bool,
}

impl TimeLimit {
    /// Gives what `work` gives, or what `late` makes of the timeout.
    async fn enforce<T>(
        self,
        work: impl Future<Output = io::Result<T>>,
        late: impl FnOnce(Answer) -> T,
    ) -> io::Result<T> {
        match self.limit {
            Some(limit) if self.carried >= limit => Ok(late(self.timed_out(limit, false))),
            Some(limit) => tokio::select! {
                biased;
                done = work => done,
                reached = self.watch.reach(limit) => {
                    reached.map(|()| late(self.timed_out(limit, self.is_bare))).map_err(io::Error::other)
                }
            },
            None => work.await,
        }
    }

    fn timed_out(&self, limit: Duration, may_buffer: bool) -> Answer {
        let mut summary = format!("the candidate did not reply within {} s", limit.as_secs_f64());
        if self.carried > limit / 10 {
            let carried = self.carried.as_secs_f64();
            summary += &format!(", counting {carried:.2} s of work between calls");
        }
        if may_buffer {
            summary += " (a reply must end with a newline, and be flushed)";
        }
        Answer::Death(Death::new(FaultKind::Timeout, summary))
    }
}
