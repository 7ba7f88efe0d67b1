//! The worker: joins a jail, confines itself, waits at the gate, and executes the plan's command.
//!
//! A fork server's workers take the same steps in Python, from the same [`Confinement`].

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use nix::sched::{CloneFlags, setns};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::unistd::{chdir, dup2_stderr, dup2_stdout, setsid};
use serde::Serialize;

use super::identity::Identity;
use crate::error::{Error, Layer, Result, Step};
use crate::message::{Confined, Request, Socket};
use crate::sys::{self, Child, SingleThreaded};
use crate::{Filter, JailSpec, Need};

const CHANNEL: i32 = 3;

/// The descriptors that a worker is given.
pub struct Handles {
    pub gate: Socket,
    pub output: OwnedFd,
    pub channel: Option<OwnedFd>,
    pub ruleset: Option<OwnedFd>,
    pub namespaces: Vec<OwnedFd>,
    pub cgroups: Vec<OwnedFd>,
}

/// The rest of what a worker must apply to itself, and its command's last arguments.
#[derive(Serialize)]
pub struct Confinement<'a> {
    arguments: &'a [String],
    working_directory: &'a Path,
    #[serde(serialize_with = "by_number")]
    rlimits: Vec<(Resource, u64)>,
    filter: Option<&'a Filter>,
    filter_required: bool,
}

fn by_number<S: serde::Serializer>(
    rlimits: &[(Resource, u64)],
    to: S,
) -> std::result::Result<S::Ok, S::Error> {
    to.collect_seq(
        rlimits
            .iter()
            .map(|&(resource, value)| (resource as u32, value)),
    )
}

impl<'a> Confinement<'a> {
    pub fn new(plan: &'a JailSpec, identity: Identity, request: &'a Request) -> Result<Self> {
        let processes_counted = request.processes_counted;
        let mut rlimits = vec![
            // At 1 the kernel does not even start the host's crash handler, as it would at 0.
            (Resource::RLIMIT_CORE, 1),
            // A priority that could be raised again could be lowered between two samples.
            (Resource::RLIMIT_NICE, 0),
            (Resource::RLIMIT_NOFILE, plan.limits.open_files),
            // Every writable file is in memory. This also bounds a memfd.
            (Resource::RLIMIT_FSIZE, plan.limits.memory_bytes),
        ];
        // Outside a user namespace this rlimit is shared with other runs, so a cgroup is better alone.
        if identity.user_namespaces || !processes_counted {
            // Init counts too. A cgroup should be first to refuse, because it keeps count of that.
            let others = if processes_counted { 2 } else { 1 };
            rlimits.push((Resource::RLIMIT_NPROC, plan.limits.processes + others));
        }
        for (resource, value) in &mut rlimits {
            *value = getrlimit(*resource)
                .step(Layer::Process, "read an rlimit")?
                .1
                .min(*value);
        }
        Ok(Self {
            arguments: &request.particulars.arguments,
            working_directory: &plan.working_directory,
            rlimits,
            filter: (plan.seccomp != Need::Off).then_some(&plan.filter),
            filter_required: plan.seccomp == Need::Required,
        })
    }
}

/// Starts a worker, and sends its pid on `joined`.
///
/// Joining a pid namespace affects only children, so a go-between joins, forks and exits. That
/// leaves the worker to the builder, which is how the builder learns its exit status.
pub fn start(
    process: SingleThreaded,
    plan: &JailSpec,
    identity: Identity,
    confinement: &Confinement<'_>,
    handles: &Handles,
    joined: &Socket,
) -> Result<()> {
    let worker = |child: Child| {
        // Descriptor 3 is about to be replaced, so the gate must be elsewhere.
        let Ok(gate) =
            rustix::io::fcntl_dupfd_cloexec(&handles.gate, CHANNEL + 1).map(Socket::from)
        else {
            return 1;
        };
        let Err(error) = confine(identity, confinement, handles)
            .and_then(|()| execute(&child, plan, confinement.arguments, handles, &gate));
        gate.fail(error);
        1
    };
    let go_between = || {
        for namespace in &handles.namespaces {
            setns(namespace, CloneFlags::empty()).step(Layer::Namespaces, "join the jail")?;
        }
        let pid = process
            .fork(CloneFlags::empty(), worker)
            .step(Layer::Process, "start the worker")?;
        joined.send(pid.as_raw(), &[])
    };
    let started = process.fork(CloneFlags::empty(), |_| {
        go_between().map_or_else(
            |error| {
                joined.fail(error);
                1
            },
            |()| 0,
        )
    });
    started.map(drop).step(Layer::Process, "start the worker")
}

fn confine(identity: Identity, confinement: &Confinement<'_>, handles: &Handles) -> Result<()> {
    for cgroup in &handles.cgroups {
        rustix::io::write(cgroup, b"0").step(Layer::Cgroup, "join the jail's cgroup")?;
    }
    setsid()
        .and_then(|_| SigSet::empty().thread_set_mask())
        .and_then(|()| chdir(confinement.working_directory))
        .and_then(|()| dup2_stdout(&handles.output))
        .and_then(|()| dup2_stderr(&handles.output))
        .step(Layer::Process, "set the worker up")?;
    identity.drop_privileges()?;
    for &(resource, value) in &confinement.rlimits {
        setrlimit(resource, value, value).step(Layer::Process, format_args!("set {resource:?}"))?;
    }
    if let Some(ruleset) = &handles.ruleset {
        sys::landlock_restrict_self(ruleset.as_fd()).step(Layer::Landlock, "apply Landlock")?;
    }
    match confinement.filter.map(Filter::apply) {
        Some(Err(error)) if confinement.filter_required => Err(error),
        _ => Ok(()),
    }
}

fn execute(
    child: &Child,
    plan: &JailSpec,
    arguments: &[String],
    handles: &Handles,
    gate: &Socket,
) -> Result<Infallible> {
    let channel = handles.channel.as_ref().map(AsFd::as_fd);
    let kept: Vec<BorrowedFd<'_>> = channel.into_iter().chain([gate.as_fd()]).collect();
    child
        .keep_only(&kept)
        .step(Layer::Process, "close the builder's descriptors")?;
    if let Some(channel) = channel {
        child
            .place(channel, CHANNEL)
            .step(Layer::Process, "hand the worker its channel")?;
    }
    gate.send(Confined { executes: true }, &[])?;
    gate.expect::<()>("the supervisor")?;
    Err(command(plan, &plan.command)?.args(arguments).exec())
        .step(Layer::Process, format_args!("execute {}", plan.command[0]))
}

/// `argv` with the plan's environment and no other.
pub fn command(plan: &JailSpec, argv: &[String]) -> Result<Command> {
    let (program, arguments) = argv
        .split_first()
        .ok_or_else(|| Error::new(Layer::Process, "run a command", "it is empty"))?;
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&plan.environment);
    Ok(command)
}
