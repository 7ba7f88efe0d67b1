//! The launcher: the last process that sees the host's files, and the last that may be root.

use std::fs::File;
use std::io::{self, BufReader};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::ExitCode;

use nix::sched::{CloneFlags, unshare};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::SigSet;
use nix::sys::stat::{Mode, umask};
use nix::sys::wait::waitpid;

use super::identity::{self, Identity, OuterIds};
use super::{builder, root};
use crate::JailSpec;
use crate::error::{Error, Layer, Result, Step};
use crate::message::Socket;
use crate::sys::{SingleThreaded, Steps};

/// The launcher's entry point. Its standard input is the control socket.
pub fn launcher_main() -> ExitCode {
    match reset_inherited_state() {
        Ok((process, control)) => {
            launch(process, &control).unwrap_or_else(|error| control.fail(error));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

/// Drops what `exec` passed on from whoever started the supervisor.
fn reset_inherited_state() -> io::Result<(SingleThreaded, Socket)> {
    let process = SingleThreaded::check()?;
    process.close_inherited()?;
    process.reset_signals();
    SigSet::empty().thread_set_mask()?;
    umask(Mode::from_bits_truncate(0o022));
    // There is a descriptor for every tree to mount.
    let (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard, hard)?;
    let control = io::stdin().as_fd().try_clone_to_owned()?;
    nix::unistd::dup2_stdin(File::open("/dev/null")?)?;
    Ok((process, control.into()))
}

fn launch(process: SingleThreaded, control: &Socket) -> Result<()> {
    let (spec, supervisor) = read_spec(control)?;
    let identity = Identity::choose(process, spec.host_id)?;

    // Root opens the trees first, because the jail's uid may be unable to reach them.
    let mut opened = None;
    if identity.host_id.is_some() && identity::has_admin_capability() {
        unshare(CloneFlags::CLONE_NEWNS).step(Layer::Namespaces, "make a mount namespace")?;
        identity::make_mounts_private()?;
        opened = Some(root::open(process, &spec, identity.host_id)?);
        // A container covers parts of /proc, and then no user namespace could mount its own.
        root::mount_proc(Path::new("/proc"))?;
    }
    enter_namespaces(identity)?;
    let opened = opened.map_or_else(|| root::open(process, &spec, None), Ok)?;

    let builder = process.fork(CloneFlags::empty(), |_| {
        builder::main(process, control, &spec, identity, opened, supervisor)
            .unwrap_or_else(|error| control.fail(error));
        0
    });
    waitpid(builder.step(Layer::Process, "start the builder")?, None)
        .step(Layer::Process, "wait for the builder")?;
    Ok(())
}

/// It comes with the supervisor's `stat` file.
fn read_spec(control: &Socket) -> Result<(JailSpec, File)> {
    let step = "read the jail's spec";
    let files = <[_; 2]>::try_from(control.expect::<()>("the supervisor")?.fds);
    let [spec, stat] =
        files.map_err(|_| Error::new(Layer::Process, step, "none was sent"))?.map(File::from);
    let spec = serde_json::from_reader(BufReader::new(spec)).step(Layer::Process, step)?;
    Ok((spec, stat))
}

/// Makes the outer namespaces, which hold the builder and the fork server.
fn enter_namespaces(identity: Identity) -> Result<()> {
    if identity.user_namespaces
        && let Some(id) = identity.host_id
    {
        Steps::become_user(id).run()?;
    }
    let ids = OuterIds::current();
    unshare(identity.namespaces().map(|(_, flag)| flag).collect())
        .step(Layer::Namespaces, "make namespaces")?;
    if identity.user_namespaces {
        ids.map()?;
    }
    identity::make_mounts_private()
}
