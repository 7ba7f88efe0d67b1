//! The cgroup of one jail, on v1 or v2. It is new for every jail, so no counter carries over.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::error::{Error, Layer, Result, Step};
use crate::procfs::{self, field};
use crate::{Limits, MemoryBound};

const CPU_PERIOD_MICROSECONDS: u64 = 100_000;

/// A directory for each controller that we have. On v2 they are all the same.
#[derive(Clone)]
pub(super) struct Directories {
    pub v2: bool,
    pub memory: PathBuf,
    pub pids: Option<PathBuf>,
    pub cpu: Option<PathBuf>,
    pub cpu_time: Option<PathBuf>,
}

impl Directories {
    pub fn join(&self, name: &str) -> Self {
        let join = |parent: &Option<PathBuf>| parent.as_ref().map(|parent| parent.join(name));
        Self {
            v2: self.v2,
            memory: self.memory.join(name),
            pids: join(&self.pids),
            cpu: join(&self.cpu),
            cpu_time: join(&self.cpu_time),
        }
    }

    pub fn distinct(&self) -> Vec<&PathBuf> {
        let mut all: Vec<_> =
            [&self.pids, &self.cpu, &self.cpu_time].into_iter().flatten().collect();
        all.push(&self.memory);
        all.sort();
        all.dedup();
        all
    }
}

/// The limits that the kernel reports for a cgroup.
#[derive(Clone, Copy)]
pub struct CgroupLimits {
    pub kind: MemoryBound,
    pub memory_bytes: u64,
    pub no_swap: bool,
    pub cpu_cores: Option<f64>,
    pub processes: Option<u64>,
}

pub struct Cgroup {
    directories: Directories,
    /// The file with the `oom_kill` count, kept open because every reply is checked against it.
    events: Option<File>,
}

impl Cgroup {
    pub(super) fn create(directories: Directories, limits: &Limits) -> Result<Self> {
        let mut cgroup = Self { directories, events: None };
        for directory in cgroup.directories.distinct() {
            fs::create_dir(directory)
                .step(Layer::Cgroup, format_args!("make {}", directory.display()))?;
        }
        cgroup.limit(limits)?;
        let events =
            cgroup.directories.memory.join(cgroup.pick("memory.oom_control", "memory.events"));
        cgroup.events = Some(
            File::open(&events).step(Layer::Cgroup, format_args!("open {}", events.display()))?,
        );
        Ok(cgroup)
    }

    fn pick<T>(&self, v1: T, v2: T) -> T {
        if self.directories.v2 { v2 } else { v1 }
    }

    fn limit(&self, limits: &Limits) -> Result<()> {
        let memory = &self.directories.memory;
        write(memory, self.pick("memory.limit_in_bytes", "memory.max"), limits.memory_bytes)?;
        // The swap files are absent where the kernel does not account for swap.
        let (swap, swap_limit) =
            self.pick(("memory.memsw.limit_in_bytes", limits.memory_bytes), ("memory.swap.max", 0));
        if memory.join(swap).exists() {
            write(memory, swap, swap_limit)?;
        }
        if self.directories.v2 {
            write(memory, "memory.oom.group", 1)?;
        } else {
            write(memory, "memory.swappiness", 0)?;
            // Inherited from the parent, where 1 would freeze a jail at its limit.
            write(memory, "memory.oom_control", 0)?;
        }
        if let Some(pids) = &self.directories.pids {
            write(pids, "pids.max", limits.processes)?;
        }
        if let Some(cpu) = &self.directories.cpu {
            let quota = (limits.cpu_cores * CPU_PERIOD_MICROSECONDS as f64) as u64;
            // This fails on a kernel without quotas, and on v1 for more than the parent's quota,
            // which then binds instead. The record shows no quota of ours.
            _ = write(cpu, self.pick("cpu.cfs_quota_us", "cpu.max"), quota);
        }
        Ok(())
    }

    /// Files through which a worker moves itself in, which on v1 takes no global lock.
    pub fn task_files(&self) -> Result<Vec<File>> {
        let open = |directory: &PathBuf| {
            let tasks = directory.join("tasks");
            File::options()
                .write(true)
                .open(&tasks)
                .step(Layer::Cgroup, format_args!("open {}", tasks.display()))
        };
        self.pick(self.directories.distinct(), Vec::new()).into_iter().map(open).collect()
    }

    /// Moves the worker in on v2, where it may lack the right to do so itself.
    pub fn admit(&self, worker: u32) -> Result<()> {
        if self.directories.v2 {
            write(&self.directories.memory, "cgroup.procs", worker)
        } else {
            Ok(())
        }
    }

    pub fn counts_processes(&self) -> bool {
        self.directories.pids.is_some()
    }

    pub fn counts_cpu_time(&self) -> bool {
        self.directories.cpu_time.is_some()
    }

    /// Reads the limits back, after checking that they apply to `worker`.
    pub fn bounds(&self, worker: u32) -> Result<CgroupLimits> {
        let memory = &self.directories.memory;
        let refuse =
            |cause| Error::new(Layer::Cgroup, format_args!("verify {}", memory.display()), cause);
        let members = self.pick("tasks", "cgroup.procs");
        if self
            .directories
            .distinct()
            .iter()
            .any(|directory| number(directory, members, "") != Some(worker.into()))
        {
            return Err(refuse("the worker is not in it"));
        }
        let memory_bytes =
            effective_limit(memory, self.pick("memory.limit_in_bytes", "memory.max"));
        let quota = self
            .directories
            .cpu
            .as_ref()
            .and_then(|cpu| number(cpu, self.pick("cpu.cfs_quota_us", "cpu.max"), ""));
        Ok(CgroupLimits {
            kind: self.pick(MemoryBound::CgroupV1, MemoryBound::CgroupV2),
            memory_bytes: memory_bytes.ok_or_else(|| refuse("it has no memory limit"))?,
            no_swap: number(memory, self.pick("memory.swappiness", "memory.swap.max"), "")
                == Some(0),
            cpu_cores: quota.map(|quota| quota as f64 / CPU_PERIOD_MICROSECONDS as f64),
            processes: self
                .directories
                .pids
                .as_ref()
                .and_then(|pids| effective_limit(pids, "pids.max")),
        })
    }

    pub fn out_of_memory(&self) -> bool {
        let mut text = [0; 256];
        let length = self.events.as_ref().and_then(|events| events.read_at(&mut text, 0).ok());
        field(&String::from_utf8_lossy(&text[..length.unwrap_or(0)]), "oom_kill ") > Some(0)
    }

    pub fn out_of_processes(&self) -> bool {
        self.directories.pids.as_ref().and_then(|pids| number(pids, "pids.events", "max "))
            > Some(0)
    }

    pub fn current_bytes(&self) -> Option<u64> {
        number(&self.directories.memory, self.pick("memory.usage_in_bytes", "memory.current"), "")
    }

    /// `None` on v2 before Linux 5.19.
    pub fn peak_bytes(&self) -> Option<u64> {
        number(&self.directories.memory, self.pick("memory.max_usage_in_bytes", "memory.peak"), "")
    }

    pub fn cpu_time(&self) -> Option<Duration> {
        let directory = self.directories.cpu_time.as_ref()?;
        if self.directories.v2 {
            number(directory, "cpu.stat", "usage_usec ").map(Duration::from_micros)
        } else {
            number(directory, "cpuacct.usage", "").map(Duration::from_nanos)
        }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        for directory in self.directories.distinct() {
            _ = fs::remove_dir(directory);
        }
    }
}

pub(super) fn write(directory: &Path, file: &str, value: impl Display) -> Result<()> {
    let path = directory.join(file);
    File::options()
        .write(true)
        .open(&path)
        .and_then(|mut file| file.write_all(value.to_string().as_bytes()))
        .step(Layer::Cgroup, format_args!("write {value} to {}", path.display()))
}

/// A group's own limit, unless an ancestor has a lower one.
fn effective_limit(directory: &Path, file: &str) -> Option<u64> {
    Some(limits(directory, file).fold(number(directory, file, "")?, u64::min))
}

/// The limits of a group and of its ancestors.
pub(super) fn limits(directory: &Path, file: &str) -> impl Iterator<Item = u64> {
    directory.ancestors().filter_map(move |directory| number(directory, file, ""))
}

fn number(directory: &Path, file: &str, name: &str) -> Option<u64> {
    field(&procfs::read(directory.join(file)).ok()?, name)
}
