//! Finds NVIDIA GPUs, and leases them to a run's roles.
//!
//! A lease is a lock on the device node itself. So it holds between users and stores, needs no
//! directory, and ends with the supervisor.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{env, thread};

use parlatory_jail::{Access, Plan};

use super::Job;
use crate::error::{Error, Result, Step};
use crate::interrupt::Interrupt;
use crate::policy::Policy;
use crate::policy::tables::Base;

/// The nodes that every CUDA program opens beside its devices.
const SHARED_NODES: [&str; 3] = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"];
/// The first of these that is set narrows the choice of devices, and orders it.
const CHOICES: [&str; 2] = ["AGENT_CONTAINER_GPUS", "CUDA_VISIBLE_DEVICES"];
const RETRY: Duration = Duration::from_millis(50);

struct Gpu {
    uuid: String,
    /// Its name in `dev`. The driver's library opens it by that name, so a jail keeps it.
    node: String,
    file: File,
}

/// One role's devices.
#[derive(Default)]
pub struct Gpus {
    dev: PathBuf,
    devices: Vec<Gpu>,
}

#[derive(Default)]
pub struct Lease {
    pub evaluator: Gpus,
    pub candidate: Gpus,
}

impl Lease {
    /// Takes all the devices that the job needs, or none. Waits for them as long as a run may last.
    pub fn take(policy: &Policy, job: &Job<'_>, interrupt: &Interrupt) -> Result<Self> {
        let compute = job.compute;
        let needed = compute
            .evaluator_gpus
            .saturating_add(compute.candidate_gpus);
        if needed == 0 {
            return Ok(Self::default());
        }
        let step = format_args!("lease the {needed} GPU(s) that the contract asks for");
        let patience = Duration::from_secs_f64(job.limits(policy).wall_clock_seconds);
        let began = Instant::now();
        let usable = usable(&policy.nvidia_root)?;
        if (usable.len() as u64) < needed {
            let cause = format!(
                "only {} can be used here; see `parlatory doctor`",
                usable.len()
            );
            return Err(Error::host(step, cause));
        }
        let locked = loop {
            match lock(&usable, needed as usize).step(step)? {
                Some(locked) => break locked,
                None if interrupt.signal().is_some() => return Err(Error::Interrupted),
                None if began.elapsed() < patience => thread::sleep(RETRY),
                None => return Err(Error::host(step, "other runs held them all the while")),
            }
        };
        let leased = usable.into_iter().zip(locked).filter(|(_, locked)| *locked);
        let mut devices: Vec<_> = leased.map(|(gpu, _)| gpu).collect();
        let dev = policy.nvidia_root.join("dev");
        Ok(Self {
            candidate: Gpus {
                dev: dev.clone(),
                devices: devices.split_off(compute.evaluator_gpus as usize),
            },
            evaluator: Gpus { dev, devices },
        })
    }
}

/// Locks the first `needed` free devices, and says which they were.
fn lock(devices: &[Gpu], mut needed: usize) -> std::io::Result<Option<Vec<bool>>> {
    let mut locked = Vec::new();
    for gpu in devices {
        locked.push(match gpu.file.try_lock() {
            Err(TryLockError::WouldBlock) => false,
            result => result.map(|()| true)?,
        });
        needed -= usize::from(locked.ends_with(&[true]));
        if needed == 0 {
            return Ok(Some(locked));
        }
    }
    devices.iter().try_for_each(|gpu| gpu.file.unlock())?;
    Ok(None)
}

impl Gpus {
    pub fn uuids(&self) -> Vec<String> {
        self.devices.iter().map(|gpu| gpu.uuid.clone()).collect()
    }

    pub fn add_to(&self, plan: &mut Plan, base: &Base) {
        if self.devices.is_empty() {
            return;
        }
        let own = self.devices.iter().map(|gpu| gpu.node.as_str());
        for node in own.chain(SHARED_NODES) {
            if let Ok(source) = self.dev.join(node).canonicalize() {
                (plan.tree).bind(source, Path::new("/dev").join(node), Access::Device);
            }
        }
        for path in &base.gpu_paths {
            _ = plan.tree.expose(path, Access::Public);
        }
        // CUDA names its threads through /proc, and gives up if it may not.
        plan.writable_proc = true;
        (plan.environment).insert("CUDA_VISIBLE_DEVICES".into(), self.uuids().join(","));
    }
}

/// The UUIDs of the GPUs that runs may use.
pub fn available(policy: &Policy) -> Result<Vec<String>> {
    let usable = usable(&policy.nvidia_root)?;
    Ok(usable.into_iter().map(|gpu| gpu.uuid).collect())
}

fn usable(root: &Path) -> Result<Vec<Gpu>> {
    let mut found: Vec<_> = installed(root).into_iter().map(Some).collect();
    let choice = (CHOICES.iter()).find_map(|name| Some((name, env::var(name).ok()?)));
    let Some((variable, choice)) = choice else {
        return Ok(found.into_iter().flatten().collect());
    };
    let ids = choice.trim_matches('"').trim_start_matches("device=");
    let mut take = |id: &str| {
        let is_named = |gpu: &Gpu| gpu.uuid.to_lowercase().starts_with(&id.to_lowercase());
        let by_uuid = || (found.iter()).position(|gpu| gpu.as_ref().is_some_and(is_named));
        let index = id.parse().ok().or_else(by_uuid);
        index
            .and_then(|index| found.get_mut(index)?.take())
            .ok_or_else(|| {
                let cause = "there is no such whole GPU here, or it is named twice";
                Error::host(format_args!("use {id:?} of {variable}"), cause)
            })
    };
    let ids = ids.split(',').map(str::trim).filter(|id| !id.is_empty());
    ids.map(&mut take).collect()
}

/// The driver's devices in bus order, less those that a container or a scheduler keeps from us.
fn installed(root: &Path) -> Vec<Gpu> {
    let listed = fs::read_dir(root.join("proc/driver/nvidia/gpus"));
    let mut buses: Vec<_> = listed.into_iter().flatten().flatten().collect();
    buses.sort_by_key(fs::DirEntry::file_name);
    let open = |bus: fs::DirEntry| {
        let information = fs::read_to_string(bus.path().join("information")).ok()?;
        let field = |name| information.lines().find_map(|line| line.strip_prefix(name));
        let node = format!("nvidia{}", field("Device Minor:")?.trim());
        Some(Gpu {
            uuid: field("GPU UUID:")?.trim().to_owned(),
            file: File::open(root.join("dev").join(&node)).ok()?,
            node,
        })
    };
    buses.into_iter().filter_map(open).collect()
}
