//! The supervisor's handle on one role's builder.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::fs::{MemfdFlags, Mode};

use crate::error::{Error, Layer, Result, Step};
use crate::limits::Cgroup;
use crate::message::{JailRequest, Socket};
use crate::{Cgroups, Jail, JailSpec, LAUNCHER_ARGUMENT};

/// Makes jails from one spec, for any number of threads. Dropping it ends them all, and waits
/// until they are gone.
pub struct Builder {
    spec: JailSpec,
    launcher: Child,
    control: Socket,
    /// What the builder and the fork server print, which explains a failure to start.
    diagnostics: File,
}

/// It must be adopted, since only a [`Jail`] waits for its processes before it removes their cgroup.
#[must_use]
pub struct RequestedJail {
    status: Socket,
    barrier: Socket,
    cgroup: Option<Cgroup>,
}

impl Builder {
    /// Starts a builder. It sets itself up in the background until [`Self::ready`].
    pub fn spawn(spec: JailSpec) -> Result<Self> {
        let (control, far) = Socket::supervised_pair()?;
        let diagnostics = memory_file().step(Layer::Process, "make a file in memory")?;
        let spec_file = write_spec(&spec).step(Layer::Process, "write a jail's spec")?;
        let state = File::open("/proc/self/stat").step(Layer::Proc, "open /proc/self/stat")?;
        control.send((), &[spec_file.as_fd(), state.as_fd()])?;
        let launcher = launch(far, &diagnostics).step(Layer::Process, "start a jail's launcher")?;
        Ok(Self { spec, launcher, control, diagnostics })
    }

    /// Waits until jails can be made. Gives a socket to the fork server, if there is one, which
    /// forks no worker until that is closed.
    pub fn ready(&self) -> Result<Option<UnixStream>> {
        let mut ready =
            self.control.expect::<()>("the builder").map_err(|e| self.with_diagnostics(e))?;
        Ok(ready.fds.pop().map(Into::into))
    }

    /// Asks for a jail, which is made in the background until [`Self::adopt`].
    ///
    /// `program` names its entry in the spec's `programs_dir`. Both its output streams go to
    /// `output`, which should be a pipe of its own.
    pub fn request(
        &self,
        program: Option<&Path>,
        output: BorrowedFd<'_>,
        cgroups: Option<&Cgroups>,
    ) -> Result<RequestedJail> {
        // Opening /dev/stdout checks the pipe's mode, and the jail's uid may not be ours.
        rustix::fs::fchmod(output, Mode::from_raw_mode(0o622))
            .step(Layer::Process, "share the output pipe")?;
        let cgroup = cgroups.map(|cgroups| cgroups.create(&self.spec.limits)).transpose()?;
        let task_files = cgroup.as_ref().map(Cgroup::task_files).transpose()?.unwrap_or_default();
        let (status, far_status) = Socket::supervised_pair()?;
        let (barrier, far_barrier) = Socket::supervised_pair()?;

        let mut fds = vec![far_status.as_fd(), far_barrier.as_fd(), output];
        fds.extend(task_files.iter().map(File::as_fd));
        let processes_counted = cgroup.as_ref().is_some_and(Cgroup::counts_processes);
        let program = program.map(Into::into);
        self.control.send(JailRequest { processes_counted, program }, &fds)?;
        Ok(RequestedJail { status, barrier, cgroup })
    }

    /// Gives the jail once its worker is confined, checked and waiting for [`Jail::release`].
    pub fn adopt(&self, requested: RequestedJail) -> Result<Jail> {
        let RequestedJail { status, barrier, cgroup } = requested;
        Jail::adopt(&self.spec, status, barrier, cgroup)
            .map_err(|error| self.with_diagnostics(error))
    }

    /// Begins to end it, so that several builders can end at once.
    pub fn hang_up(&self) {
        self.control.hang_up();
    }

    fn with_diagnostics(&self, mut error: Error) -> Error {
        let mut printed = [0; 2048];
        if let Ok(length @ 1..) = self.diagnostics.read_at(&mut printed, 0) {
            let printed = String::from_utf8_lossy(&printed[..length]);
            error.cause = format!("{}, after printing: {}", error.cause, printed.trim_end());
        }
        error
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        self.hang_up();
        // The launcher holds the other end until the builder, and so every jail, is gone.
        if self.control.receive::<()>("the builder").is_err() {
            _ = self.launcher.kill();
        }
        _ = self.launcher.wait();
    }
}

pub(crate) fn memory_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create("parlatory", MemfdFlags::CLOEXEC)?.into())
}

/// A spec can be larger than a packet, so it travels as a file.
fn write_spec(spec: &JailSpec) -> io::Result<File> {
    let mut file = memory_file()?;
    file.write_all(&serde_json::to_vec(spec)?)?;
    file.rewind()?;
    Ok(file)
}

fn launch(control: Socket, diagnostics: &File) -> io::Result<Child> {
    Command::new("/proc/self/exe")
        .arg0("parlatory")
        .arg(LAUNCHER_ARGUMENT)
        .env_clear()
        .current_dir("/")
        // A terminal's Ctrl-C must reach the supervisor alone, or it would look like a crash.
        .process_group(0)
        .stdin(Stdio::from(OwnedFd::from(control)))
        .stdout(diagnostics.try_clone()?)
        .stderr(diagnostics.try_clone()?)
        .spawn()
}
