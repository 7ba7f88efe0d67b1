//! Accepts the evaluator's connections, and reads and writes them all at once.
//!
//! A connection belongs to a task of its own until it has a whole frame. It then travels with the
//! call, and comes back with the reply.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{Shutdown, SocketFlags, accept_with, shutdown};
use rustix::process::{Resource, getrlimit};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::connection::Connection;
use crate::frames::Received;
use crate::spool::MemoryBudget;

/// The pause between attempts to accept while descriptors are short.
const ACCEPT_RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// A frame, and the connection that waits for its reply.
#[derive(Debug)]
pub(crate) struct IncomingFrame {
    pub connection: Connection,
    pub received: Received,
}

pub(crate) struct Listener {
    socket: UnixListener,
    /// Whether descriptors were short when last looked at.
    short_of_fds: bool,
    budget: Arc<MemoryBudget>,
    tasks: JoinSet<io::Result<Option<IncomingFrame>>>,
    hung_up: watch::Sender<bool>,
}

impl Listener {
    pub fn new(socket: UnixListener, budget: &Arc<MemoryBudget>) -> Self {
        Self {
            socket,
            short_of_fds: false,
            budget: Arc::clone(budget),
            tasks: JoinSet::new(),
            hung_up: watch::Sender::new(false),
        }
    }

    /// The next frame from any connection. Cancel-safe.
    pub async fn next(&mut self) -> io::Result<IncomingFrame> {
        loop {
            tokio::select! {
                biased;
                stream = accept(&self.socket, &mut self.short_of_fds) => self.adopt(stream),
                Some(joined) = self.tasks.join_next() => {
                    if let Some(incoming) = joined?? {
                        return Ok(incoming);
                    }
                }
            }
        }
    }

    /// Stops the evaluator from sending more. [`Self::next_sent`] gives what it has sent.
    pub fn hang_up(&mut self) -> io::Result<()> {
        self.hung_up.send_replace(true);
        Ok(shutdown(&self.socket, Shutdown::Read)?)
    }

    /// After hanging up, the next frame that was sent in full, accepted or not.
    pub async fn next_sent(&mut self) -> io::Result<Option<IncomingFrame>> {
        loop {
            while let Some(joined) = self.tasks.join_next().await {
                if let Some(incoming) = joined?? {
                    return Ok(Some(incoming));
                }
            }
            // Asks the kernel itself: the runtime may not have heard of a connection yet.
            let flags = SocketFlags::NONBLOCK | SocketFlags::CLOEXEC;
            let Ok(stream) = accept_with(&self.socket, flags) else {
                return Ok(None);
            };
            self.adopt(UnixStream::from_std(stream.into())?);
        }
    }

    /// Takes a connection back, to finish its reply and wait for its next frame.
    pub fn resume(&mut self, connection: Connection) {
        self.tasks.spawn(read_frame(connection, self.hung_up.subscribe()));
    }

    /// Closes every connection, and the socket.
    pub async fn close(mut self) {
        self.tasks.shutdown().await;
    }

    fn adopt(&mut self, stream: UnixStream) {
        self.resume(Connection::new(stream, &self.budget));
    }
}

async fn read_frame(
    mut connection: Connection,
    mut hung_up: watch::Receiver<bool>,
) -> io::Result<Option<IncomingFrame>> {
    let received = tokio::select! {
        biased;
        received = connection.next() => Some(received?),
        _ = hung_up.wait_for(|&hung_up| hung_up) => None,
    };
    let received = match received {
        Some(received) => received,
        None => {
            connection.hang_up()?;
            connection.next().await?
        }
    };
    Ok(received.map(|received| IncomingFrame { connection, received }))
}

/// A connection that cannot be accepted yet stays in the backlog, so a failure is only retried.
async fn accept(socket: &UnixListener, short_of_fds: &mut bool) -> UnixStream {
    loop {
        *short_of_fds = *short_of_fds && !descriptors_to_spare(socket);
        if !*short_of_fds && let Ok((stream, _)) = socket.accept().await {
            *short_of_fds = !descriptors_to_spare(socket);
            return stream;
        }
        sleep(ACCEPT_RETRY_INTERVAL).await;
    }
}

/// Keeps the top quarter of the descriptor table for starting episodes and spilling frames. The
/// kernel hands out the lowest free descriptor, so a duplicate shows how full the table is.
fn descriptors_to_spare(any: &impl AsFd) -> bool {
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let lowest_free = any.as_fd().try_clone_to_owned();
    lowest_free.is_ok_and(|fd| (fd.as_raw_fd() as u64) < limit - limit / 4)
}
