//! Reads one of an executed process's output streams, and keeps a bounded part of it.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;

use crate::log::Tail;
use crate::logged_jail::stream;

const READ_BYTES: usize = 64 << 10;

pub struct OutputPipe {
    /// `None` at its end.
    pipe: Option<Receiver>,
    buffer: Vec<u8>,
    /// What has not been taken of the stream's start.
    head: VecDeque<u8>,
    head_limit: usize,
    /// How much of `head` is known to hold no newline.
    searched: usize,
    tail: Tail,
    total: usize,
}

impl OutputPipe {
    /// It keeps so many bytes of the stream's start and of its end. Also gives the end to write to.
    pub fn new(head_limit: usize, tail_limit: usize) -> io::Result<(Self, OwnedFd)> {
        let (reader, writer) = stream()?;
        let output = Self {
            pipe: Some(Receiver::from_owned_fd(reader)?),
            buffer: Vec::with_capacity(READ_BYTES),
            head: VecDeque::new(),
            head_limit,
            searched: 0,
            tail: Tail::new(tail_limit),
            total: 0,
        };
        Ok((output, writer))
    }

    /// Reads once. At the stream's end it never resolves. It is cancel-safe.
    pub async fn fill(&mut self) {
        if let Some(pipe) = &mut self.pipe
            && let Ok(1..) = pipe.read_buf(&mut self.buffer).await
        {
            return self.keep_buffer();
        }
        self.pipe = None;
        std::future::pending().await
    }

    /// Reads what a dead jail has left. The end may never come, since a socket can hold a copy.
    pub fn drain(&mut self) {
        let Some(pipe) = self.pipe.take() else { return };
        while let Ok(1..) =
            rustix::io::read(&pipe, rustix::buffer::spare_capacity(&mut self.buffer))
        {
            self.keep_buffer();
        }
    }

    fn keep_buffer(&mut self) {
        let room = self.head_limit.saturating_sub(self.total);
        let (head, tail) = self.buffer.split_at(room.min(self.buffer.len()));
        self.head.extend(head);
        self.tail.push(tail);
        self.total += self.buffer.len();
        self.buffer.clear();
    }

    /// How much has been printed.
    pub fn total(&self) -> usize {
        self.total
    }

    pub fn kept(&self) -> usize {
        self.head.len() + self.tail.bytes.len()
    }

    /// That of the first line that is kept, with its newline.
    pub fn line_length(&mut self) -> Option<usize> {
        let newline = self.head.range(self.searched..).position(|&byte| byte == b'\n');
        self.searched = newline.map_or(self.head.len(), |at| self.searched + at);
        newline.map(|_| self.searched + 1)
    }

    pub fn take(&mut self, length: usize) -> Vec<u8> {
        self.searched = 0;
        self.head.drain(..length).collect()
    }

    /// All that is kept, with a line between the start and the end if anything is missing there.
    pub fn take_all(&mut self) -> Vec<u8> {
        self.searched = 0;
        let mut kept = Vec::from(std::mem::take(&mut self.head));
        let tail = std::mem::take(&mut self.tail.bytes);
        let dropped = self.total.saturating_sub(self.head_limit + tail.len());
        if dropped > 0 && !tail.is_empty() {
            kept.extend(format!("\n[parlatory: {dropped} bytes dropped]\n").bytes());
        }
        kept.extend(tail);
        kept
    }
}
