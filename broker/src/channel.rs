//! The line to the process of an episode.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use tokio::net::unix::pipe::{Receiver, Sender};

use crate::direct::WorkerMemory;
use crate::packed::are_finite_floats;
use crate::{Attachments, MAX_ATTACHMENTS, MAX_FRAME, recycle};

const REPLY_OFFSET: u64 = MAX_FRAME as u64;
/// After both halves the worker lists an address in its own memory for each attachment, or 0.
const ADDRESSES_OFFSET: u64 = 2 * REPLY_OFFSET;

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

/// Memory that holds the attachments of a request in its first half, and those of the reply in its
/// second, so that the worker can write the one while it reads the other.
///
/// The worker maps it once. Its pages then cost it nothing more, which keeps the work of a transfer
/// on the broker's side, where it can be left out of a call's time.
pub struct SharedBuffer(File);

impl SharedBuffer {
    pub fn new() -> io::Result<Self> {
        let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
        let file = File::from(memfd_create("attachments", flags)?);
        file.set_len(ADDRESSES_OFFSET + 8 * MAX_ATTACHMENTS as u64)?;
        // So that nothing the worker does can make our reading or writing fail.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
        Ok(Self(file))
    }

    /// The worker's handle. It shares no flags with ours, which `O_APPEND` would make useless.
    pub fn reopen(&self) -> io::Result<Self> {
        let path = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        File::options().read(true).write(true).open(path).map(Self)
    }

    pub(crate) fn write_request(&self, attachments: &Attachments) -> io::Result<()> {
        self.0.write_all_at(attachments.bytes(), 0)
    }

    /// For whatever stands in for a worker.
    pub fn write_reply(&self, attachments: &Attachments) -> io::Result<()> {
        self.0.write_all_at(attachments.bytes(), REPLY_OFFSET)
    }

    /// Whether it also wrote them to the addresses that the worker has listed. In the list's place
    /// it leaves a byte for each, which spares the worker a search for NaN.
    pub(crate) fn place(
        &self,
        attachments: &Attachments,
        memory: &WorkerMemory,
    ) -> io::Result<bool> {
        let parts: Vec<_> = attachments.iter().collect();
        let listed = self.addresses(parts.len())?.into_iter().zip(parts.iter().map(|it| &it[..]));
        let finite: Vec<_> = parts.iter().map(|it| u8::from(are_finite_floats(it))).collect();
        self.0.write_all_at(&finite, ADDRESSES_OFFSET)?;
        Ok(memory.write(listed.filter(|(address, _)| *address != 0)))
    }

    /// With `memory`, those that have an address are there. `None` if one of them cannot be read.
    pub(crate) fn read_reply(
        &self,
        lengths: &[usize],
        memory: Option<&WorkerMemory>,
    ) -> io::Result<Option<Attachments>> {
        let total = lengths.iter().sum();
        let mut bytes = recycle::buffer(total);
        bytes.resize(total, 0);
        let addresses = memory.map_or(Ok(Vec::new()), |_| self.addresses(lengths.len()))?;
        let (mut rest, mut offset, mut lent) = (&mut bytes[..], REPLY_OFFSET, Vec::new());
        for (index, &length) in lengths.iter().enumerate() {
            let part = rest.split_off_mut(..length).expect("the lengths add up");
            match addresses.get(index) {
                Some(&address @ 1..) => lent.push((address, part)),
                _ => self.0.read_exact_at(part, offset)?,
            }
            offset += length as u64;
        }
        let is_whole = memory.is_none_or(|it| it.read(lent.into_iter()));
        Ok(is_whole.then(|| Attachments::new(recycle::share(bytes), lengths.to_vec())))
    }

    fn addresses(&self, count: usize) -> io::Result<Vec<u64>> {
        let mut table = vec![0; 8 * count];
        self.0.read_exact_at(&mut table, ADDRESSES_OFFSET)?;
        Ok(table.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect())
    }
}

impl From<SharedBuffer> for OwnedFd {
    fn from(buffer: SharedBuffer) -> Self {
        buffer.0.into()
    }
}
