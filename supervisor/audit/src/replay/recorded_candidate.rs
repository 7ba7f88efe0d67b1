//! A candidate that runs no code: it repeats the recorded replies, faults and times.

use std::cell::{Cell, RefCell};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use parlatory_broker::{
    Body, Candidate, Channel, Cost, Death, FaultKind, ProcessReport, ProcessRequest, ProcessStatus,
    Seed, SharedBuffer,
};
use parlatory_common::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::json_walk::unquote;
use crate::{StoredCall, StoredRun};

struct Recorded<'a> {
    calls: RefCell<Box<dyn Iterator<Item = Result<StoredCall>> + 'a>>,
    /// That of the call that was last taken.
    cost: Cell<Option<Cost>>,
}

impl Recorded<'_> {
    /// Passes over the calls of an episode that was lost, which never reach a candidate.
    fn take(&self, index: u64) -> Result<Option<StoredCall>> {
        let is_due =
            |call: &Result<StoredCall>| !call.as_ref().is_ok_and(|it| it.entry.index < index);
        let call = self.calls.borrow_mut().find(is_due).transpose()?;
        // Rounded to the nanosecond, which gives back the very figure.
        let duration = |seconds: Option<f64>| Duration::try_from_secs_f64(seconds?).ok();
        self.cost.set(call.as_ref().and_then(|StoredCall { entry, .. }| {
            let (cpu, wall) = duration(entry.cpu_seconds).zip(duration(entry.wall_seconds))?;
            Some(Cost { cpu, wall, peak_memory_bytes: entry.peak_memory_bytes })
        }));
        Ok(call)
    }
}

pub struct RecordedCandidate<'a> {
    recorded: Rc<Recorded<'a>>,
    /// It runs while the broker watches for its death, which is whenever a call is in flight.
    episode: Option<Pin<Box<dyn Future<Output = io::Result<Death>> + 'a>>>,
}

impl<'a> RecordedCandidate<'a> {
    pub fn new(run: &'a StoredRun) -> Self {
        let recorded =
            Recorded { calls: RefCell::new(Box::new(run.calls())), cost: Cell::default() };
        Self { recorded: Rc::new(recorded), episode: None }
    }
}

impl Candidate for RecordedCandidate<'_> {
    async fn start(&mut self, _: &Seed) -> io::Result<Channel> {
        let ((near, far), buffer) = (UnixStream::pair()?, SharedBuffer::new()?);
        self.episode = Some(Box::pin(answer(far, buffer.reopen()?, self.recorded.clone())));
        Channel::worker(near.into_std()?, buffer)
    }

    async fn died(&mut self) -> io::Result<Death> {
        let episode = self.episode.as_mut();
        episode.expect("the broker asks only about a live episode").await
    }

    fn over_limit(&mut self) -> Option<Death> {
        None
    }

    async fn stop(&mut self) -> io::Result<()> {
        self.episode = None;
        Ok(())
    }

    async fn serve_process(
        &mut self,
        index: u64,
        _: ProcessRequest,
        _: Option<Duration>,
    ) -> io::Result<Body> {
        match self.recorded.take(index)?.filter(|it| !it.entry.method.is_handle()) {
            Some(StoredCall { entry, .. }) if entry.fault.is_some() => {
                outwait(entry.duration_seconds).await;
            }
            Some(StoredCall { reply: Some(reply), .. }) => return Ok(reply),
            _ => {}
        }
        Ok(Body::from(&ProcessReport::new(ProcessStatus::Killed)))
    }

    fn process_cost(&mut self) -> Cost {
        Cost::default()
    }

    fn kill_process(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn reported_cost(&self, measured: Cost) -> Cost {
        self.recorded.cost.take().unwrap_or(measured)
    }
}

/// Speaks the worker's side of the channel.
async fn answer(
    channel: UnixStream,
    buffer: SharedBuffer,
    recorded: Rc<Recorded<'_>>,
) -> io::Result<Death> {
    let mut channel = BufReader::new(channel);
    let mut line = String::new();
    loop {
        line.clear();
        channel.read_line(&mut line).await?;
        let digits = line.trim_start_matches(r#"{"id":"#).split(',').next();
        let id: u64 = digits.unwrap_or_default().parse().map_err(io::Error::other)?;
        let Some(StoredCall { entry, reply: Some(body), .. }) = recorded.take(id)? else {
            return Ok(death(FaultKind::Exited, "the record has no reply to this call"));
        };
        let reply = String::from_utf8_lossy(&body.json);
        let members = match entry.fault {
            None => {
                buffer.write_reply(&body.attachments)?;
                format!(r#"{}"result":{reply}"#, body.attachments.member())
            }
            Some(FaultKind::Exception) => format!(r#""error":{reply},"traceback":"""#),
            Some(kind) => {
                if kind == FaultKind::Timeout && reply.contains("had not replied when") {
                    outwait(entry.duration_seconds).await;
                }
                return Ok(death(kind, &unquote(&reply)));
            }
        };
        channel.write_all(format!("{{\"id\":{id},{members}}}\n").as_bytes()).await?;
    }
}

/// An evaluator that gave up after so many `seconds`, by a timer of its own, must get to do so again.
async fn outwait(seconds: f64) {
    tokio::time::sleep(super::duration(2.0 * seconds + 1.0)).await;
}

fn death(kind: FaultKind, message: &str) -> Death {
    Death { kind, summary: message.into(), detail: message.into() }
}
