//! Splits what a socket receives into lines of at most a frame.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use memchr::memchr;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::UnixStream;

use crate::MAX_FRAME;
use crate::spool::{MemoryBudget, Spool, SpooledBytes};

const READ_BYTES: usize = 64 << 10;

#[derive(Debug)]
pub(crate) enum Line {
    /// With its newline.
    Whole(SpooledBytes),
    TooLong,
    /// The peer has gone. Part of a line counts for nothing.
    Closed,
}

#[derive(Debug)]
pub(crate) struct LineReader {
    partial: Spool,
    /// What one read brought in beyond the end of a line.
    ahead: Bytes,
}

impl LineReader {
    pub fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self { partial: Spool::new(budget), ahead: Bytes::new() }
    }

    /// Whether bytes have been read beyond the last line.
    pub fn has_read_ahead(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// Cancel-safe. An error is the host's: whatever goes wrong with the socket is `Closed`.
    pub async fn next(&mut self, stream: &mut UnixStream) -> io::Result<Line> {
        let ahead = std::mem::take(&mut self.ahead);
        if let Some((line, used)) = self.absorb(&ahead)? {
            self.ahead = ahead.slice(used..);
            return Ok(line);
        }
        drop(ahead);
        poll_fn(|context| self.poll_next(context, stream)).await
    }

    fn poll_next(
        &mut self,
        context: &mut Context,
        stream: &mut UnixStream,
    ) -> Poll<io::Result<Line>> {
        // On the stack, so that an idle connection holds no buffer.
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        loop {
            let mut buffer = ReadBuf::uninit(&mut space);
            let read = ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer));
            if read.is_err() || buffer.filled().is_empty() {
                return Poll::Ready(Ok(Line::Closed));
            }
            if let Some((line, used)) = self.absorb(buffer.filled())? {
                self.ahead = Bytes::copy_from_slice(&buffer.filled()[used..]);
                return Poll::Ready(Ok(line));
            }
        }
    }

    /// Adds `bytes` to the partial line. If they end it, gives it and how many of them it used.
    fn absorb(&mut self, bytes: &[u8]) -> io::Result<Option<(Line, usize)>> {
        let end = memchr(b'\n', bytes).map(|newline| newline + 1);
        let used = end.unwrap_or(bytes.len());
        if self.partial.len() + used > MAX_FRAME {
            return Ok(Some((Line::TooLong, used)));
        }
        self.partial.push(&bytes[..used])?;
        Ok(end.map(|used| (Line::Whole(self.partial.finish()), used)))
    }
}
