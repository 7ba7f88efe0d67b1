//! The builder's side of a fork server, which has the other end of a socket as standard input.

use std::convert::Infallible;
use std::io::Write;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use nix::mount::{MntFlags, umount2};
use nix::sched::CloneFlags;

use super::identity::Identity;
use super::scratch;
use super::worker::{self, WorkerFds, WorkerSetup};
use crate::JailSpec;
use crate::builder::memory_file;
use crate::error::{Layer, Result, Step};
use crate::message::Socket;
use crate::sys::{SingleThreaded, fork_worker};

pub struct ForkServer(Socket);

impl ForkServer {
    /// Starts the server, whose first packet brings it the far end of the socket that is returned,
    /// and the code with which it forks.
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
        let code = memory_file()
            .and_then(|mut file| file.write_all(&fork_worker::CODE).map(|()| file))
            .step(Layer::Process, "make a file in memory")?;
        near.send((), &[far_preload_socket.as_fd(), code.as_fd()])?;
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
        let request = fork_worker::request(&setup.join, &setup.confine, &fds);
        self.0.send_bytes(&request, &fds).step(Layer::Process, "ask the fork server for a worker")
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
