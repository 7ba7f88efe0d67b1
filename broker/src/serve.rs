//! The broker's loop: one call at a time, in the order of arrival.

use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::pin::{Pin, pin};
use std::time::Duration;

use tokio::net::UnixListener;
use tokio::time::Instant;

use crate::busy_poll::BusyPoll;
use crate::episode::EpisodeCall;
use crate::listener::Listener;
use crate::queue::{self, Admitted, PendingCall, Queue};
use crate::rules::RuleState;
use crate::spool::MemoryBudget;
use crate::wire::worker::Answer;
use crate::worker::Worker;
use crate::{
    Body, Call, Candidate, Death, End, FaultKind, LastCall, Method, Reply, Rules, Stop, Summary,
    Transcript,
};

const NEXT_RESET: &str = "the evaluator began the next episode";

/// Serves one run, until `stop` resolves or something ends the run first.
///
/// On return every counted call has been recorded, no episode is live, and the connections are
/// closed. Frames that outgrow the memory budget wait in unlinked files in `spill_dir`.
pub async fn serve(
    listener: UnixListener,
    rules: Rules,
    candidate: &mut impl Candidate,
    transcript: &mut impl Transcript,
    spill_dir: &Path,
    stop: impl Future<Output = Stop>,
) -> Summary {
    let budget = MemoryBudget::new(spill_dir);
    let mut broker = Broker {
        listener: Listener::new(listener, &budget),
        queue: Queue::new(),
        rule_state: RuleState::new(rules),
        worker: Worker::new(candidate, &budget),
        transcript,
        busy_poll: BusyPoll::new(),
        began: Instant::now(),
        last_call: None,
        in_flight: None,
    };
    let Err(first_cause) = broker.serve_calls(pin!(stop)).await;
    let end = broker.shut_down(first_cause).await;
    broker.listener.close().await;

    let unmet = broker.rule_state.unmet();
    let (calls, resets, log) = broker.rule_state.finish();
    Summary {
        end,
        calls,
        resets,
        faults: log.faults,
        unlisted_exceptions: log.unlisted_exceptions,
        unmet,
        last_call: broker.last_call,
        candidate_time: broker.worker.spent,
        in_flight: broker.in_flight,
    }
}

/// How the wait for a call's answer ended.
enum Awaited {
    Answer(Answer),
    /// A reset has arrived.
    Overtaken,
    /// The evaluator has closed the connection of a call that executes the program.
    Abandoned,
}

/// Its methods give `Err(End)` for whatever ends the run.
struct Broker<'a, C, T> {
    listener: Listener,
    queue: Queue,
    rule_state: RuleState,
    worker: Worker<'a, C>,
    transcript: &'a mut T,
    busy_poll: BusyPoll,
    began: Instant,
    last_call: Option<LastCall>,
    in_flight: Option<Duration>,
}

impl<C: Candidate, T: Transcript> Broker<'_, C, T> {
    async fn serve_calls(
        &mut self,
        mut stop: Pin<&mut impl Future<Output = Stop>>,
    ) -> Result<Infallible, End> {
        loop {
            if self.queue.is_empty() {
                let incoming = tokio::select! {
                    biased;
                    stop = &mut stop => return Err(End::Stopped(stop)),
                    incoming = self.listener.next() => incoming?,
                    never = self.busy_poll.spin() => match never {},
                };
                queue::admit(&mut self.queue, &mut self.rule_state, incoming).await?;
            }
            self.serve_front(stop.as_mut()).await?;
        }
    }

    async fn serve_front(&mut self, stop: Pin<&mut impl Future<Output = Stop>>) -> Result<(), End> {
        let (episode, method) =
            (self.queue[0].position.episode, self.queue[0].frame.request.method);
        if method.is_handle()
            && let Some(reply) = self.rule_state.already_lost(episode)
        {
            return Ok(self.reply(reply, None).await?);
        }
        let call = self.begin_front().await?;
        let max_result_len = call.max_result_len;
        let awaited = self.await_answer(method, call, stop).await;
        let cost = self.worker.finish_call(method);
        self.queue[0].cost = Some(cost);
        let mut answer = match awaited.inspect_err(|_| self.in_flight = Some(cost.wall))? {
            Awaited::Answer(answer) => answer,
            Awaited::Overtaken => return self.cancel(1, NEXT_RESET).await,
            Awaited::Abandoned => return self.cancel_execution().await,
        };
        let mut plain = None;
        let request = &self.queue[0].frame.request;
        if let Answer::Result(body) = &answer
            && !(request.takes_packed && request.attachments.is_some())
        {
            let expanded = match request.attachments {
                Some(_) => body.unpacked(),
                None => body.plain().map(Body::from),
            };
            let expanded = expanded.map_err(io::Error::other)?;
            if expanded.len() + expanded.attachments.member().len() > max_result_len {
                answer = Answer::oversize();
            }
            plain = Some(expanded);
        }
        match answer {
            Answer::Result(body) => Ok(self.reply(Reply::Result(body), plain).await?),
            Answer::Exception { message, traceback } => {
                let reply = self.rule_state.raised(episode, message, &traceback);
                Ok(self.reply(reply, None).await?)
            }
            Answer::Death(death) => self.lose_episode(1, &death).await,
        }
    }

    /// Starts the front call and, if it is a reset, its episode.
    async fn begin_front(&mut self) -> Result<EpisodeCall, End> {
        self.queue[0].started = Some(Instant::now());
        if self.queue[0].frame.request.reset.is_some() {
            self.end_episode().await?;
        }
        let call = &mut self.queue[0];
        call.frame.keep_in_memory()?;
        let request = &call.frame.request;
        if let Some(seed) = &request.reset {
            self.worker.start(call.position.episode, seed).await?;
        }
        Ok(EpisodeCall {
            index: call.position.index,
            request: call.frame.body()?,
            max_result_len: call.id.max_result_len(request.measure),
            time_limit: self.rule_state.time_limit(request.reset.is_some(), request.timeout),
            measure: request.measure,
        })
    }

    /// Waits for the candidate, and admits frames meanwhile.
    async fn await_answer(
        &mut self,
        method: Method,
        call: EpisodeCall,
        mut stop: Pin<&mut impl Future<Output = Stop>>,
    ) -> Result<Awaited, End> {
        let mut answer = pin!(self.worker.ask(method, call));
        loop {
            let incoming = tokio::select! {
                biased;
                answer = &mut answer => return Ok(Awaited::Answer(answer?)),
                stop = &mut stop => return Err(End::Stopped(stop)),
                () = self.queue[0].connection.closed(), if !method.is_handle() => {
                    return Ok(Awaited::Abandoned);
                }
                incoming = self.listener.next() => incoming?,
                never = self.busy_poll.spin() => match never {},
            };
            let admitted = queue::admit(&mut self.queue, &mut self.rule_state, incoming).await?;
            if admitted == Admitted::Reset {
                return Ok(Awaited::Overtaken);
            }
        }
    }

    /// Answers or records the remaining calls, ends the episode, and gives the run's end.
    async fn shut_down(&mut self, first_cause: End) -> End {
        let settled = match first_cause {
            End::Stopped(Stop::EvaluatorExited) => match self.take_last_frames().await {
                Ok(()) => self.end_episode().await,
                failed => failed,
            },
            End::Stopped(Stop::WallClock) => self.cancel(0, "the run's time was up").await,
            _ => Ok(()),
        };
        let stopped = self.worker.stop().await.and(self.worker.kill_process());
        let recorded = self.record_unserved().await;
        match (first_cause, settled, stopped.and(recorded)) {
            // The evaluator's exit is the one end that is not a failure, so only it is overruled.
            (End::Stopped(Stop::EvaluatorExited), Err(end), _) => end,
            (End::Stopped(Stop::EvaluatorExited), _, Err(error)) => End::Host(error),
            (first_cause, ..) => first_cause,
        }
    }

    /// Checks the frames that the evaluator sent before it exited, so that the verdict does not
    /// depend on whether they or the exit were noticed first.
    async fn take_last_frames(&mut self) -> Result<(), End> {
        self.listener.hang_up()?;
        loop {
            match self.listener.next_sent().await? {
                Some(incoming) => {
                    let rule_state = &mut self.rule_state;
                    if queue::admit(&mut self.queue, rule_state, incoming).await? == Admitted::Reset
                    {
                        self.cancel(1, NEXT_RESET).await?;
                    }
                }
                None if self.queue.is_empty() => return Ok(()),
                // This frees their connections, which may hold more frames.
                None => self.cancel(0, "the evaluator exited").await?,
            }
        }
    }

    /// Cancels every queued call but the `keep` newest, as one fault.
    async fn cancel(&mut self, keep: usize, when: &str) -> Result<(), End> {
        let calls = self.queue.len() - keep;
        if calls == 0 {
            return Ok(());
        }
        let death = self.worker.cancel(when);
        self.lose_episode(calls, &death).await
    }

    /// Fails the front call, which executes the program. That costs no episode.
    async fn cancel_execution(&mut self) -> Result<(), End> {
        self.worker.kill_process()?;
        let message = "the process had not ended when the call was cancelled".into();
        Ok(self.reply(Reply::Fault { kind: FaultKind::Timeout, message }, None).await?)
    }

    /// Ends the front call's episode, and fails the first `calls` calls with it.
    async fn lose_episode(&mut self, calls: usize, death: &Death) -> Result<(), End> {
        for _ in 0..calls {
            if self.queue[0].frame.request.method.is_handle() {
                let reply = self.rule_state.lose(self.queue[0].position.episode, death);
                self.reply(reply, None).await?;
            } else {
                self.cancel_execution().await?;
            }
        }
        self.end_episode().await
    }

    /// A limit that it passed after its last call is still a fault, though no reply can report it.
    async fn end_episode(&mut self) -> Result<(), End> {
        if let Some((episode, death)) = self.worker.over_limit() {
            self.rule_state.lose(episode, &death);
        }
        self.worker.stop().await?;
        self.rule_state.void().cloned().map_or(Ok(()), |fault| Err(End::Void(fault)))
    }

    /// Answers the front call, then records it. An evaluator that cannot take it as it is gets `plain`.
    async fn reply(&mut self, reply: Reply, plain: Option<Body>) -> io::Result<()> {
        let mut pending = self.queue.pop_front().expect("only a queued call gets a reply");
        let call = self.describe(&pending, reply)?;
        let usage = pending.frame.request.measure.then(|| call.cost.unwrap_or_default());
        let frame =
            pending.id.frame(plain.map(Reply::Result).as_ref().unwrap_or(&call.reply), usage);
        let sent = frame.map_or(Ok(()), |frame| pending.connection.send(frame));
        self.listener.resume(pending.connection);
        // Frees its share of the budget before the transcript can keep us waiting.
        drop(pending.frame);
        self.record(call).await.and(sent)
    }

    async fn record_unserved(&mut self) -> io::Result<()> {
        while let Some(pending) = self.queue.pop_front() {
            let call = self.describe(&pending, pending.unserved.clone())?;
            self.record(call).await?;
        }
        Ok(())
    }

    fn describe(&mut self, pending: &PendingCall, reply: Reply) -> io::Result<Call> {
        // As in `record`: no later call may be recorded without this one.
        let body = pending.frame.body().inspect_err(|_| self.queue.clear())?;
        let (request, now) = (&pending.frame.request, Instant::now());
        let started = pending.started.unwrap_or(now);
        Ok(Call {
            index: pending.position.index,
            episode: pending.position.episode,
            reset: request.reset.clone(),
            method: request.method,
            request: body,
            timeout: request.timeout,
            reply,
            started: started - self.began,
            duration: now - started,
            cost: pending.cost,
        })
    }

    async fn record(&mut self, call: Call) -> io::Result<()> {
        self.last_call = Some(LastCall::from(&call));
        // A transcript may end early, but never has a gap.
        self.transcript.record(call).await.inspect_err(|_| self.queue.clear())
    }
}
