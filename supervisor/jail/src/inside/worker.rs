//! The worker: joins a jail, confines itself, waits at the barrier, and executes its command.
//!
//! A fork server's workers are confined by the same [`WorkerSetup`].

use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sched::CloneFlags;
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::signal::SigSet;
use rustix::io::fcntl_dupfd_cloexec;

use super::identity::Identity;
use crate::error::{Error, Layer, Result, Step};
use crate::message::{Confined, JailRequest, Packet, Release, Socket};
use crate::sys::{Child, Confinement, SingleThreaded, Steps};
use crate::{JailSpec, Need};

/// A release puts its descriptors below this number.
const FIRST_SPARE_FD: RawFd = 10;
/// As a shell has it.
const CANNOT_EXECUTE: i32 = 126;

/// The descriptors that a worker is given.
pub struct WorkerFds {
    pub barrier: Socket,
    pub output: OwnedFd,
    pub ruleset: Option<OwnedFd>,
    pub namespaces: Vec<OwnedFd>,
    pub cgroups: Vec<OwnedFd>,
}

/// How a fork of the builder or of a fork server becomes a worker.
pub struct WorkerSetup<'a> {
    /// For the intermediate process.
    pub join: Steps<'a>,
    /// For the worker itself.
    pub confine: Steps<'a>,
}

impl<'a> WorkerSetup<'a> {
    pub fn new(
        spec: &'a JailSpec,
        identity: Identity,
        request: &JailRequest,
        handles: &'a WorkerFds,
    ) -> Result<Self> {
        let confinement = Confinement {
            cgroups: &handles.cgroups,
            working_directory: &spec.working_directory,
            output: handles.output.as_fd(),
            switch_to: identity.switch_to(),
            rlimits: rlimits(spec, identity, request.processes_counted)?,
            landlock_ruleset: handles.ruleset.as_ref(),
            seccomp_filter: (spec.seccomp != Need::Off).then(|| spec.filter.words()),
            seccomp_required: spec.seccomp == Need::Required,
        };
        Ok(Self { join: Steps::join_namespaces(&handles.namespaces), confine: confinement.steps() })
    }
}

fn rlimits(
    spec: &JailSpec,
    identity: Identity,
    processes_counted: bool,
) -> Result<Vec<(Resource, u64)>> {
    let mut rlimits = vec![
        // At 1 the kernel does not even start the host's crash handler, as it would at 0.
        (Resource::RLIMIT_CORE, 1),
        // A priority that could be raised again could be lowered between two samples.
        (Resource::RLIMIT_NICE, 0),
        (Resource::RLIMIT_NOFILE, spec.limits.open_files),
        // Every writable file is in memory. This also bounds a memfd.
        (Resource::RLIMIT_FSIZE, spec.limits.memory_bytes),
    ];
    rlimits.extend(spec.stack_bytes.map(|bytes| (Resource::RLIMIT_STACK, bytes)));
    // Outside a user namespace this rlimit is shared with other runs, so a cgroup is better alone.
    if identity.user_namespaces || !processes_counted {
        // Init counts too. A cgroup should be first to refuse, because it keeps count of that.
        let others = if processes_counted { 2 } else { 1 };
        rlimits.push((Resource::RLIMIT_NPROC, spec.limits.processes + others));
    }
    for (resource, value) in &mut rlimits {
        let (_, hard) = getrlimit(*resource).step(Layer::Process, "read an rlimit")?;
        *value = hard.min(*value);
    }
    Ok(rlimits)
}

/// Starts a worker, and sends its pid on `pid_socket`.
///
/// Joining a pid namespace affects only children, so an intermediate process joins, forks and exits.
/// That leaves the worker to the builder, which is how the builder learns its exit status.
pub fn start(
    process: SingleThreaded,
    spec: &JailSpec,
    setup: &WorkerSetup<'_>,
    handles: &WorkerFds,
    pid_socket: &Socket,
) -> Result<()> {
    let worker = |child: Child| {
        let Ok(barrier) = fcntl_dupfd_cloexec(&handles.barrier, FIRST_SPARE_FD).map(Socket::from)
        else {
            return 1;
        };
        setup.confine.run().and_then(|()| execute(&child, spec, &barrier)).unwrap_or_else(|error| {
            barrier.fail(error);
            // The builder must not reap us before it has learned our pid.
            _ = barrier.receive::<()>("the supervisor");
            1
        })
    };
    let intermediate = || {
        setup.join.run()?;
        let pid =
            process.fork(CloneFlags::empty(), worker).step(Layer::Process, "start the worker")?;
        pid_socket.send(pid.as_raw(), &[])
    };
    let started = process.fork(CloneFlags::empty(), |_| {
        intermediate().map_or_else(
            |error| {
                pid_socket.fail(error);
                1
            },
            |()| 0,
        )
    });
    started.map(drop).step(Layer::Process, "start the worker")
}

/// Gives an exit status if the jailed code's own command cannot be executed.
fn execute(child: &Child, spec: &JailSpec, barrier: &Socket) -> Result<i32> {
    // The builder blocks SIGCHLD.
    SigSet::empty().thread_set_mask().step(Layer::Process, "unblock signals")?;
    child.keep_only(&[barrier.as_fd()]).step(Layer::Process, "close the builder's descriptors")?;
    barrier.send(Confined { executes: true }, &[])?;
    let Packet { body: Release { arguments, numbers }, fds, .. } =
        barrier.expect("the supervisor")?;

    let step = "hand the worker its descriptors";
    // They arrive under the lowest free numbers, which may be the ones that others are to get.
    let moved = fds.into_iter().map(|fd| fcntl_dupfd_cloexec(fd, FIRST_SPARE_FD));
    let moved = moved.collect::<Result<Vec<_>, _>>().step(Layer::Process, step)?;
    for (fd, number) in moved.iter().zip(numbers) {
        child.place(fd.as_fd(), number).step(Layer::Process, step)?;
    }
    let argv = [&spec.command[..], &arguments].concat();
    let error = command(spec, &argv)?.exec();
    if spec.command.is_empty() {
        eprintln!("cannot execute {}: {error}", argv[0]);
        return Ok(CANNOT_EXECUTE);
    }
    Err(error).step(Layer::Process, format_args!("execute {}", argv[0]))
}

/// `argv` with the spec's environment and no other.
pub fn command(spec: &JailSpec, argv: &[String]) -> Result<Command> {
    let (program, arguments) = argv
        .split_first()
        .ok_or_else(|| Error::new(Layer::Process, "run a command", "it is empty"))?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&spec.environment);
    Ok(command)
}
