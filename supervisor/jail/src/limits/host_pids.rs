//! Finds what the host calls a jail's processes.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::procfs::{Proc, WORKER};

#[derive(Default)]
pub struct HostPids {
    by_jail_pid: HashMap<u32, u32>,
    /// The host's processes that have been looked at.
    seen: HashSet<u32>,
}

impl HostPids {
    pub fn of(&self, pid: u32) -> Option<u32> {
        self.by_jail_pid.get(&pid).copied()
    }

    /// Looks at the host's new processes, unless all of `pids` are known.
    pub fn learn(&mut self, proc: &Proc, pids: impl Iterator<Item = u32>) {
        let pids: HashSet<u32> = pids.collect();
        self.by_jail_pid.retain(|pid, _| pids.contains(pid));
        if self.by_jail_pid.len() == pids.len() {
            return;
        }
        let Some(namespace) = proc.stat(&format!("{WORKER}/ns/pid")) else {
            return;
        };
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let all: HashSet<u32> =
            entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
        let in_jail = |&host: &u32| {
            let theirs = fs::metadata(format!("/proc/{host}/ns/pid")).ok()?;
            let status = (theirs.ino() == namespace.st_ino)
                .then(|| fs::read(format!("/proc/{host}/status")))?
                .ok()?;
            let status = String::from_utf8_lossy(&status);
            let pids = status.lines().find_map(|line| line.strip_prefix("NSpid:"))?;
            Some((pids.split_whitespace().last()?.parse().ok()?, host))
        };
        self.by_jail_pid.extend(all.difference(&self.seen).filter_map(in_jail));
        self.seen = all;
    }
}
