//! Messages between the processes of a jail: one JSON packet, with descriptors beside it.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::net::sockopt::{self, Timeout};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags,
    SendAncillaryBuffer, SendAncillaryMessage, SendFlags, SocketFlags, SocketType,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Exit;
use crate::error::{Error, Layer, Result, Step};

const MAX_BYTES: usize = 64 << 10;
const MAX_FDS: usize = 64;
const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(MAX_FDS), ScmCredentials(1));

/// How long the supervisor waits for a step that involves no jailed code.
const SETUP_TIMEOUT: Duration = Duration::from_secs(120);

/// Asks the builder for a jail. Descriptors: status, barrier, output, then a `tasks` file for each
/// cgroup that the worker must join.
#[derive(Serialize, Deserialize)]
pub struct JailRequest {
    /// Whether a cgroup counts the jail's processes.
    pub processes_counted: bool,
    /// The name of its entry in the spec's `programs_dir`.
    pub program: Option<PathBuf>,
}

/// A jail exists. Descriptors: its worker, its mount namespace, its `/proc`, its list of shared
/// segments, a `sock_diag` socket, a socket on which init answers any packet with the last pid
/// that the jail has used, each scratch directory in the spec's order, then the spec's socket.
#[derive(Serialize, Deserialize)]
pub struct Started {
    pub landlock_abi: Option<u32>,
    pub loopback: bool,
}

/// A worker is confined, and waits at the barrier.
#[derive(Serialize, Deserialize)]
pub struct Confined {
    /// Whether it has yet to execute its command, which can fail.
    pub executes: bool,
}

/// Lets a worker go. Descriptors: one for each of the `numbers`. An empty packet may come first,
/// to have a fork server's worker warm up.
#[derive(Serialize, Deserialize)]
pub struct Release {
    /// These follow the spec's command.
    pub arguments: Vec<String>,
    pub numbers: Vec<RawFd>,
}

/// Every process of a jail is gone.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Ended {
    pub exit: Exit,
    pub cpu_time: Duration,
    pub largest_process_bytes: u64,
}

pub struct Packet<T> {
    pub body: T,
    pub fds: Vec<OwnedFd>,
    /// The sender's pid as this process numbers it, on a socket that asked for it.
    pub sender: Option<u32>,
}

/// One end of a socket pair. Every packet is a `Result`, so any step can answer with its error.
pub struct Socket(OwnedFd);

impl Socket {
    pub fn pair() -> Result<(Self, Self)> {
        rustix::net::socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )
        .map(|(near, far)| (Self(near), Self(far)))
        .step(Layer::Process, "make a socket pair")
    }

    /// A pair whose first end, the supervisor's, learns who sends and does not wait for ever.
    pub fn supervised_pair() -> Result<(Self, Self)> {
        let (near, far) = Self::pair()?;
        sockopt::set_socket_timeout(&near, Timeout::Recv, Some(SETUP_TIMEOUT))
            .and_then(|()| sockopt::set_socket_passcred(&near, true))
            .step(Layer::Process, "set a socket's options")?;
        Ok((near, far))
    }

    pub fn send(&self, body: impl Serialize, fds: &[BorrowedFd<'_>]) -> Result<()> {
        self.send_packet(&Ok::<_, Error>(body), fds)
            .step(Layer::Process, "send a message to a jail's process")
    }

    /// Reports an error to the other end, unless it has closed.
    pub fn fail(&self, error: Error) {
        _ = self.send_packet(&Err::<(), _>(error), &[]);
    }

    fn send_packet(&self, body: &impl Serialize, fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        self.send_bytes(&serde_json::to_vec(body)?, fds)
    }

    /// For the one packet that is not JSON: a request to the fork server.
    pub fn send_bytes(&self, bytes: &[u8], fds: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(io::Error::other("too many descriptors"));
        }
        let data = [IoSlice::new(bytes)];
        retry_on_intr(|| rustix::net::sendmsg(self, &data, &mut control, SendFlags::NOSIGNAL))?;
        Ok(())
    }

    /// The next packet from `peer`, which must not have exited.
    pub fn expect<T: DeserializeOwned>(&self, peer: &str) -> Result<Packet<T>> {
        let gone =
            || Error::new(Layer::Process, format!("get a message from {peer}"), "it has exited");
        self.receive(peer)?.ok_or_else(gone)
    }

    /// The next packet from `peer`, or `None` once it has closed its end.
    pub fn receive<T: DeserializeOwned>(&self, peer: &str) -> Result<Option<Packet<T>>> {
        let packet = self.receive_packet::<Result<T>>();
        match packet.step(Layer::Process, format_args!("get a message from {peer}"))? {
            Some(Packet { body, fds, sender }) => Ok(Some(Packet { body: body?, fds, sender })),
            None => Ok(None),
        }
    }

    fn receive_packet<T: DeserializeOwned>(&self) -> io::Result<Option<Packet<T>>> {
        let mut bytes = vec![0; MAX_BYTES];
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let mut data = [IoSliceMut::new(&mut bytes)];
        let received = loop {
            match rustix::net::recvmsg(self, &mut data, &mut control, RecvFlags::CMSG_CLOEXEC) {
                // A peer that exited without reading shows as one reset; its last packet follows.
                Err(rustix::io::Errno::INTR | rustix::io::Errno::CONNRESET) => {}
                Err(rustix::io::Errno::AGAIN) => return Err(io::ErrorKind::TimedOut.into()),
                other => break other?,
            }
        };
        if received.bytes == 0 {
            return Ok(None);
        }
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(rustix::io::Errno::MFILE.into());
        }
        let mut fds = Vec::new();
        let mut sender = None;
        for message in control.drain() {
            match message {
                RecvAncillaryMessage::ScmRights(rights) => fds.extend(rights),
                RecvAncillaryMessage::ScmCredentials(credentials) => {
                    sender = Some(credentials.pid.as_raw_nonzero().get().unsigned_abs());
                }
                _ => {}
            }
        }
        Ok(Some(Packet { body: serde_json::from_slice(&bytes[..received.bytes])?, fds, sender }))
    }

    /// Shuts the socket down for writing. An answer can still arrive.
    pub fn hang_up(&self) {
        _ = rustix::net::shutdown(self, rustix::net::Shutdown::Write);
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl From<OwnedFd> for Socket {
    fn from(fd: OwnedFd) -> Self {
        Self(fd)
    }
}

impl From<Socket> for OwnedFd {
    fn from(socket: Socket) -> Self {
        socket.0
    }
}
