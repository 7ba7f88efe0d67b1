//! Code that runs outside the supervisor, in single-threaded processes: a file for each of them,
//! and one for each thing that they set up.

mod builder;
mod events;
mod fork_server;
mod identity;
mod init;
mod landlock;
mod launcher;
mod root;
mod scratch;
mod worker;

pub use launcher::launcher_main;
use nix::sched::CloneFlags;

/// The first argument with which the binary must call [`launcher_main`], before anything else.
pub const LAUNCHER_ARGUMENT: &str = "internal-jail";

/// A jail's namespaces, in the order in which a worker joins them: the user namespace gives the
/// right to join the rest.
pub(crate) const NAMESPACES: [(&str, CloneFlags); 7] = [
    ("user", CloneFlags::CLONE_NEWUSER),
    ("mnt", CloneFlags::CLONE_NEWNS),
    ("pid", CloneFlags::CLONE_NEWPID),
    ("net", CloneFlags::CLONE_NEWNET),
    ("ipc", CloneFlags::CLONE_NEWIPC),
    ("uts", CloneFlags::CLONE_NEWUTS),
    ("cgroup", CloneFlags::CLONE_NEWCGROUP),
];
