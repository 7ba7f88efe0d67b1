//! The builder: pid 1 of a role's outer namespaces. When it exits, the kernel ends every jail.

use std::fs::File;
use std::iter::once;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread;
use std::time::Duration;

use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, setsid};
use rustix::event::PollFlags;
use rustix::process::{PidfdFlags, pidfd_open};

use super::events::{await_any, child_signals};
use super::fork_server::ForkServer;
use super::identity::{Identity, OuterIds};
use super::worker::{self, WorkerFds, WorkerSetup};
use super::{init, root};
use crate::error::{Error, Layer, Result, Step};
use crate::limits::STOP_CHECK_INTERVAL;
use crate::message::{Ended, JailRequest, Packet, Socket, Started};
use crate::procfs::Stat;
use crate::sys::{self, Reaped, SingleThreaded};
use crate::{Exit, JailSpec};

/// Few enough that their requests fit in the fork server's socket, even if it has stopped reading.
const MAX_STARTING: usize = 4;

/// A jail that is being made. The builder never waits for one, since that would delay the end of
/// another. Dropping it closes init's socket, which ends whatever was started.
struct StartingJail {
    status: Socket,
    request: JailRequest,
    handles: WorkerFds,
    init_socket: Socket,
    init: Pid,
    /// Once init has answered.
    worker: Option<StartingWorker>,
}

struct StartingWorker {
    pid_socket: Socket,
    /// What init has sent for the supervisor.
    started: Started,
    fds: Vec<OwnedFd>,
}

impl StartingJail {
    /// Where its next answer arrives.
    fn awaited(&self) -> &Socket {
        self.worker.as_ref().map_or(&self.init_socket, |worker| &worker.pid_socket)
    }
}

impl StartingWorker {
    /// Tells the supervisor that the jail exists.
    fn report(self, status: &Socket) -> Result<Pid> {
        let worker = Pid::from_raw(self.pid_socket.expect("the fork server")?.body);
        let pidfd = pidfd(worker)?;
        let fds: Vec<_> = once(&pidfd).chain(&self.fds).map(AsFd::as_fd).collect();
        status.send(self.started, &fds).map(|()| worker)
    }
}

/// A jail that has not been reported as ended.
struct RunningJail {
    status: Socket,
    /// Whether the supervisor has asked for the end.
    hung_up: bool,
    init_socket: Socket,
    init: Pid,
    worker: Pid,
    exit: Option<Exit>,
    cpu_time: Duration,
    largest_process_bytes: u64,
}

struct Builder<'a> {
    process: SingleThreaded,
    control: &'a Socket,
    spec: &'a JailSpec,
    identity: Identity,
    fork_server: Option<ForkServer>,
    starting: Vec<StartingJail>,
    jails: Vec<RunningJail>,
}

pub fn main(
    process: SingleThreaded,
    control: &Socket,
    spec: &JailSpec,
    identity: Identity,
    opened: Vec<root::PreparedMount>,
    supervisor: File,
) -> Result<()> {
    // The control socket covers the supervisor's death. This covers the launcher's.
    prctl::set_pdeathsig(Signal::SIGKILL)
        .and_then(|()| setsid())
        .step(Layer::Process, "set the builder up")?;
    root::enter(spec, opened, identity.inner_id())?;
    let fork_server = spec.fork_server.as_ref().filter(|_| identity.user_namespaces);
    let (fork_server, preload_socket) = fork_server
        .map(|argv| ForkServer::start(process, spec, identity, argv))
        .transpose()?
        .unzip();
    let children = child_signals()?;
    control.send((), preload_socket.as_ref().map(AsFd::as_fd).as_slice())?;
    drop(preload_socket);
    let (starting, jails) = (Vec::new(), Vec::new());
    Builder { process, control, spec, identity, fork_server, starting, jails }
        .serve(&children, &supervisor)
}

fn pidfd(child: Pid) -> Result<OwnedFd> {
    let child = rustix::process::Pid::from_raw(child.as_raw()).ok_or(rustix::io::Errno::SRCH);
    child
        .and_then(|child| pidfd_open(child, PidfdFlags::empty()))
        .step(Layer::Process, "open a pidfd for the worker")
}

/// Stops every jail for as long as the supervisor is stopped, since no limit is enforced meanwhile.
fn pause_while_stopped(supervisor: &File) {
    let is_stopped = || {
        let mut text = [0; 2048];
        let length = supervisor.read_at(&mut text, 0).unwrap_or(0);
        Stat::parse(&String::from_utf8_lossy(&text[..length])).is_some_and(|it| it.state == 'T')
    };
    if !is_stopped() {
        return;
    }
    // We are pid 1 of a namespace that holds the jails and nothing of the host's.
    let all = Pid::from_raw(-1);
    while is_stopped() {
        _ = kill(all, Signal::SIGSTOP);
        thread::sleep(STOP_CHECK_INTERVAL);
    }
    _ = kill(all, Signal::SIGCONT);
}

impl Builder<'_> {
    fn serve(&mut self, children: &SignalFd, supervisor: &File) -> Result<()> {
        loop {
            pause_while_stopped(supervisor);
            let has_room = self.starting.len() < MAX_STARTING;
            let control =
                (self.control.as_fd(), if has_room { PollFlags::IN } else { PollFlags::RDHUP });
            let starting = self.starting.iter().map(|jail| jail.awaited().as_fd());
            let running =
                self.jails.iter().filter(|jail| !jail.hung_up).map(|jail| jail.status.as_fd());
            let rest = once(children.as_fd()).chain(starting).chain(running);
            let events = once(control).chain(rest.map(|fd| (fd, PollFlags::IN)));
            let ready = await_any(events, Some(STOP_CHECK_INTERVAL))?;
            let (answered, hung_up) = ready[2..].split_at(self.starting.len());

            let watched = self.jails.iter_mut().filter(|jail| !jail.hung_up);
            for (jail, _) in watched.zip(hung_up).filter(|(_, ready)| **ready) {
                jail.hung_up = true;
                // Until we reap the worker, its pid cannot be another's.
                if jail.exit.is_none() {
                    _ = kill(jail.worker, Signal::SIGKILL);
                    _ = jail.init_socket.send((), &[]);
                }
            }
            if ready[1] {
                _ = children.read_signal();
                while let Some(child) = sys::reap() {
                    self.record_exit(child);
                }
            }
            for (jail, &has_answer) in std::mem::take(&mut self.starting).into_iter().zip(answered)
            {
                match has_answer {
                    true => self.advance(jail),
                    false => self.starting.push(jail),
                }
            }
            if ready[0] {
                match self.control.receive("the supervisor")? {
                    Some(request) if has_room => self.build(request)?,
                    _ => return Ok(()),
                }
            }
        }
    }

    /// When a worker exits, init's socket is closed. When init exits, the jail has ended.
    fn record_exit(&mut self, child: Reaped) {
        let owns = |jail: &RunningJail| {
            jail.init == child.pid || (jail.worker == child.pid && jail.exit.is_none())
        };
        let Some(index) = self.jails.iter().position(owns) else {
            return;
        };
        let jail = &mut self.jails[index];
        jail.cpu_time += child.cpu_time;
        jail.largest_process_bytes = jail.largest_process_bytes.max(child.largest_process_bytes);
        if child.pid == jail.worker {
            jail.exit = Some(child.exit);
            jail.init_socket.hang_up();
        } else {
            // Init cannot be reaped before every process of its namespace has been.
            let RunningJail { status, exit, cpu_time, largest_process_bytes, .. } =
                self.jails.swap_remove(index);
            _ = status.send(
                Ended { exit: exit.unwrap_or(child.exit), cpu_time, largest_process_bytes },
                &[],
            );
        }
    }

    fn build(&mut self, request: Packet<JailRequest>) -> Result<()> {
        let mut fds = request.fds.into_iter();
        let (Some(status), Some(barrier), Some(output)) = (fds.next(), fds.next(), fds.next())
        else {
            return Err(Error::new(Layer::Process, "read a request", "descriptors are missing"));
        };
        let status = Socket::from(status);
        let handles = WorkerFds {
            barrier: barrier.into(),
            output,
            ruleset: None,
            namespaces: Vec::new(),
            cgroups: fds.collect(),
        };
        let request = request.body;
        match self.start_init(request.program.as_deref()) {
            Ok((init, init_socket)) => {
                self.starting.push(StartingJail {
                    status,
                    request,
                    handles,
                    init_socket,
                    init,
                    worker: None,
                });
            }
            Err(error) => status.fail(error),
        }
        Ok(())
    }

    /// Takes the answer of a jail's init, or then the pid of its worker.
    fn advance(&mut self, mut jail: StartingJail) {
        let Some(worker) = jail.worker.take() else {
            return match self.start_worker(&mut jail) {
                Ok(worker) => self.starting.push(StartingJail { worker: Some(worker), ..jail }),
                Err(error) => jail.status.fail(error),
            };
        };
        let StartingJail { status, init_socket, init, .. } = jail;
        match worker.report(&status) {
            Ok(worker) => self.jails.push(RunningJail {
                status,
                hung_up: false,
                init_socket,
                init,
                worker,
                exit: None,
                cpu_time: Duration::ZERO,
                largest_process_bytes: 0,
            }),
            Err(error) => status.fail(error),
        }
    }

    fn start_init(&self, program: Option<&Path>) -> Result<(Pid, Socket)> {
        let (init_socket, far) = Socket::pair()?;
        let ids = OuterIds::current();
        let init = self.process.fork(
            self.identity.namespaces().map(|(_, flag)| flag).collect(),
            |child| {
                child
                    .keep_only(&[far.as_fd()])
                    .step(Layer::Process, "close the builder's descriptors")
                    .and_then(|()| init::main(self.spec, program, self.identity, ids, &far))
                    .unwrap_or_else(|error| far.fail(error));
                0
            },
        );
        Ok((init.step(Layer::Namespaces, "make a jail's namespaces")?, init_socket))
    }

    fn start_worker(&self, jail: &mut StartingJail) -> Result<StartingWorker> {
        let Packet { body: started, fds, .. } = jail.init_socket.expect::<Started>("init")?;
        let (mut fds, handles) = (fds.into_iter(), &mut jail.handles);
        handles.namespaces.extend(fds.by_ref().take(self.identity.namespaces().count()));
        handles.ruleset = started.landlock_abi.and_then(|_| fds.next());
        let setup = WorkerSetup::new(self.spec, self.identity, &jail.request, handles)?;
        let (pid_socket, far) = Socket::pair()?;
        match &self.fork_server {
            Some(server) => server.fork_worker(&setup, handles, &far)?,
            None => worker::start(self.process, self.spec, &setup, handles, &far)?,
        }
        Ok(StartingWorker { pid_socket, started, fds: fds.collect() })
    }
}
