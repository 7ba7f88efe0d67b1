//! The builder's side of a fork server, which has the other end of a socket as standard input.

use std::convert::Infallible;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use nix::mount::{MntFlags, umount2};
use nix::sched::CloneFlags;
use serde::Serialize;

use super::identity::Identity;
use super::scratch;
use super::worker::{self, WorkerFds, WorkerSetup};
use crate::JailSpec;
use crate::error::{Layer, Result, Step};
use crate::message::Socket;
use crate::sys::SingleThreaded;

/// Asks for one worker.
#[derive(Serialize)]
struct ForkRequest<'a> {
    /// Our number for each descriptor that is sent, by which `setup` names it. The first two are
    /// the socket for the worker's pid, and the barrier.
    fds: Vec<RawFd>,
    #[serde(flatten)]
    setup: &'a WorkerSetup<'a>,
}

pub struct ForkServer(Socket);

impl ForkServer {
    /// Starts the server, whose first packet brings it the far end of the socket that is returned.
    ///
    /// It loses the builder's capabilities at `exec`, since it is not uid 0.
    pub fn start(
        process: SingleThreaded,
        spec: &JailSpec,
        identity: Identity,
        argv: &[String],
    ) -> Result<(Self, UnixStream)> {
        let (near, far) = Socket::pair()?;
        let (preload_socket, far_preload_socket) =
            UnixStream::pair().step(Layer::Process, "make a socket pair")?;
        near.send((), &[far_preload_socket.as_fd()])?;
        let (report, far_report) = Socket::pair()?;
        // The builder reaps it along with its other children.
        let forked = process.fork(CloneFlags::CLONE_NEWNS, |_| {
            let Err(error) = execute(spec, identity, argv, far);
            far_report.fail(error);
            1
        });
        forked.step(Layer::Process, "start the fork server")?;
        drop(far_report);
        report.receive::<()>("the fork server")?;
        Ok((Self(near), preload_socket))
    }

    /// Has a worker forked. Its pid arrives on `pid_socket`.
    pub fn fork_worker(
        &self,
        setup: &WorkerSetup<'_>,
        handles: &WorkerFds,
        pid_socket: &Socket,
    ) -> Result<()> {
        let mut fds = vec![pid_socket.as_fd(), handles.barrier.as_fd(), handles.output.as_fd()];
        let rest = handles.ruleset.iter().chain(&handles.namespaces).chain(&handles.cgroups);
        fds.extend(rest.map(AsFd::as_fd));
        let request = ForkRequest { fds: fds.iter().map(AsRawFd::as_raw_fd).collect(), setup };
        self.0.send(request, &fds)
    }
}

/// The server's mounts are its own: no programs, and scratch space for libraries to use at import.
fn execute(
    spec: &JailSpec,
    identity: Identity,
    argv: &[String],
    requests: Socket,
) -> Result<Infallible> {
    if let Some(programs_dir) = &spec.programs_dir {
        umount2(programs_dir, MntFlags::MNT_DETACH)
            .step(Layer::Mounts, "unmount the programs for the fork server")?;
    }
    scratch::mount(spec, identity.inner_id())?;
    let mut command = worker::command(spec, argv)?;
    command.stdin(OwnedFd::from(requests));
    Err(command.current_dir(&spec.working_directory).exec())
        .step(Layer::Process, format_args!("execute {}", argv[0]))
}
