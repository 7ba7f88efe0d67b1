//! Finds where this process may make cgroups, which is only ever beneath its own.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io, process};

use super::cgroup::{Cgroup, Directories, limits, write};
use crate::Limits;
use crate::error::{Error, Layer, Result, Step};
use crate::procfs::{self, MountInfo};

const V2_CONTROLLERS: [&str; 3] = ["memory", "pids", "cpu"];

/// The right to make a cgroup for each jail.
pub struct Cgroups {
    parents: Directories,
    /// Begins every name that we make, so that a later run can tell whose it was.
    prefix: String,
    next: AtomicU64,
    /// On v2: the leaf that we moved to, so that our own group could enable controllers.
    leaf: Option<PathBuf>,
}

impl Cgroups {
    /// Finds a usable memory controller. Call it once, before starting any child process.
    pub fn acquire() -> Result<Self> {
        let find = |error| Error::new(Layer::Cgroup, "find our cgroup", error);
        let mounts = procfs::mounts("/proc/self/mountinfo").map_err(find)?;
        let memberships = fs::read_to_string("/proc/self/cgroup").map_err(find)?;
        let namespace_prefix =
            format!("parlatory-{}-", fs::metadata("/proc/self/ns/pid").map_err(find)?.ino());
        let own = |controller| own_cgroup(&mounts, &memberships, controller);

        let parents = match (own("memory"), own("")) {
            (Some(memory), _) => {
                let usable =
                    |controller| own(controller).filter(|parent| check_writable(parent).is_ok());
                Directories {
                    v2: false,
                    memory,
                    pids: usable("pids"),
                    cpu: usable("cpu"),
                    cpu_time: usable("cpuacct"),
                }
            }
            (None, Some(memory)) => Directories {
                v2: true,
                cpu_time: Some(memory.clone()),
                memory,
                pids: None,
                cpu: None,
            },
            (None, None) => return Err(find(io::Error::other("no cgroup file system is mounted"))),
        };
        check_writable(&parents.memory)?;
        for parent in parents.distinct() {
            remove_stale(parent, &namespace_prefix);
        }
        let prefix = format!("{namespace_prefix}{}", process::id());
        let mut cgroups = Self { parents, prefix, next: AtomicU64::new(0), leaf: None };
        if cgroups.parents.v2 {
            cgroups.enable_controllers()?;
        }
        Ok(cgroups)
    }

    pub(crate) fn create(&self, limits: &Limits) -> Result<Cgroup> {
        let name = format!("{}-{}", self.prefix, self.next.fetch_add(1, Ordering::Relaxed));
        Cgroup::create(self.parents.join(&name), limits)
    }

    fn enable_controllers(&mut self) -> Result<()> {
        let own = self.parents.memory.clone();
        let words = |file: &str| -> Result<Vec<String>> {
            let path = own.join(file);
            let text = fs::read_to_string(&path)
                .step(Layer::Cgroup, format_args!("read {}", path.display()))?;
            Ok(text.split_whitespace().map(str::to_owned).collect())
        };
        let refuse =
            |cause| Err(Error::new(Layer::Cgroup, format_args!("use {}", own.display()), cause));
        let offered = words("cgroup.controllers")?;
        let offers = |controller: &str| offered.iter().any(|name| name == controller);
        if !offers("memory") {
            return refuse("the memory controller is not delegated to it");
        }
        // Only the top of the whole hierarchy, which has no type, may hold processes and limit children.
        if own.join("cgroup.type").exists() {
            if words("cgroup.procs")? != [process::id().to_string()] {
                return refuse("it holds other processes");
            }
            let leaf = own.join(format!("{}-supervisor", self.prefix));
            fs::create_dir(&leaf).step(Layer::Cgroup, format_args!("make {}", leaf.display()))?;
            write(self.leaf.insert(leaf), "cgroup.procs", 0)?;
        }
        write(&own, "cgroup.subtree_control", "+memory")?;
        // The kernel refuses `cpu` while real-time tasks exist. The record shows what was enabled.
        let enable = |controller: &str| {
            write(&own, "cgroup.subtree_control", format!("+{controller}")).is_ok()
        };
        self.parents.pids = enable("pids").then(|| own.clone());
        self.parents.cpu = enable("cpu").then(|| own.clone());
        Ok(())
    }
}

impl Drop for Cgroups {
    /// Leaves our own group as it was: with controllers enabled it could take no new process.
    fn drop(&mut self) {
        if let Some(leaf) = &self.leaf {
            for controller in V2_CONTROLLERS {
                _ = write(&self.parents.memory, "cgroup.subtree_control", format!("-{controller}"));
            }
            _ = write(&self.parents.memory, "cgroup.procs", 0);
            _ = fs::remove_dir(leaf);
        }
    }
}

/// The bytes that jails could have now: what the host has free, within our own cgroup's limit.
pub fn available_memory() -> u64 {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let mounts = procfs::mounts("/proc/self/mountinfo").unwrap_or_default();
    let memberships = read("/proc/self/cgroup");
    let limit =
        |(controller, file)| limits(&own_cgroup(&mounts, &memberships, controller)?, file).min();
    let free = procfs::field(&read("/proc/meminfo"), "MemAvailable:").unwrap_or(0) << 10;
    [("memory", "memory.limit_in_bytes"), ("", "memory.max")]
        .into_iter()
        .filter_map(limit)
        .fold(free, u64::min)
}

fn check_writable(parent: &Path) -> Result<()> {
    rustix::fs::access(parent, rustix::fs::Access::WRITE_OK)
        .step(Layer::Cgroup, format_args!("make a cgroup in {}", parent.display()))
}

/// The directory of our cgroup for a v1 controller, or for v2 if the name is empty.
fn own_cgroup(mounts: &[MountInfo], memberships: &str, controller: &str) -> Option<PathBuf> {
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        controllers.split(',').any(|name| name == controller).then_some(Path::new(path))
    })?;
    let serves = |mount: &&MountInfo| match controller {
        "" => mount.kind == "cgroup2",
        _ => mount.kind == "cgroup" && mount.options.iter().any(|option| option == controller),
    };
    mounts
        .iter()
        .rev()
        .filter(serves)
        .find_map(|mount| Some(mount.path.join(own.strip_prefix(&mount.root).ok()?)))
}

/// Removes the empty groups of supervisors that were killed. One with our pid is not ours yet.
fn remove_stale(parent: &Path, namespace_prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let owner = name.to_str().and_then(|name| {
            name.strip_prefix(namespace_prefix)?.split('-').next()?.parse::<u32>().ok()
        });
        if owner
            .is_some_and(|pid| pid == process::id() || !Path::new(&format!("/proc/{pid}")).exists())
        {
            _ = fs::remove_dir(entry.path());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mounted(root: &str, path: &str, kind: &str, options: &[&str]) -> MountInfo {
        let options = options.iter().map(|&option| option.to_owned()).collect();
        MountInfo {
            root: root.into(),
            path: path.into(),
            writable: true,
            kind: kind.into(),
            options,
        }
    }

    #[test]
    fn finds_our_group_for_each_controller() {
        let mounts = [
            mounted("/", "/cg/cpu,cpuacct", "cgroup", &["rw", "cpu", "cpuacct"]),
            mounted("/docker/1", "/cg/memory", "cgroup", &["rw", "memory"]),
            mounted("/other", "/cg/pids", "cgroup", &["rw", "pids"]),
            mounted("/", "/cg/unified", "cgroup2", &["rw"]),
        ];
        let memberships = "3:pids:/a\n2:memory:/docker/1/job\n1:cpu,cpuacct:/b:c\n0::/user.slice\n";
        let own = |controller| own_cgroup(&mounts, memberships, controller);
        assert_eq!(own("memory"), Some("/cg/memory/job".into()));
        assert_eq!(own("cpuacct"), Some("/cg/cpu,cpuacct/b:c".into()));
        assert_eq!(own(""), Some("/cg/unified/user.slice".into()));
        assert_eq!(own("pids"), None, "that mount does not hold our group");
    }
}
