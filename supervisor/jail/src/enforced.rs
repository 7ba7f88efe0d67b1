//! What is in force on a worker, read back from the kernel while it waits at the barrier.

use std::fmt::Display;
use std::fs;
use std::path::PathBuf;
use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Layer, Result, Step};
use crate::inside::NAMESPACES;
use crate::limits::{Cgroup, MemoryBound};
use crate::message::Started;
use crate::{JailSpec, Need, procfs};

/// A place where a jail can store files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Writable {
    pub path: PathBuf,
    pub bytes: u64,
    pub inodes: u64,
}

/// The layers and limits in force on one jail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Enforced {
    /// The namespaces that it shares with nobody, by their names in `/proc/PID/ns`.
    pub namespaces: Vec<String>,
    /// Its uid as the host sees it.
    pub host_uid: u32,
    /// Whether all five capability sets are empty.
    pub no_capabilities: bool,
    pub no_new_privileges: bool,
    /// The Landlock ABI whose rules were applied; null if none were.
    pub landlock_abi: Option<u32>,
    /// Whether it has a seccomp filter beyond any that the supervisor inherited.
    pub seccomp: bool,
    /// Whether it has a loopback interface, which is its own.
    #[serde(default)]
    pub loopback: bool,
    pub writable: Vec<Writable>,
    pub memory_bytes: u64,
    pub memory_bound: MemoryBound,
    /// Whether swap is kept from stretching the memory limit.
    pub no_swap: bool,
    /// The CPU quota in cores; null if there is none.
    pub cpu_cores: Option<f64>,
    /// How many processes and threads it may have together.
    pub processes: u64,
    /// How many descriptors each process may have.
    pub open_files: u64,
}

impl Enforced {
    /// Reads what is in force on `worker`, and refuses it if a required layer is missing.
    pub(crate) fn read(
        spec: &JailSpec,
        worker: u32,
        started: &Started,
        cgroup: Option<&Cgroup>,
    ) -> Result<Self> {
        let status = ProcTable::read(&format!("/proc/{worker}/status"))?;
        // Capabilities, Landlock and the filter are each thread's own, and only the first is read.
        if status.number("Threads:") != Some(1) {
            let cause = "its worker has a second thread, which may be unconfined";
            return Err(Error::new(Layer::Privileges, "verify the new jail", cause));
        }
        let limits = ProcTable::read(&format!("/proc/{worker}/limits"))?;
        let ours = Inherited::get()?;
        let pairs = NAMESPACES.iter().zip(namespaces(worker)?).zip(&ours.namespaces);
        let own = pairs.filter(|((_, its), ours)| its != *ours);
        let namespaces = own.map(|(((name, _), _), _)| (*name).to_owned()).collect();
        let bounds = cgroup.map(|cgroup| cgroup.bounds(worker)).transpose()?;
        let capabilities = ["CapInh:", "CapPrm:", "CapEff:", "CapBnd:", "CapAmb:"];
        // The rlimit counts init too.
        let process_rlimit = limits.number("Max processes").map(|limit| limit.saturating_sub(1));
        let enforced = Self {
            namespaces,
            host_uid: status.number("Uid:").and_then(|uid| uid.try_into().ok()).unwrap_or(0),
            no_capabilities: capabilities.iter().all(|set| status.number(set) == Some(0)),
            no_new_privileges: status.number("NoNewPrivs:") == Some(1),
            landlock_abi: started.landlock_abi,
            seccomp: status.number("Seccomp_filters:") > ours.seccomp_filters,
            loopback: started.loopback,
            writable: writable(worker)?,
            memory_bytes: bounds.map_or(spec.limits.memory_bytes, |bounds| bounds.memory_bytes),
            memory_bound: bounds.map_or(MemoryBound::BestEffort, |bounds| bounds.kind),
            no_swap: bounds.is_some_and(|bounds| bounds.no_swap),
            cpu_cores: bounds.and_then(|bounds| bounds.cpu_cores),
            processes: bounds
                .and_then(|bounds| bounds.processes)
                .or(process_rlimit)
                .unwrap_or(u64::MAX),
            open_files: limits.number("Max open files").unwrap_or(u64::MAX),
        };
        enforced.check(spec)?;
        Ok(enforced)
    }

    fn check(&self, spec: &JailSpec) -> Result<()> {
        let refuse = |layer, cause: &str| Err(Error::new(layer, "verify the new jail", cause));
        let shared = |name: &str| !self.namespaces.iter().any(|own| own == name);
        // Root can do without a user namespace, since it gives each role a uid of its own.
        let own_uid = self.host_uid != rustix::process::geteuid().as_raw();
        if let Some((name, _)) =
            NAMESPACES.iter().find(|(name, _)| shared(name) && !(*name == "user" && own_uid))
        {
            return refuse(Layer::Namespaces, &format!("it shares our {name} namespace"));
        }
        if !self.no_capabilities || !self.no_new_privileges {
            return refuse(Layer::Privileges, "it has privileges or could gain them");
        }
        if spec.seccomp == Need::Required && !self.seccomp {
            return refuse(Layer::Seccomp, "it has no seccomp filter");
        }
        let is_scratch =
            |place: &&Writable| spec.scratch.iter().any(|scratch| scratch.path == place.path);
        match self.writable.iter().find(|place| !is_scratch(place)) {
            Some(place) => refuse(Layer::Mounts, &format!("{} is writable", place.path.display())),
            None => Ok(()),
        }
    }
}

/// A `/proc` file whose lines are a name and then numbers.
struct ProcTable(String);

impl ProcTable {
    fn read(path: &str) -> Result<Self> {
        procfs::read(path).map(Self).step(Layer::Process, format_args!("read {path}"))
    }

    fn number(&self, name: &str) -> Option<u64> {
        procfs::field(&self.0, name)
    }
}

/// What a worker would have inherited. The supervisor never changes either.
struct Inherited {
    namespaces: Vec<PathBuf>,
    seccomp_filters: Option<u64>,
}

impl Inherited {
    fn get() -> Result<&'static Self> {
        static OURS: OnceLock<Inherited> = OnceLock::new();
        if let Some(ours) = OURS.get() {
            return Ok(ours);
        }
        let seccomp_filters = ProcTable::read("/proc/self/status")?.number("Seccomp_filters:");
        let namespaces = namespaces("self")?;
        Ok(OURS.get_or_init(|| Self { namespaces, seccomp_filters }))
    }
}

/// The identity of each of [`NAMESPACES`].
fn namespaces(process: impl Display) -> Result<Vec<PathBuf>> {
    let identity = |(name, _): &(&str, _)| {
        let path = format!("/proc/{process}/ns/{name}");
        fs::read_link(&path).step(Layer::Privileges, format_args!("read {path}"))
    };
    NAMESPACES.iter().map(identity).collect()
}

fn writable(worker: u32) -> Result<Vec<Writable>> {
    let mounts = procfs::mounts(&format!("/proc/{worker}/mountinfo"))
        .step(Layer::Mounts, "list the jail's mounts")?;
    let stores_files = |kind: &str| !["proc", "devpts"].contains(&kind);
    let mut places = Vec::new();
    for mount in mounts.into_iter().filter(|mount| mount.writable && stores_files(&mount.kind)) {
        let path = format!("/proc/{worker}/root{}", mount.path.display());
        let size =
            rustix::fs::statvfs(&path).step(Layer::Mounts, format_args!("measure {path}"))?;
        places.push(Writable {
            path: mount.path,
            bytes: size.f_blocks * size.f_frsize,
            inodes: size.f_files,
        });
    }
    Ok(places)
}
