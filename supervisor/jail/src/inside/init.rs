//! Init: pid 1 of one jail. It sets up the namespaces, passes them on, and reaps orphans.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::mount::{MsFlags, mount};
use nix::sys::prctl;
use nix::sys::signal::{Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, sethostname};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket, socket_with};
use rustix::process::{WaitOptions, wait};

use super::identity::{Identity, OuterIds};
use super::{events, landlock, root, scratch};
use crate::error::{Error, Layer, Result, Step};
use crate::message::{Socket, Started};
use crate::procfs::{self, WORKER};
use crate::{JailSpec, sys};

/// Pseudo-terminals come from a pool that the whole host shares.
const DEVPTS_OPTIONS: &str = "newinstance,ptmxmode=0666,mode=0600,max=32";

/// Sends on `builder` the namespaces, the ruleset if there is one, and the descriptors of
/// [`Started`] but the first. A packet on it says that the worker has been killed, and its
/// closing that the worker is gone, which ends the jail.
pub fn main(
    spec: &JailSpec,
    program: Option<&Path>,
    identity: Identity,
    ids: OuterIds,
    builder: &Socket,
) -> Result<()> {
    if identity.user_namespaces {
        ids.map()?;
    }
    sethostname(&spec.hostname).step(Layer::Namespaces, "set the host name")?;
    mount_file_systems(spec, identity.inner_id())?;
    if let Some(programs_dir) = &spec.programs_dir {
        mount_program(programs_dir, program)?;
    }

    let open = |path: &Path| {
        File::open(path)
            .map(OwnedFd::from)
            .step(Layer::Mounts, format_args!("open {}", path.display()))
    };
    let namespaces =
        identity.namespaces().map(|(name, _)| open(&Path::new("/proc/self/ns").join(name)));
    let mut fds = namespaces.collect::<Result<Vec<_>>>()?;
    let (ruleset, landlock_abi) = landlock::ruleset(spec)?.unzip();
    fds.extend(ruleset);
    fds.push(open(Path::new("/proc/self/ns/mnt"))?);
    fds.push(open(Path::new("/proc"))?);
    // A kernel without System V IPC has no such list, and no segments.
    fds.push(open(Path::new("/proc/sysvipc/shm")).or_else(|_| open(Path::new("/dev/null")))?);
    let diagnostics = socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::SOCK_DIAG),
    );
    // Without it, what Unix sockets hold goes uncounted.
    fds.push(diagnostics.or_else(|_| open(Path::new("/dev/null")))?);
    let (far_pids, pids) = Socket::supervised_pair()?;
    fds.push(far_pids.into());
    for scratch in &spec.scratch {
        fds.push(open(&scratch.path)?);
    }
    if let Some(path) = &spec.socket {
        fds.push(root::listen(path).step(Layer::Mounts, "make the jail's socket")?.into());
    }

    // Root without a user namespace may lack the capability. The record then says so.
    let loopback = spec.loopback && raise_loopback().is_ok();
    let children = events::child_signals()?;
    sys::Steps::drop_privileges(identity.switch_to()).run()?;
    // The jail has our uid. This keeps it out of our memory and descriptors, and from our binary.
    prctl::set_dumpable(false).step(Layer::Privileges, "make init undumpable")?;
    builder.send(
        Started { landlock_abi, loopback },
        &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>(),
    )?;
    drop(fds);

    reap_until_closed(builder, &children, &pids);
    // The kernel would kill the rest when we exit, but their CPU time would go uncounted.
    _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    while wait(WaitOptions::empty()).is_ok() {}
    _ = pids.send(last_pid(), &[]);
    Ok(())
}

fn raise_loopback() -> std::io::Result<()> {
    sys::raise_loopback(socket(AddressFamily::UNIX, SocketType::DGRAM, None)?.as_fd())
}

fn mount_file_systems(spec: &JailSpec, id: u32) -> Result<()> {
    root::mount_proc(Path::new("/proc"))?;
    for path in spec.masked_proc.iter().filter(|path| path.exists()) {
        mount(Some("/dev/null"), path, None::<&str>, MsFlags::MS_BIND, None::<&str>)
            .step(Layer::Mounts, format_args!("mask {}", path.display()))?;
    }
    mount(
        Some("devpts"),
        "/dev/pts",
        Some("devpts"),
        MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC,
        Some(DEVPTS_OPTIONS),
    )
    .step(Layer::Mounts, "mount /dev/pts")?;
    scratch::mount(spec, id)
}

/// Covers the directory with one of its entries, as a copy of its mount, which is read-only.
fn mount_program(programs_dir: &Path, program: Option<&Path>) -> Result<()> {
    let step = format_args!("mount {}", programs_dir.display());
    let name = program.ok_or_else(|| Error::new(Layer::Mounts, step, "no program was named"))?;
    let entry = root::clone_tree(&programs_dir.join(name)).step(Layer::Mounts, step)?;
    root::attach(&entry, programs_dir).step(Layer::Mounts, step)
}

fn reap_until_closed(builder: &Socket, children: &SignalFd, pids: &Socket) {
    let mut fds = vec![builder.as_fd(), children.as_fd(), pids.as_fd()];
    while let Ok(ready) = events::readable(&fds) {
        if ready[0] {
            // If the worker never had a child, we have none to wait for, and can exit beside it.
            let is_only_killed = matches!(builder.receive::<()>("the builder"), Ok(Some(_)));
            if !is_only_killed || last_pid() == Some(WORKER) {
                return;
            }
        }
        if ready[1] {
            _ = children.read_signal();
            while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        }
        if ready.get(2) == Some(&true) {
            match pids.receive::<()>("the supervisor") {
                Ok(Some(_)) => _ = pids.send(last_pid(), &[]),
                _ => fds.truncate(2),
            }
        }
    }
}

/// The kernel tells it only to a process of the jail's own pid namespace.
fn last_pid() -> Option<u32> {
    procfs::read("/proc/loadavg").ok()?.split_whitespace().nth(4)?.parse().ok()
}
