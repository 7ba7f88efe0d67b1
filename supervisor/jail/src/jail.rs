//! The supervisor's handle on one jail.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, fs};

use nix::sys::signal::Signal;
use rustix::process::pidfd_send_signal;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Layer, Result, Step};
use crate::limits::{Cgroup, Estimate, Meter, Watcher, cores};
use crate::message::{Confined, Ended, Socket, Started};
use crate::procfs::Proc;
use crate::{Enforced, JailSpec};

/// How a jail's worker ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Status(i32),
    Signal(i32),
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Status(status) => write!(f, "exited with status {status}"),
            Self::Signal(number) => match Signal::try_from(number) {
                Ok(name) => write!(f, "was killed by {name}"),
                Err(_) => write!(f, "was killed by signal {number}"),
            },
        }
    }
}

/// What is known of a jail once all its processes are gone.
#[derive(Clone, Copy, Debug)]
pub struct Ending {
    pub exit: Exit,
    pub out_of_memory: bool,
    /// Whether it was refused a process or a thread, if a cgroup counts them.
    pub out_of_processes: Option<bool>,
    pub cpu_time: Duration,
    pub peak_memory_bytes: u64,
}

/// One jail. It ends when its worker does, when it passes its memory limit, or when dropped.
///
/// Its descriptor becomes readable once it has ended.
pub struct Jail {
    life: Life,
    gate: Socket,
    executes: bool,
    /// Unmounting is slow. With this it happens when the jail is dropped, and not as it ends.
    _mounts: OwnedFd,
    enforced: Enforced,
    scratch: Vec<(PathBuf, Arc<OwnedFd>)>,
    meter: Arc<Meter>,
    watcher: Watcher,
}

/// The jail's processes. They must be gone before its cgroup can be removed.
struct Life {
    status: Arc<Socket>,
    worker: Option<OwnedFd>,
    cgroup: Option<Arc<Cgroup>>,
    ended: Option<Result<Ended>>,
}

impl Life {
    fn end(&mut self) -> &Result<Ended> {
        self.ended.get_or_insert_with(|| {
            // The builder would kill it too, but may be busy with the next jail.
            if let Some(worker) = &self.worker {
                _ = pidfd_send_signal(worker, rustix::process::Signal::KILL);
            }
            self.status.hang_up();
            self.status.expect("the builder").map(|packet| packet.body)
        })
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.end();
    }
}

impl Jail {
    /// Waits for a requested jail, and checks it from outside before anything runs in it.
    pub(crate) fn adopt(
        plan: &JailSpec,
        status: Socket,
        gate: Socket,
        cgroup: Option<Cgroup>,
    ) -> Result<Self> {
        let mut life = Life {
            worker: None,
            status: Arc::new(status),
            cgroup: cgroup.map(Arc::new),
            ended: None,
        };
        let started = life.status.expect::<Started>("the builder")?;
        let confined = gate.expect::<Confined>("the worker")?;
        let mut fds = started.fds.into_iter();
        life.worker = fds.next();
        let (Some(worker), Some(mounts), Some(proc), Some(segments), Some(diagnostics)) = (
            confined.sender,
            fds.next(),
            fds.next(),
            fds.next(),
            fds.next(),
        ) else {
            return Err(Error::new(
                Layer::Process,
                "find the worker",
                "it did not identify itself",
            ));
        };
        let paths = plan.scratch.iter().map(|scratch| scratch.path.clone());
        let scratch: Vec<_> = paths.zip(fds.map(Arc::new)).collect();

        if let Some(cgroup) = &life.cgroup {
            cgroup.admit(worker)?;
        }
        // If the host itself runs short of memory, a jail should be what it gives up.
        fs::write(format!("/proc/{worker}/oom_score_adj"), "1000")
            .step(Layer::Process, "raise the worker's OOM score")?;
        let enforced = Enforced::read(plan, worker, &started.body, life.cgroup.as_deref())?;

        let cores = enforced
            .cpu_cores
            .map_or(cores(), |quota| quota.min(cores()));
        let proc = Arc::new(Proc(proc));
        let meter = Arc::new(Meter::new(Arc::clone(&proc), worker, cores));
        let status = Arc::clone(&life.status);
        let end = move || status.hang_up();
        let watcher = match &life.cgroup {
            Some(cgroup) => Watcher::of_cgroup(Arc::clone(cgroup), Arc::clone(&meter), end),
            None => {
                let scratch = scratch.iter().map(|(_, fd)| Arc::clone(fd)).collect();
                let estimate = Estimate::new(proc, scratch, segments.into(), diagnostics);
                Watcher::of_estimate(estimate, plan.limits.memory_bytes, Arc::clone(&meter), end)
            }
        }?;
        Ok(Self {
            life,
            gate,
            executes: confined.body.executes,
            _mounts: mounts,
            enforced,
            scratch,
            meter,
            watcher,
        })
    }

    /// What the kernel says is in force.
    pub fn enforced(&self) -> &Enforced {
        &self.enforced
    }

    pub fn meter(&self) -> Arc<Meter> {
        Arc::clone(&self.meter)
    }

    /// Lets the worker run its command.
    pub fn release(&self) -> Result<()> {
        self.meter.start();
        self.gate.send((), &[])?;
        // The worker closes the gate before any jailed code runs, or says why it could not start.
        if self.executes {
            self.gate.receive::<()>("the worker")?;
        }
        Ok(())
    }

    /// Whether the jail has passed its memory limit, even if only a child paid for it.
    pub fn out_of_memory(&self) -> bool {
        self.watcher.tripped()
            || self
                .life
                .cgroup
                .as_deref()
                .is_some_and(Cgroup::out_of_memory)
    }

    /// Kills whatever still runs in the jail, and waits until it is gone.
    pub fn end(&mut self) -> Result<Ending> {
        let Ended {
            exit,
            cpu_time,
            largest_process_bytes,
        } = *self.life.end().as_ref().map_err(Error::clone)?;
        let cgroup = self.life.cgroup.as_deref();
        let counted = cgroup.and_then(Cgroup::cpu_time);
        let measured = self.meter.stop(counted.unwrap_or(cpu_time));
        let sampled = self.watcher.peak_bytes().max(largest_process_bytes);
        Ok(Ending {
            exit,
            out_of_memory: self.out_of_memory(),
            out_of_processes: (cgroup.filter(|cgroup| cgroup.counts_processes()))
                .map(Cgroup::out_of_processes),
            cpu_time: counted.unwrap_or(measured),
            peak_memory_bytes: cgroup.and_then(Cgroup::peak_bytes).unwrap_or(sampled),
        })
    }

    /// One of the plan's scratch directories. It stays readable after the jail has ended.
    pub fn scratch(&self, path: &Path) -> Option<BorrowedFd<'_>> {
        self.scratch
            .iter()
            .find(|(at, _)| at == path)
            .map(|(_, fd)| fd.as_fd())
    }
}

impl AsFd for Jail {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.life.status.as_fd()
    }
}
