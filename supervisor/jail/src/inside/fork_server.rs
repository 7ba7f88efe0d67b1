//! The builder's side of a fork server, which has the other end of a socket as standard input.

use std::convert::Infallible;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;

use nix::mount::{MntFlags, umount2};
use nix::sched::CloneFlags;
use serde::Serialize;

use super::identity::Identity;
use super::scratch;
use super::worker::{self, Confinement, Handles};
use crate::JailSpec;
use crate::error::{Layer, Result, Step};
use crate::message::Socket;
use crate::sys::SingleThreaded;

/// Asks for one worker. Descriptors: the socket for its pid, the gate, the output, then as many
/// of each kind as this says, in this order.
#[derive(Serialize)]
struct Order<'a> {
    channels: usize,
    rulesets: usize,
    namespaces: usize,
    cgroups: usize,
    confinement: &'a Confinement<'a>,
}

pub struct ForkServer(Socket);

impl ForkServer {
    /// Starts the server, whose first packet brings it the far end of the line that is returned.
    ///
    /// It loses the builder's capabilities at `exec`, since it is not uid 0.
    pub fn start(
        process: SingleThreaded,
        plan: &JailSpec,
        identity: Identity,
        argv: &[String],
    ) -> Result<(Self, UnixStream)> {
        let (near, far) = Socket::pair()?;
        let (line, far_line) = UnixStream::pair().step(Layer::Process, "make a socket pair")?;
        near.send((), &[far_line.as_fd()])?;
        let (report, far_report) = Socket::pair()?;
        // The builder reaps it along with its other children.
        let forked = process.fork(CloneFlags::CLONE_NEWNS, |_| {
            let Err(error) = execute(plan, identity, argv, far);
            far_report.fail(error);
            1
        });
        forked.step(Layer::Process, "start the fork server")?;
        drop(far_report);
        report.receive::<()>("the fork server")?;
        Ok((Self(near), line))
    }

    /// Has a worker forked. Its pid arrives on `joined`.
    pub fn order(
        &self,
        confinement: &Confinement<'_>,
        handles: &Handles,
        joined: &Socket,
    ) -> Result<()> {
        let Handles {
            gate,
            output,
            channel,
            ruleset,
            namespaces,
            cgroups,
        } = handles;
        let mut fds = vec![joined.as_fd(), gate.as_fd(), output.as_fd()];
        fds.extend(
            channel
                .iter()
                .chain(ruleset)
                .chain(namespaces)
                .chain(cgroups)
                .map(AsFd::as_fd),
        );
        let order = Order {
            channels: channel.iter().count(),
            rulesets: ruleset.iter().count(),
            namespaces: namespaces.len(),
            cgroups: cgroups.len(),
            confinement,
        };
        self.0.send(order, &fds)
    }
}

/// The server's mounts are its own: no shelf, and scratch space for what libraries do at import.
fn execute(
    plan: &JailSpec,
    identity: Identity,
    argv: &[String],
    orders: Socket,
) -> Result<Infallible> {
    if let Some(shelf) = &plan.shelf {
        umount2(shelf, MntFlags::MNT_DETACH).step(Layer::Mounts, "put the shelf away")?;
    }
    scratch::mount(plan, identity.inner_id())?;
    let mut command = worker::command(plan, argv)?;
    command.stdin(OwnedFd::from(orders));
    Err(command.current_dir(&plan.working_directory).exec())
        .step(Layer::Process, format_args!("execute {}", argv[0]))
}
