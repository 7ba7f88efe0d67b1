//! The line to the process of an episode.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::{Attachments, MAX_FRAME, recycle};

pub struct Channel {
    pub(crate) requests: Sender,
    pub(crate) replies: Receiver,
    /// `None` if the process reads bare requests and writes bare values.
    pub(crate) buffer: Option<SharedBuffer>,
}

impl Channel {
    /// To a worker, which speaks in envelopes and has the other end of the socket and the `buffer`.
    pub fn worker(socket: UnixStream, buffer: SharedBuffer) -> io::Result<Self> {
        let streams = Self::streams(socket.try_clone()?.into(), socket.into())?;
        Ok(Self { buffer: Some(buffer), ..streams })
    }

    /// To a program's own standard input and output.
    pub fn streams(input: OwnedFd, output: OwnedFd) -> io::Result<Self> {
        for fd in [&input, &output] {
            rustix::io::ioctl_fionbio(fd, true)?;
        }
        Ok(Self {
            // Unchecked, since `read` and `write` serve a socket as well.
            requests: Sender::from_owned_fd_unchecked(input)?,
            replies: Receiver::from_owned_fd_unchecked(output)?,
            buffer: None,
        })
    }
}

/// Memory that holds the attachments of a request, and then those of its reply.
///
/// The worker maps it once. Its pages then cost it nothing more, which keeps the work of a transfer
/// on the broker's side, where it can be left out of a call's time.
pub struct SharedBuffer(File);

impl SharedBuffer {
    pub fn new() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("attachments", flags)?);
        file.set_len(MAX_FRAME as u64)?;
        // So that nothing the worker does can make our reading or writing fail.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self(file))
    }

    /// The worker's handle. It shares no flags with ours, which `O_APPEND` would make useless.
    pub fn reopen(&self) -> io::Result<Self> {
        let path = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        File::options().read(true).write(true).open(path).map(Self)
    }

    pub fn write(&self, attachments: &Attachments) -> io::Result<()> {
        self.0.write_all_at(attachments.bytes(), 0)
    }

    pub(crate) fn read(&self, lengths: Vec<usize>) -> io::Result<Attachments> {
        let total = lengths.iter().sum();
        let mut bytes = recycle::buffer(total);
        bytes.resize(total, 0);
        self.0.read_exact_at(&mut bytes, 0)?;
        Ok(Attachments::new(recycle::share(bytes), lengths))
    }
}

impl From<SharedBuffer> for OwnedFd {
    fn from(buffer: SharedBuffer) -> Self {
        buffer.0.into()
    }
}
