//! The builder's side of a fork server, which has the other end of a socket as standard input.

use std::os::fd::{AsFd, OwnedFd};

use serde::Serialize;

use super::worker::{self, Confinement, Handles};
use crate::Plan;
use crate::error::{Layer, Result, Step};
use crate::message::Socket;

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
    /// Starts the server. It loses the builder's capabilities at `exec`, since it is not uid 0.
    pub fn start(plan: &Plan, argv: &[String]) -> Result<Self> {
        let (near, far) = Socket::pair()?;
        let server = worker::command(plan, argv)?
            .stdin(OwnedFd::from(far))
            .spawn();
        // The builder reaps it along with its other children.
        server
            .map(|_| Self(near))
            .step(Layer::Process, format_args!("execute {}", argv[0]))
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
