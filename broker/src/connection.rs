//! One of the evaluator's connections.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::sync::Arc;
use std::time::Duration;

use bytes::Buf;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{RecvFlags, Shutdown, recv, shutdown};
use tokio::io::Interest;
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::frames::{FrameReader, Received};
use crate::spool::{MemoryBudget, SpooledBytes};
use crate::wire::LineParts;

/// How long an evaluator that is not reading can delay the end of the run.
const FINAL_REPLY_TIMEOUT: Duration = Duration::from_secs(1);

/// It gives one frame at a time: the next is read only when the reply to the last has been sent.
#[derive(Debug)]
pub(crate) struct Connection {
    stream: UnixStream,
    budget: Arc<MemoryBudget>,
    frames: FrameReader,
    /// The parts of a reply that the socket had no room for.
    unsent: VecDeque<SpooledBytes>,
    /// How much of the first of them has been sent since.
    sent: usize,
}

impl Connection {
    pub fn new(stream: UnixStream, budget: &Arc<MemoryBudget>) -> Self {
        let frames = FrameReader::new(budget);
        let budget = Arc::clone(budget);
        Self { stream, budget, frames, unsent: VecDeque::new(), sent: 0 }
    }

    /// Writes as much of `frame` as the socket takes now, and keeps the rest for later.
    pub fn send(&mut self, frame: LineParts) -> io::Result<()> {
        let slices = frame.each_ref().map(|part| IoSlice::new(part));
        let Some(mut written) = bytes_written(self.stream.try_write_vectored(&slices)) else {
            return Ok(());
        };
        for mut part in frame {
            let taken = written.min(part.len());
            written -= taken;
            part.advance(taken);
            if !part.is_empty() {
                self.unsent.push_back(SpooledBytes::new(part, &self.budget)?);
            }
        }
        Ok(())
    }

    /// Sends the last frame of the run, if the evaluator will take it.
    pub async fn send_final(&mut self, frame: LineParts) {
        if self.send(frame).is_ok() {
            // The run already has its cause of failure, and no failure here may replace it.
            let _ = timeout(FINAL_REPLY_TIMEOUT, self.flush()).await;
        }
    }

    /// Finishes the last reply and reads the next frame. `None` if the evaluator has hung up.
    /// Cancel-safe.
    pub async fn next(&mut self) -> io::Result<Option<Received>> {
        self.flush().await?;
        self.frames.next(&mut self.stream).await
    }

    /// Resolves if the evaluator closes the connection, and not if it only stops writing.
    pub async fn closed(&self) {
        let mut fds = [PollFd::new(&self.stream, PollFlags::empty())];
        loop {
            let ready = self.stream.readable().await;
            _ = poll(&mut fds, Some(&Timespec::default()));
            if ready.is_err() || fds[0].revents().contains(PollFlags::HUP) {
                return;
            }
            // Readiness may be left from the last read. Once bytes or their end wait, it stays.
            let peek = || Ok(recv(&self.stream, &mut [0], RecvFlags::PEEK)?);
            if self.stream.try_io(Interest::READABLE, peek).is_ok() {
                return std::future::pending().await;
            }
        }
    }

    /// From now on nothing blocks: replies go to nobody, and reading ends with what was sent.
    pub fn hang_up(&self) -> io::Result<()> {
        Ok(shutdown(&self.stream, Shutdown::Both)?)
    }

    async fn flush(&mut self) -> io::Result<()> {
        while let Some(part) = self.unsent.front() {
            self.stream.writable().await?;
            match bytes_written(self.stream.try_write(&part.chunk(self.sent)?)) {
                Some(written) if self.sent + written < part.len() => self.sent += written,
                Some(_) | None => {
                    self.unsent.pop_front();
                    self.sent = 0;
                }
            }
        }
        Ok(())
    }
}

/// How many bytes a write took, or `None` if the evaluator has hung up, as it may at any moment.
fn bytes_written(write: io::Result<usize>) -> Option<usize> {
    match write {
        Ok(written) => Some(written),
        Err(error) if error.kind() == ErrorKind::WouldBlock => Some(0),
        Err(_) => None,
    }
}
