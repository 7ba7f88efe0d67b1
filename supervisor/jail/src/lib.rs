//! Linux jails: namespaces, mounts, Landlock, seccomp and limits around one process.
//!
//! The supervisor has threads, so it never forks. For each role it runs its own binary again, with
//! an empty environment, and everything below happens in single-threaded processes (`inside`):
//!
//! ```text
//! supervisor              holds a Builder, and a Jail for each episode
//! └ launcher              opens the trees to mount, drops root, makes the outer namespaces
//!   └ builder             their pid 1; lays out the root once, then makes jails on request
//!     ├ fork server       optional; a Python that preloads libraries and forks workers
//!     ├ init              pid 1 of one jail: fresh namespaces, /proc and scratch space
//!     └ worker            joins init's namespaces, confines itself, and waits at the barrier
//! ```
//!
//! | socket  | between             | carries                        | closing it         |
//! |---------|---------------------|--------------------------------|--------------------|
//! | control | supervisor, builder | the spec; a request for a jail | ends every jail    |
//! | status  | supervisor, builder | one jail's start and its end   | ends that jail     |
//! | barrier | supervisor, worker  | "confined", then what to run   | the worker exits   |
//! | init    | builder, init       | the namespaces and the ruleset | init ends its jail |
//!
//! So the supervisor's death, however it comes, ends every process. A set-up error travels
//! on one of these sockets, which the jailed program never holds, and never as an exit status.

mod builder;
mod enforced;
mod error;
mod exit;
mod inside;
mod jail;
mod limits;
mod message;
mod procfs;
mod seccomp;
mod spec;
#[allow(unsafe_code)]
mod sys;
mod tree;

pub use builder::{Builder, RequestedJail};
pub use enforced::{Enforced, Writable};
pub use error::{Error, Layer};
pub use exit::Exit;
pub use inside::{LAUNCHER_ARGUMENT, launcher_main};
pub use jail::{Ending, Jail};
pub use limits::{
    Cgroups, Limits, MemoryBound, Meter, Times, available_memory, cores, time_queued, time_stopped,
};
pub use procfs::{HostThreads, field};
pub use seccomp::{Architecture, Filter, SyscallTable};
pub use spec::{JailSpec, Need, Scratch};
pub use sys::signal_is_ignored;
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
pub use sys::use_built_in_name_services;
pub use tree::{Access, Tree};
