//! Adds up a jail's memory without a cgroup, from its own `/proc` and its scratch space.
//!
//! It cannot see the kernel's buffers, nor a memory file that no process has open or mapped.

use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use rustix::fs::{AtFlags, Dir, Mode, OFlags};

use crate::procfs::field;

pub struct Estimate {
    pub proc: OwnedFd,
    pub scratch: Vec<Arc<OwnedFd>>,
    /// `/proc/sysvipc/shm`, which lists the segments of the namespace that opened it.
    pub segments: File,
}

impl Estimate {
    /// The jail's memory. A figure above `limit` has been checked.
    pub fn bytes(&self, limit: u64) -> u64 {
        let files = self.scratch_bytes() + self.memory_file_bytes() + self.segment_bytes();
        // A mapped file shows in both, so shared memory counts as the larger of the two.
        let total = |(private, shared): (u64, u64)| private + shared.max(files);
        match total(self.resident("status", "RssAnon:", "RssShmem:")) {
            // That counted a page once for each fork that shares it. This is exact, and slow.
            bytes if bytes > limit => {
                total(self.resident("smaps_rollup", "Pss_Anon:", "Pss_Shmem:"))
            }
            bytes => bytes,
        }
    }

    fn scratch_bytes(&self) -> u64 {
        (self.scratch.iter())
            .filter_map(|fd| rustix::fs::fstatvfs(fd).ok())
            .map(|size| (size.f_blocks - size.f_bfree) * size.f_frsize)
            .sum()
    }

    fn memory_file_bytes(&self) -> u64 {
        let mut sizes = HashMap::new();
        for pid in self.processes() {
            for fd in self.numbered(&format!("{pid}/fd")) {
                let path = format!("{pid}/fd/{fd}");
                let target = rustix::fs::readlinkat(&self.proc, &path, Vec::new());
                if target.is_ok_and(|target| target.as_bytes().starts_with(b"/memfd:"))
                    && let Ok(file) = rustix::fs::statat(&self.proc, &path, AtFlags::empty())
                {
                    sizes.insert(file.st_ino, file.st_blocks as u64 * 512);
                }
            }
        }
        sizes.values().sum()
    }

    fn segment_bytes(&self) -> u64 {
        let (mut file, mut table) = (&self.segments, String::new());
        _ = file.rewind().and_then(|()| file.read_to_string(&mut table));
        let mut rows = table.lines().map(str::split_whitespace);
        let column = rows
            .next()
            .and_then(|mut names| names.position(|name| name == "rss"));
        rows.filter_map(|mut row| row.nth(column?)?.parse::<u64>().ok())
            .sum()
    }

    /// The private and shared bytes that `file` reports, over every process.
    fn resident(&self, file: &str, private: &str, shared: &str) -> (u64, u64) {
        let sizes = |directory: &str| {
            let (path, flags) = (
                format!("{directory}/{file}"),
                OFlags::RDONLY | OFlags::CLOEXEC,
            );
            let fd = rustix::fs::openat(&self.proc, path, flags, Mode::empty()).ok()?;
            // A process chooses its own name, which need not be UTF-8.
            let mut bytes = Vec::new();
            File::from(fd).read_to_end(&mut bytes).ok()?;
            let text = String::from_utf8_lossy(&bytes);
            Some((field(&text, private)? << 10, field(&text, shared)? << 10))
        };
        // A process whose first thread has exited reports its memory only under the others.
        let through_threads = |pid: u32| {
            let threads = format!("{pid}/task");
            (self.numbered(&threads)).find_map(|thread| sizes(&format!("{threads}/{thread}")))
        };
        self.processes()
            .filter_map(|pid| sizes(&pid.to_string()).or_else(|| through_threads(pid)))
            .fold((0, 0), |total, sizes| {
                (total.0 + sizes.0, total.1 + sizes.1)
            })
    }

    /// All but init.
    fn processes(&self) -> impl Iterator<Item = u32> {
        self.numbered(".").filter(|&pid| pid != 1)
    }

    fn numbered(&self, directory: &str) -> impl Iterator<Item = u32> + use<> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let entries = rustix::fs::openat(&self.proc, directory, flags, Mode::empty());
        (entries.and_then(Dir::new).into_iter().flatten())
            .map_while(|entry| entry.ok())
            .filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok())
    }
}
