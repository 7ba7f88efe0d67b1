//! A candidate that runs no code: it repeats the recorded replies and faults.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;

use parlatory_broker::{Candidate, Death, FaultKind, Seed};
use parlatory_common::Result;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

use crate::json_walk::unquote;
use crate::{StoredCall, StoredRun};

type Recorded<'a> = Rc<RefCell<dyn Iterator<Item = Result<StoredCall>> + 'a>>;

pub struct RecordedCandidate<'a> {
    recorded: Recorded<'a>,
    /// It runs while the broker watches for its death, which is whenever a call is in flight.
    episode: Option<Pin<Box<dyn Future<Output = io::Result<Death>> + 'a>>>,
}

impl<'a> RecordedCandidate<'a> {
    pub fn new(run: &'a StoredRun) -> Self {
        Self { recorded: Rc::new(RefCell::new(run.calls())), episode: None }
    }
}

impl Candidate for RecordedCandidate<'_> {
    async fn start(&mut self, _: &Seed) -> io::Result<UnixStream> {
        let (near, far) = UnixStream::pair()?;
        self.episode = Some(Box::pin(answer(far, self.recorded.clone())));
        Ok(near)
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
}

/// Speaks the worker's side of the channel.
async fn answer(channel: UnixStream, recorded: Recorded<'_>) -> io::Result<Death> {
    let mut channel = BufReader::new(channel);
    let mut line = String::new();
    loop {
        line.clear();
        channel.read_line(&mut line).await?;
        let digits = line.trim_start_matches(r#"{"id":"#).split(',').next();
        let id: u64 = digits.unwrap_or_default().parse().map_err(io::Error::other)?;
        // The calls of an episode that is lost never reach a worker.
        let is_due = |call: &Result<StoredCall>| !call.as_ref().is_ok_and(|it| it.entry.index < id);
        let call = std::iter::from_fn(|| recorded.borrow_mut().next()).find(is_due).transpose()?;
        let Some(StoredCall { entry, reply: Some(reply), .. }) = call else {
            return Ok(death(FaultKind::Exited, "the record has no reply to this call"));
        };
        let members = match entry.fault {
            None => format!(r#""result":{reply}"#),
            Some(FaultKind::Exception) => format!(r#""error":{reply},"traceback":"""#),
            Some(kind) => {
                // An evaluator that gave up by a timer of its own must get to do so again.
                if kind == FaultKind::Timeout && reply.contains("had not replied when") {
                    tokio::time::sleep(super::duration(2.0 * entry.duration_seconds + 1.0)).await;
                }
                return Ok(death(kind, &unquote(&reply)));
            }
        };
        channel.write_all(format!("{{\"id\":{id},{members}}}\n").as_bytes()).await?;
    }
}

fn death(kind: FaultKind, message: &str) -> Death {
    Death { kind, summary: message.into(), detail: message.into() }
}
