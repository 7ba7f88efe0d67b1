//! Who a jail is on the host and inside.

use std::fs;
use std::os::unix::fs::MetadataExt;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{Gid, Uid, getegid, geteuid};
use rustix::thread::{CapabilitySet, capabilities};

use super::NAMESPACES;
use crate::error::{Error, Layer, Result, Step};
use crate::sys::{SingleThreaded, Steps};

/// The uid and gid inside a user namespace. It is not 0, so `exec` grants no capability.
const INNER_ID: u32 = 1000;

#[derive(Clone, Copy)]
pub struct Identity {
    /// The unprivileged uid and gid that root switches to. `None` for an ordinary user.
    pub host_id: Option<u32>,
    /// Without user namespaces the builder stays root, and each jail drops root itself.
    pub user_namespaces: bool,
}

impl Identity {
    pub fn choose(process: SingleThreaded, host_id: u32) -> Result<Self> {
        if geteuid().is_root() && is_mapped(host_id) {
            let privileged = has_admin_capability();
            return Ok(Self {
                host_id: Some(host_id),
                user_namespaces: !privileged || user_namespaces_work(process, host_id),
            });
        }
        // The owner of /proc is the real root, whatever number it has here. A jail with that uid
        // could write the host's settings, and no process limit would hold it.
        if fs::metadata("/proc").is_ok_and(|proc| proc.uid() == geteuid().as_raw()) {
            let cause = "this user namespace does not map it; set `host_uid` in a policy to one that it does";
            return Err(Error::new(
                Layer::Privileges,
                format_args!("give up root for uid {host_id}"),
                cause,
            ));
        }
        Ok(Self { host_id: None, user_namespaces: true })
    }

    /// The uid and gid that a jailed program sees.
    pub fn inner_id(self) -> u32 {
        self.host_id.filter(|_| !self.user_namespaces).unwrap_or(INNER_ID)
    }

    pub fn namespaces(self) -> impl Iterator<Item = (&'static str, CloneFlags)> {
        NAMESPACES.into_iter().filter(move |(name, _)| self.user_namespaces || *name != "user")
    }

    /// The uid and gid that a jail's processes must switch to, if they start as root.
    pub fn switch_to(self) -> Option<u32> {
        (!self.user_namespaces).then(|| self.inner_id())
    }
}

pub fn has_admin_capability() -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_ADMIN))
}

/// The ids of this process, taken before it enters a user namespace that hides them.
#[derive(Clone, Copy)]
pub struct OuterIds(Uid, Gid);

impl OuterIds {
    pub fn current() -> Self {
        Self(geteuid(), getegid())
    }

    /// Makes them the only ids of the user namespace that this process has just entered.
    pub fn map(self) -> Result<()> {
        fs::write("/proc/self/setgroups", "deny")
            .and_then(|()| fs::write("/proc/self/uid_map", format!("{INNER_ID} {} 1", self.0)))
            .and_then(|()| fs::write("/proc/self/gid_map", format!("{INNER_ID} {} 1", self.1)))
            .step(Layer::Namespaces, "map the jail's uid")
    }
}

/// Keeps our mounts from reaching the host, and the host's from reaching us.
pub fn make_mounts_private() -> Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .step(Layer::Namespaces, "make mounts private")
}

fn is_mapped(id: u32) -> bool {
    let covers = |line: &str| {
        let numbers: Vec<u64> =
            line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&id.into()))
    };
    // A kernel built without user namespaces has no map, and every id.
    fs::read_to_string("/proc/self/uid_map").map_or(true, |map| map.lines().any(covers))
}

/// Tries one as the jail's uid, since hosts that allow root a user namespace may deny it to others.
fn user_namespaces_work(process: SingleThreaded, id: u32) -> bool {
    let works = || {
        Steps::become_user(id).run().is_ok()
            && unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS).is_ok()
            && make_mounts_private().is_ok()
    };
    let trial = process.fork(CloneFlags::empty(), |_| i32::from(!works()));
    trial.is_ok_and(|pid| matches!(waitpid(pid, None), Ok(WaitStatus::Exited(_, 0))))
}
