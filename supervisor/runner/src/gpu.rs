//! Leases NVIDIA GPUs to a run's roles.
//!
//! A lease is two locks, which end with the supervisor. That on the device node holds between users
//! and stores. Each container has nodes of its own, so the other is in the store, under the UUID.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{io, thread};

use parlatory_common::files::{private_directory, private_file};
use parlatory_common::{Error, Result, Step};
use parlatory_jail::{Access, JailSpec};
use parlatory_record::Policy;
use parlatory_store::Store;

use crate::base::JailBase;
use crate::nvidia;
use crate::nvidia::Gpu;
use crate::spec::RunSpec;

/// The nodes that every CUDA program opens beside its devices.
const SHARED_NODES: [&str; 3] = ["nvidiactl", "nvidia-uvm", "nvidia-uvm-tools"];
const RETRY: Duration = Duration::from_millis(50);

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
    _locks: Vec<[File; 2]>,
}

impl Lease {
    /// Takes all the devices that the run needs, or none. Waits for them as long as a run may last.
    pub fn take(spec: &RunSpec<'_>, store: &Store) -> Result<Self> {
        let RunSpec { policy, compute, .. } = *spec;
        let needed = compute.evaluator_gpus.saturating_add(compute.candidate_gpus);
        if needed == 0 {
            return Ok(Self::default());
        }
        let step = format_args!("lease the {needed} GPU(s) that the contract asks for");
        let timeout = Duration::from_secs_f64(spec.limits().wall_clock_seconds);
        let began = Instant::now();
        let (usable, problems) = usable(policy)?;
        if (usable.len() as u64) < needed {
            let why = problems.first().map_or("see `parlatory doctor`", String::as_str);
            return Err(Error::host(
                step,
                format!("only {} can be used here; {why}", usable.len()),
            ));
        }
        let (dev, locks) = (policy.nvidia_root.join("dev"), store.dir().join("gpus"));
        private_directory(&locks).step(step)?;
        let (mut devices, locks): (Vec<_>, Vec<_>) = loop {
            let free = usable.iter().filter_map(|gpu| {
                lock(gpu, &dev, &locks).map(|it| Some((gpu.clone(), it?))).transpose()
            });
            let taken: io::Result<Vec<_>> = free.take(needed as usize).collect();
            match Some(taken.step(step)?).filter(|it| it.len() as u64 == needed) {
                Some(taken) => break taken.into_iter().unzip(),
                None if spec.options.cancel.is_cancelled() => return Err(Error::Interrupted),
                None if began.elapsed() < timeout => thread::sleep(RETRY),
                None => return Err(Error::host(step, "other runs held them all the while")),
            }
        };
        Ok(Self {
            candidate: Gpus {
                dev: dev.clone(),
                devices: devices.split_off(compute.evaluator_gpus as usize),
            },
            evaluator: Gpus { dev, devices },
            _locks: locks,
        })
    }
}

/// Both locks of a device, unless another run has either.
fn lock(gpu: &Gpu, dev: &Path, locks: &Path) -> io::Result<Option<[File; 2]>> {
    let files = [File::open(dev.join(&gpu.node))?, private_file(&locks.join(&gpu.uuid))?];
    match files.iter().try_for_each(File::try_lock) {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(locked.map(|()| Some(files))?),
    }
}

impl Gpus {
    pub fn uuids(&self) -> Vec<String> {
        self.devices.iter().map(|gpu| gpu.uuid.clone()).collect()
    }

    pub fn add_to(&self, jail: &mut JailSpec, base: &JailBase) {
        if self.devices.is_empty() {
            return;
        }
        let own = self.devices.iter().map(|gpu| gpu.node.as_str());
        for node in own.chain(SHARED_NODES) {
            if let Ok(source) = self.dev.join(node).canonicalize() {
                jail.tree.bind(source, Path::new("/dev").join(node), Access::Device);
            }
        }
        for path in &base.gpu_paths {
            _ = jail.tree.expose(path, Access::Public);
        }
        // CUDA names its threads through /proc, and gives up if it may not.
        jail.writable_proc = true;
        jail.environment.insert("CUDA_VISIBLE_DEVICES".into(), self.uuids().join(","));
    }
}

/// The UUIDs of the GPUs that runs may use, and what is wrong with each of the others.
pub fn available(policy: &Policy) -> Result<(Vec<String>, Vec<String>)> {
    let (usable, problems) = usable(policy)?;
    Ok((usable.into_iter().map(|gpu| gpu.uuid).collect(), problems))
}

fn usable(policy: &Policy) -> Result<(Vec<Gpu>, Vec<String>)> {
    let mut gpus = nvidia::chosen(&policy.nvidia_root)?;
    let problems = gpus.iter().filter_map(|gpu| gpu.problem.clone()).collect();
    gpus.retain(|gpu| gpu.problem.is_none());
    Ok((gpus, problems))
}
