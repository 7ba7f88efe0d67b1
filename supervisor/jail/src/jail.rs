//! The supervisor's handle on one jail.

use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Signal, pidfd_send_signal};

use crate::error::{Error, Layer, Result, Step};
use crate::limits::{Cgroup, MemoryEstimator, MemoryWatcher, Meter, cores};
use crate::message::{Confined, Ended, Release, Socket, Started};
use crate::procfs::Proc;
use crate::{Enforced, Exit, JailSpec};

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
    processes: Processes,
    barrier: Socket,
    executes: bool,
    has_started: bool,
    /// Unmounting is slow. With this it happens when the jail is dropped, and not as it ends.
    _mounts: OwnedFd,
    enforced: Enforced,
    scratch: Vec<(PathBuf, Arc<OwnedFd>)>,
    listener: Option<UnixListener>,
    meter: Arc<Meter>,
    watcher: MemoryWatcher,
}

/// The jail's processes. They must be gone before its cgroup can be removed.
struct Processes {
    status: Arc<Socket>,
    worker: Option<OwnedFd>,
    cgroup: Option<Arc<Cgroup>>,
    ended: Option<Result<Ended>>,
}

impl Processes {
    fn end(&mut self) -> &Result<Ended> {
        self.ended.get_or_insert_with(|| {
            // The builder would kill it too, but may be busy with the next jail.
            if let Some(worker) = &self.worker {
                _ = pidfd_send_signal(worker, Signal::KILL);
            }
            self.status.hang_up();
            self.status.expect("the builder").map(|packet| packet.body)
        })
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        self.end();
    }
}

impl Jail {
    /// Waits for a requested jail, and checks it from outside before anything runs in it.
    pub(crate) fn adopt(
        spec: &JailSpec,
        status: Socket,
        barrier: Socket,
        cgroup: Option<Cgroup>,
    ) -> Result<Self> {
        let mut processes = Processes {
            worker: None,
            status: Arc::new(status),
            cgroup: cgroup.map(Arc::new),
            ended: None,
        };
        let started = processes.status.expect::<Started>("the builder")?;
        let confined = barrier.expect::<Confined>("the worker")?;
        let mut fds = started.fds.into_iter();
        processes.worker = fds.next();
        let (Some(worker), Some(mounts), Some(proc), Some(segments), Some(diagnostics), Some(pids)) =
            (confined.sender, fds.next(), fds.next(), fds.next(), fds.next(), fds.next())
        else {
            return Err(Error::new(
                Layer::Process,
                "find the worker",
                "it did not identify itself",
            ));
        };
        let listener = spec.socket.as_ref().and_then(|_| fds.next_back()).map(Into::into);
        let paths = spec.scratch.iter().map(|scratch| scratch.path.clone());
        let scratch: Vec<_> = paths.zip(fds.map(Arc::new)).collect();

        if let Some(cgroup) = &processes.cgroup {
            cgroup.admit(worker)?;
        }
        // If the host itself runs short of memory, a jail should be killed first.
        fs::write(format!("/proc/{worker}/oom_score_adj"), "1000")
            .step(Layer::Process, "raise the worker's OOM score")?;
        let enforced = Enforced::read(spec, worker, &started.body, processes.cgroup.as_deref())?;

        let cores = enforced.cpu_cores.map_or(cores(), |quota| quota.min(cores()));
        let proc = Arc::new(Proc(proc));
        let cgroup = processes.cgroup.as_ref().map(Arc::downgrade).unwrap_or_default();
        let meter = Arc::new(Meter::new(Arc::clone(&proc), worker, cgroup, pids.into(), cores));
        let status = Arc::clone(&processes.status);
        let end = move || status.hang_up();
        let watcher = match &processes.cgroup {
            Some(cgroup) => MemoryWatcher::of_cgroup(Arc::clone(cgroup), Arc::clone(&meter), end),
            None => {
                let scratch = scratch.iter().map(|(_, fd)| Arc::clone(fd)).collect();
                let estimate = MemoryEstimator::new(proc, scratch, segments.into(), diagnostics);
                MemoryWatcher::of_estimate(
                    estimate,
                    spec.limits.memory_bytes,
                    Arc::clone(&meter),
                    end,
                )
            }
        }?;
        Ok(Self {
            processes,
            barrier,
            executes: confined.body.executes,
            has_started: false,
            _mounts: mounts,
            enforced,
            scratch,
            listener,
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

    /// The spec's socket, the first time that it is asked for.
    pub fn take_listener(&mut self) -> Option<UnixListener> {
        self.listener.take()
    }

    /// Has a fork server's worker rehearse a reset while it waits. That shortens the reset, but
    /// takes more CPU time in all.
    pub fn warm_up(&self) {
        if !self.executes {
            // If the worker has died, its release will say so.
            _ = self.barrier.send((), &[]);
        }
    }

    /// Starts a trusted command, which must wait by itself. Nothing measures it until its release.
    pub fn start_early(&mut self, arguments: &[String]) -> Result<()> {
        self.start(arguments, &[])
    }

    /// Lets the worker run the spec's command, followed by `arguments`. It gets each of the
    /// `descriptors` under the number beside it, which must be below 10.
    pub fn release(
        &mut self,
        arguments: &[String],
        descriptors: &[(RawFd, BorrowedFd<'_>)],
    ) -> Result<()> {
        self.meter.start();
        self.watcher.begin();
        if self.has_started { Ok(()) } else { self.start(arguments, descriptors) }
    }

    fn start(
        &mut self,
        arguments: &[String],
        descriptors: &[(RawFd, BorrowedFd<'_>)],
    ) -> Result<()> {
        self.has_started = true;
        let (numbers, fds): (_, Vec<_>) = descriptors.iter().copied().unzip();
        self.barrier.send(Release { arguments: arguments.to_vec(), numbers }, &fds)?;
        // The worker closes the barrier before any jailed code runs, or says why it could not start.
        if self.executes {
            self.barrier.receive::<()>("the worker")?;
        }
        Ok(())
    }

    /// It becomes readable when the worker exits, which is a little before the jail has ended.
    pub fn worker(&self) -> BorrowedFd<'_> {
        self.processes.worker.as_ref().expect("a jail is adopted with its worker").as_fd()
    }

    /// Whether the jail has passed its memory limit, even if only a child paid for it.
    pub fn out_of_memory(&self) -> bool {
        self.watcher.tripped()
            || self.processes.cgroup.as_deref().is_some_and(Cgroup::out_of_memory)
    }

    /// Kills whatever still runs in the jail, and waits until it is gone.
    pub fn end(&mut self) -> Result<Ending> {
        let Ended { exit, cpu_time, largest_process_bytes } =
            *self.processes.end().as_ref().map_err(Error::clone)?;
        let cgroup = self.processes.cgroup.as_deref();
        let counted = cgroup.and_then(Cgroup::cpu_time);
        let measured = self.meter.stop(counted, cpu_time);
        let sampled = self.watcher.peak_bytes().max(largest_process_bytes);
        Ok(Ending {
            exit,
            out_of_memory: self.out_of_memory(),
            out_of_processes: cgroup
                .filter(|cgroup| cgroup.counts_processes())
                .map(Cgroup::out_of_processes),
            cpu_time: counted.unwrap_or(measured),
            peak_memory_bytes: cgroup.and_then(Cgroup::peak_bytes).unwrap_or(sampled),
        })
    }

    /// One of the spec's scratch directories. It stays readable after the jail has ended.
    pub fn scratch(&self, path: &Path) -> Option<BorrowedFd<'_>> {
        self.scratch.iter().find(|(at, _)| at == path).map(|(_, fd)| fd.as_fd())
    }
}

impl AsFd for Jail {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.processes.status.as_fd()
    }
}
