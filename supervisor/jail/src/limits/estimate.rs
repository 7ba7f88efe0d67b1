//! Adds up a jail's memory without a cgroup, from its own `/proc`, scratch space and sockets.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::host_pids::HostPids;
use super::memory_files::MemoryFiles;
use super::sockets;
use crate::procfs::{Proc, field};
use crate::sys;

pub struct MemoryEstimator {
    proc: Arc<Proc>,
    scratch: Vec<Arc<OwnedFd>>,
    /// `/proc/sysvipc/shm`, which lists the segments of the namespace that opened it.
    segments: File,
    diagnostics: OwnedFd,
    memory_files: MemoryFiles,
    host_pids: HostPids,
}

/// What `status` says of a process.
pub(super) struct Process {
    pub pid: u32,
    parent: u32,
    /// The directory of `/proc` that shows its memory.
    pub directory: String,
    pub mapped_bytes: u64,
    pub has_shared_pages: bool,
    /// Counts in full the pages that it shares with its forks.
    private_bytes: u64,
    page_table_bytes: u64,
}

impl MemoryEstimator {
    /// `diagnostics` is a `sock_diag` socket in the jail's network namespace.
    pub fn new(
        proc: Arc<Proc>,
        scratch: Vec<Arc<OwnedFd>>,
        segments: File,
        diagnostics: OwnedFd,
    ) -> Self {
        Self {
            memory_files: MemoryFiles::new(Arc::clone(&proc)),
            host_pids: HostPids::default(),
            proc,
            scratch,
            segments,
            diagnostics,
        }
    }

    /// The jail's memory. A figure above `limit` has been checked.
    pub fn bytes(&mut self, limit: u64) -> u64 {
        self.memory_files.search();
        let (processes, shared) = self.scan();
        let upper_bound = shared + processes.iter().map(Process::bytes).sum::<u64>();
        if upper_bound <= limit {
            return upper_bound;
        }
        // Memory moves while it is read, so only what two passes agree on counts.
        let largest = |all: &[Process]| all.iter().map(Process::bytes).max().unwrap_or(0);
        let is_clearly_over = shared + largest(&processes) > limit;
        let first = (!is_clearly_over).then(|| self.shares(&processes));
        let total = first.as_ref().map(|it| shared + it.values().sum::<u64>());
        if let Some(total) = total.filter(|it| *it <= limit) {
            return total;
        }
        let (later, later_shared) = self.scan();
        let private = match first {
            None => largest(&processes).min(largest(&later)),
            Some(first) => self
                .shares(&later)
                .iter()
                .filter_map(|(pid, bytes)| Some(*first.get(pid)?.min(bytes)))
                .sum(),
        };
        private + shared.min(later_shared)
    }

    /// The processes, and the bytes that belong to none of them alone.
    fn scan(&mut self) -> (Vec<Process>, u64) {
        let processes: Vec<_> = self.proc.processes().filter_map(|pid| self.process(pid)).collect();
        let shared = self.scratch_bytes()
            + self.segment_bytes()
            + self.memory_files.bytes(&processes)
            + processes
                .first()
                .map_or(0, |it| sockets::bytes(&self.proc, &it.directory, &self.diagnostics));
        (processes, shared)
    }

    fn process(&self, pid: u32) -> Option<Process> {
        let read = |directory: String| {
            let status = self.proc.read(&format!("{directory}/status"))?;
            let bytes = |name| Some(field(&status, name)? << 10);
            Some(Process {
                pid,
                parent: field(&status, "PPid:")? as u32,
                directory,
                mapped_bytes: bytes("VmSize:")?,
                has_shared_pages: bytes("RssShmem:")? > 0,
                private_bytes: bytes("RssAnon:")? + bytes("VmSwap:")?,
                page_table_bytes: bytes("VmPTE:")?,
            })
        };
        // A process whose first thread has exited reports its memory only under the others.
        read(pid.to_string()).or_else(|| {
            let threads = format!("{pid}/task");
            self.proc.numbered(&threads).find_map(|thread| read(format!("{threads}/{thread}")))
        })
    }

    /// Each process's share of the private memory. This is exact, and slow.
    fn shares(&mut self, processes: &[Process]) -> HashMap<u32, u64> {
        self.host_pids.learn(&self.proc, processes.iter().map(|it| it.pid));
        let share = |process: &Process| {
            // Asked first, since a process can leave its parent's memory but never join it.
            if self.uses_parent_memory(process, processes) {
                return None;
            }
            let Some(rollup) = self.proc.read(&format!("{}/smaps_rollup", process.directory))
            else {
                // It has ended, or has made itself unreadable, which must not hide its memory.
                return Some((process.pid, self.process(process.pid)?.bytes()));
            };
            let kib = field(&rollup, "Pss_Anon:")? + field(&rollup, "SwapPss:")?;
            Some((process.pid, (kib << 10) + process.page_table_bytes))
        };
        processes.iter().filter_map(share).collect()
    }

    /// Whether it runs in its parent's address space, as between `vfork` and `exec`.
    fn uses_parent_memory(&self, child: &Process, all: &[Process]) -> bool {
        all.iter().find(|it| it.pid == child.parent).is_some_and(|parent| {
            let pids = self.host_pids.of(child.pid).zip(self.host_pids.of(parent.pid));
            // Where the kernel will not say, the benefit of the doubt goes to the program.
            pids.and_then(|(child, parent)| sys::share_memory(child, parent).ok())
                .unwrap_or(child.mapped_bytes == parent.mapped_bytes)
        })
    }

    fn scratch_bytes(&self) -> u64 {
        self.scratch
            .iter()
            .filter_map(|fd| rustix::fs::fstatvfs(fd).ok())
            .map(|size| (size.f_blocks - size.f_bfree) * size.f_frsize)
            .sum()
    }

    fn segment_bytes(&self) -> u64 {
        let mut file = &self.segments;
        let mut table = String::new();
        _ = file.rewind().and_then(|()| file.read_to_string(&mut table));
        let mut rows = table.lines().map(str::split_whitespace);
        let column = rows.next().and_then(|mut names| names.position(|name| name == "rss"));
        rows.filter_map(|mut row| row.nth(column?)?.parse::<u64>().ok()).sum()
    }
}

impl Process {
    fn bytes(&self) -> u64 {
        self.private_bytes + self.page_table_bytes
    }
}
