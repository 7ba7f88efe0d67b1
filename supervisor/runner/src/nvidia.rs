//! Finds the NVIDIA GPUs that a jail could use, and says what is wrong with the others.

use std::env;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use parlatory_common::{Error, Result};
use rustix::fs::{Access, access};

/// The first of these that is set narrows the choice of devices, and orders it.
const CHOICES: [&str; 2] = ["AGENT_CONTAINER_GPUS", "CUDA_VISIBLE_DEVICES"];

#[derive(Clone)]
pub struct Gpu {
    pub uuid: String,
    /// Its name in `dev`. The driver's library opens it by that name, so a jail keeps it.
    pub node: String,
    /// Why a CUDA program in a jail would fail on it, with the remedy.
    pub problem: Option<String>,
}

/// The devices that the caller's variables choose, or else all. `root` is the policy's `nvidia_root`.
pub fn chosen(root: &Path) -> Result<Vec<Gpu>> {
    let mut found: Vec<_> = installed(root).into_iter().map(Some).collect();
    let choice = CHOICES.iter().find_map(|name| Some((name, env::var(name).ok()?)));
    let Some((variable, choice)) = choice else {
        return Ok(found.into_iter().flatten().collect());
    };
    let ids = choice.trim_matches('"').trim_start_matches("device=");
    let mut take = |id: &str| {
        let is_named = |gpu: &Gpu| gpu.uuid.to_lowercase().starts_with(&id.to_lowercase());
        let by_uuid = || found.iter().position(|gpu| gpu.as_ref().is_some_and(is_named));
        let index = id.parse().ok().or_else(by_uuid);
        index.and_then(|index| found.get_mut(index)?.take()).ok_or_else(|| {
            let cause = "there is no such whole GPU here, or it is named twice";
            Error::host(format_args!("use {id:?} of {variable}"), cause)
        })
    };
    let ids = ids.split(',').map(str::trim).filter(|id| !id.is_empty());
    ids.map(&mut take).collect()
}

/// The driver's devices in bus order, less those that a container or a scheduler keeps from us.
fn installed(root: &Path) -> Vec<Gpu> {
    let (driver, dev) = (root.join("proc/driver/nvidia"), root.join("dev"));
    let mut buses: Vec<_> =
        fs::read_dir(driver.join("gpus")).into_iter().flatten().flatten().collect();
    buses.sort_by_key(fs::DirEntry::file_name);
    let examine = |bus: fs::DirEntry| {
        let information = fs::read_to_string(bus.path().join("information")).ok()?;
        let field =
            |name| Some(information.lines().find_map(|line| line.strip_prefix(name))?.trim());
        let minor = field("Device Minor:")?;
        let (uuid, node) = (field("GPU UUID:").unwrap_or("?"), format!("nvidia{minor}"));
        // A device cgroup refuses with EPERM, and a node's mode with EACCES.
        if File::open(dev.join(&node)).is_err_and(|it| it.raw_os_error() != Some(libc::EACCES)) {
            return None;
        }
        let problem = if uuid.contains('?') {
            Some("the driver has not read its UUID; run `nvidia-smi` once, or turn persistence mode on".into())
        } else if has_instances(&driver.join(format!("capabilities/gpu{minor}/mig"))) {
            Some("it is divided with MIG, and a jail takes only a whole GPU".into())
        } else {
            [&node, "nvidiactl", "nvidia-uvm"]
                .into_iter()
                .find_map(|it| node_problem(&dev.join(it)))
        };
        Some(Gpu {
            problem: problem.map(|problem| format!("{node} cannot be used: {problem}")),
            uuid: uuid.to_owned(),
            node,
        })
    };
    buses.into_iter().filter_map(examine).collect()
}

fn has_instances(mig: &Path) -> bool {
    let mut entries = fs::read_dir(mig).into_iter().flatten().flatten();
    entries.any(|it| it.file_name().as_encoded_bytes().starts_with(b"gi"))
}

fn node_problem(path: &Path) -> Option<String> {
    let mode = match path.metadata() {
        Ok(node) => node.mode() & 0o777,
        // CUDA would make it through a setuid helper, which a jail cannot run.
        Err(error) if error.kind() == ErrorKind::NotFound => {
            return Some(format!("{} is missing; run `nvidia-modprobe -u -c 0`", path.display()));
        }
        Err(error) => return Some(format!("{}: {error}", path.display())),
    };
    // Root's jails have a uid of their own, and no group. Anybody else's have that user's.
    let is_open = if rustix::process::geteuid().is_root() {
        mode & 0o006 == 0o006
    } else {
        access(path, Access::READ_OK | Access::WRITE_OK).is_ok()
    };
    (!is_open).then(|| {
        format!(
            "{} has mode {mode:04o}; run as an ordinary user in its group, or ask for mode 0666",
            path.display()
        )
    })
}
