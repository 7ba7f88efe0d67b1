//! One jail together with its output.

use std::io::{self, PipeReader};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use parlatory_broker::SharedBuffer;
use parlatory_common::{Result, Step};
use parlatory_jail::{Builder, Cgroups, Ending, Jail, MemoryBound, RequestedJail};
use rustix::fs::Mode;
use tempfile::TempDir;
use tokio::net::unix::pipe::Receiver;

use crate::log::{Capture, Log};

const READING: &str = "read a jail's output";

pub struct LoggedJail {
    pub jail: Jail,
    /// A spare's output, which waits in the pipe until it has a run.
    unread: Option<PipeReader>,
    capture: Option<Capture>,
    /// The end of its output, once it has ended.
    pub last_output: String,
    /// Made at the first wait, since that needs the runtime.
    watch: Option<Receiver>,
    /// The directory that it mounts, if that is its own.
    entry: Option<TempDir>,
}

pub struct Requested(RequestedJail, Capture);

impl Requested {
    pub fn adopt(self, builder: &Builder) -> Result<LoggedJail> {
        Ok(LoggedJail { capture: Some(self.1), ..LoggedJail::new(builder.adopt(self.0)?) })
    }
}

impl LoggedJail {
    fn new(jail: Jail) -> Self {
        let last_output = String::new();
        Self { jail, unread: None, capture: None, last_output, watch: None, entry: None }
    }

    /// Builds a jail, whose worker waits at the gate.
    pub fn build(
        builder: &Builder,
        program: Option<&Path>,
        cgroups: Option<&Cgroups>,
        log: &Log,
    ) -> Result<Self> {
        Self::request(builder, program, cgroups, log)?.adopt(builder)
    }

    pub fn request(
        builder: &Builder,
        program: Option<&Path>,
        cgroups: Option<&Cgroups>,
        log: &Log,
    ) -> Result<Requested> {
        let (reader, output) = io::pipe().step(READING)?;
        let capture = Capture::start(reader, log).step(READING)?;
        Ok(Requested(builder.request(program, output.as_fd(), cgroups)?, capture))
    }

    /// Builds a jail for no run yet. It mounts `entry`, which is still empty.
    pub fn spare(
        builder: &Builder,
        entry: Option<TempDir>,
        cgroups: Option<&Cgroups>,
    ) -> Result<Self> {
        let name = entry.as_ref().and_then(|it| it.path().file_name());
        let (reader, output) = io::pipe().step(READING)?;
        let jail =
            builder.adopt(builder.request(name.map(Path::new), output.as_fd(), cgroups)?)?;
        Ok(Self { entry, unread: Some(reader), ..Self::new(jail) })
    }

    /// Gives a spare jail its run's log, and returns the directory for that run's files.
    pub fn assign(&mut self, log: &Log) -> io::Result<Option<&Path>> {
        self.capture = self.unread.take().map(|it| Capture::start(it, log)).transpose()?;
        Ok(self.entry.as_ref().map(TempDir::path))
    }

    /// Starts a worker, and gives our ends of its channel.
    pub fn release_worker(&mut self, arguments: &[String]) -> Result<(UnixStream, SharedBuffer)> {
        let step = "make the worker's channel";
        let ((socket, far), buffer) =
            (UnixStream::pair().step(step)?, SharedBuffer::new().step(step)?);
        let far_buffer = OwnedFd::from(buffer.reopen().step(step)?);
        self.jail.release(arguments, &[(3, far.as_fd()), (4, far_buffer.as_fd())])?;
        Ok((socket, buffer))
    }

    /// Resolves once the jail has ended by itself. It is cancel-safe.
    pub async fn ended(&mut self) -> Result<()> {
        let step = "watch a jail";
        let watch = match &mut self.watch {
            Some(watch) => watch,
            empty => empty.insert(readiness(self.jail.as_fd()).step(step)?),
        };
        watch.readable().await.step(step)
    }

    /// Kills whatever still runs. It can be called again, with the same result.
    pub fn end(&mut self) -> Result<Ending> {
        let ending = self.jail.end()?;
        if let Some(capture) = self.capture.take() {
            self.last_output = capture.finish();
        }
        Ok(ending)
    }

    /// How it ended, as the rest of a sentence that starts with its role.
    pub fn describe_end(&self, ending: &Ending) -> String {
        let enforced = self.jail.enforced();
        let mib = |bytes: u64| bytes.div_ceil(1 << 20);
        let mut text = if !ending.out_of_memory {
            ending.exit.to_string()
        } else {
            format!(
                "ran out of memory: its limit is {} MiB{}, and its peak was {} MiB",
                mib(enforced.memory_bytes),
                match enforced.memory_bound {
                    MemoryBound::BestEffort => " (best effort)",
                    _ => "",
                },
                mib(ending.peak_memory_bytes),
            )
        };
        if ending.out_of_processes == Some(true) {
            let limit = enforced.processes;
            text += &format!(", after reaching its limit of {limit} processes and threads");
        }
        text
    }
}

/// Only for waiting until `fd` is readable, so it need be neither a pipe nor non-blocking.
pub fn readiness(fd: BorrowedFd<'_>) -> io::Result<Receiver> {
    Receiver::from_owned_fd_unchecked(fd.try_clone_to_owned()?)
}

/// A pipe for one of a jail's standard streams: its reading end, and its writing end.
pub fn stream() -> io::Result<(OwnedFd, OwnedFd)> {
    let (reader, writer) = io::pipe()?;
    // Opening /dev/stdin or /dev/stdout checks the mode, and the jail's uid may not be ours.
    rustix::fs::fchmod(&reader, Mode::from_raw_mode(0o666))?;
    Ok((reader.into(), writer.into()))
}
