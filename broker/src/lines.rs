//! Splits what a socket or a pipe receives into lines of at most a frame, and their attachments.

use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use memchr::memchr;
use tokio::io::{AsyncRead, ReadBuf};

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
    /// The length of the next piece, if it is not a line.
    expected: Option<usize>,
    /// What one read brought in beyond the end of a piece.
    ahead: Bytes,
}

impl LineReader {
    pub fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self { partial: Spool::new(budget), expected: None, ahead: Bytes::new() }
    }

    /// Whether bytes have been read beyond the last line.
    pub fn has_read_ahead(&self) -> bool {
        !self.ahead.is_empty()
    }

    /// Makes the next piece `length` raw bytes, in place of a line.
    pub fn expect(&mut self, length: usize) {
        self.partial.reserve(length);
        self.expected = Some(length);
    }

    /// Cancel-safe. An error is the host's: whatever goes wrong with the stream is `Closed`.
    pub async fn next(&mut self, stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Line> {
        let ahead = std::mem::take(&mut self.ahead);
        if let Some((line, used)) = self.absorb(&ahead)? {
            self.ahead = ahead.slice(used..);
            return Ok(line);
        }
        drop(ahead);
        poll_fn(|context| self.poll_next(context, stream)).await
    }

    /// Finishes a line from what a non-blocking `stream` already holds.
    pub fn last(&mut self, stream: impl AsFd) -> io::Result<Line> {
        let mut space = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = rustix::io::read(&stream, &mut space[..]) {
            if let Some(line) = self.take(&space[..length])? {
                return Ok(line);
            }
        }
        Ok(Line::Closed)
    }

    fn poll_next(
        &mut self,
        context: &mut Context,
        stream: &mut (impl AsyncRead + Unpin),
    ) -> Poll<io::Result<Line>> {
        // On the stack, so that an idle connection holds no buffer.
        let mut space = [MaybeUninit::uninit(); READ_BYTES];
        loop {
            let mut buffer = ReadBuf::uninit(&mut space);
            let read = ready!(Pin::new(&mut *stream).poll_read(context, &mut buffer));
            if read.is_err() || buffer.filled().is_empty() {
                return Poll::Ready(Ok(Line::Closed));
            }
            if let Some(line) = self.take(buffer.filled())? {
                return Poll::Ready(Ok(line));
            }
        }
    }

    fn take(&mut self, bytes: &[u8]) -> io::Result<Option<Line>> {
        Ok(self.absorb(bytes)?.map(|(line, used)| {
            self.ahead = Bytes::copy_from_slice(&bytes[used..]);
            line
        }))
    }

    /// Adds `bytes` to the partial piece. If they end it, gives it and how many of them it used.
    fn absorb(&mut self, bytes: &[u8]) -> io::Result<Option<(Line, usize)>> {
        let end = match self.expected {
            Some(length) => Some(length - self.partial.len()).filter(|&rest| rest <= bytes.len()),
            None => memchr(b'\n', bytes).map(|newline| newline + 1),
        };
        let used = end.unwrap_or(bytes.len());
        if self.partial.len() + used > MAX_FRAME {
            return Ok(Some((Line::TooLong, used)));
        }
        self.partial.push(&bytes[..used])?;
        Ok(end.map(|used| {
            self.expected = None;
            (Line::Whole(self.partial.finish()), used)
        }))
    }
}
