//! A role's output. Its start and its end are kept, and no amount of it can fail a run.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Read, Seek, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};

use parlatory_record::Used;
use parlatory_record::policy::RolePolicy;
use rustix::event::{PollFd, PollFlags, poll};

use crate::echo::Follower;

/// How much of one jail's last output explains its death.
const LAST_OUTPUT_BYTES: usize = 3 << 10;

/// One role's log, over all its jails.
#[derive(Clone)]
pub struct Log(Arc<Mutex<LogState>>);

struct LogState {
    /// Gets the head as it comes, so that it can be watched, and survives a kill.
    file: File,
    head_room: usize,
    tail: Tail,
    total: u64,
    written: u64,
    follower: Option<Follower>,
    withheld: bool,
}

/// The last `limit` bytes.
pub struct Tail {
    pub bytes: VecDeque<u8>,
    limit: usize,
}

impl Tail {
    pub fn new(limit: usize) -> Self {
        let bytes = VecDeque::new();
        Self { bytes, limit }
    }

    pub fn push(&mut self, more: &[u8]) {
        let more = &more[more.len().saturating_sub(self.limit)..];
        let excess = (self.bytes.len() + more.len()).saturating_sub(self.limit);
        self.bytes.drain(..excess);
        self.bytes.extend(more);
    }
}

impl Log {
    pub fn new(file: File, policy: &RolePolicy, follower: Option<Follower>) -> Self {
        let half = policy.log_kib as usize * 512;
        Self(Arc::new(Mutex::new(LogState {
            file,
            head_room: half,
            tail: Tail::new(half),
            total: 0,
            written: 0,
            follower,
            withheld: false,
        })))
    }

    /// From now on, nothing is written or shown.
    pub fn withhold(&self) {
        let kept = &mut *self.lock();
        (kept.withheld, kept.follower) = (true, None);
    }

    /// Adds what the role printed elsewhere.
    pub fn print(&self, text: &str) {
        self.lock().push(text.as_bytes());
    }

    /// Writes the tail, and counts the output in `used`.
    pub fn finish(&self, used: &mut Used) {
        let kept = &mut *self.lock();
        let tail = Vec::from(std::mem::take(&mut kept.tail.bytes));
        let dropped = kept.total - kept.written - tail.len() as u64;
        if dropped > 0 {
            _ = write!(kept.file, "\n[parlatory: {dropped} bytes dropped]\n");
        }
        kept.write(&tail);
        (used.output_bytes, used.dropped_output_bytes) = (kept.total, kept.total - kept.written);
        if let Some(follower) = kept.follower.take() {
            follower.finish();
        }
    }

    /// What its file holds, as far as that can be read.
    pub fn written(&self) -> Vec<u8> {
        let (file, mut bytes) = (&mut self.lock().file, Vec::new());
        _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
        bytes
    }

    fn lock(&self) -> MutexGuard<'_, LogState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LogState {
    fn push(&mut self, bytes: &[u8]) {
        if self.withheld {
            return;
        }
        if let Some(follower) = &mut self.follower {
            follower.push(bytes);
        }
        self.total += bytes.len() as u64;
        let (head, tail) = bytes.split_at(bytes.len().min(self.head_room));
        self.head_room -= head.len();
        self.write(head);
        self.tail.push(tail);
    }

    /// What cannot be written counts as dropped.
    fn write(&mut self, bytes: &[u8]) {
        if self.file.write_all(bytes).is_ok() {
            self.written += bytes.len() as u64;
        }
    }
}

/// The reading of one jail's output.
pub struct Capture {
    stop: PipeWriter,
    thread: JoinHandle<Tail>,
}

impl Capture {
    pub fn start(output: PipeReader, log: &Log) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&output, true)?;
        let ((stopped, stop), log) = (io::pipe()?, log.clone());
        let thread = thread::Builder::new().name("log".into());
        Ok(Self { stop, thread: thread.spawn(move || drain(&log, output, stopped))? })
    }

    /// Reads what is left once the jail has ended, and returns the last of all that it printed.
    pub fn finish(self) -> String {
        drop(self.stop);
        let tail = self.thread.join().expect("the log's thread ran to its end");
        String::from_utf8_lossy(&Vec::from(tail.bytes)).trim_end().to_owned()
    }
}

/// The end of the pipe may never come, since a dead jail can leave a copy of it in a socket.
fn drain(log: &Log, mut output: PipeReader, stopped: PipeReader) -> Tail {
    let mut last_output = Tail::new(LAST_OUTPUT_BYTES);
    let (mut buffer, mut stopping) = (vec![0; 64 << 10], false);
    loop {
        match output.read(&mut buffer) {
            Ok(0) => return last_output,
            Ok(length) => {
                last_output.push(&buffer[..length]);
                log.lock().push(&buffer[..length]);
            }
            Err(_) if stopping => return last_output,
            Err(_) => {
                let mut fds = [&output, &stopped].map(|fd| PollFd::new(fd, PollFlags::IN));
                _ = poll(&mut fds, None);
                stopping = !fds[1].revents().is_empty();
            }
        }
    }
}
