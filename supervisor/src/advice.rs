//! What to do, or ask an administrator for, when the host cannot give a layer.

use std::{env, fs};

use parlatory_jail::{Error, Layer};
use rustix::io::Errno;

const LIMITS: [&str; 7] = ["user", "mnt", "pid", "net", "ipc", "uts", "cgroup"];

const DOCKER: &str = "\
In a container, the runtime's own defaults refuse this. For Docker or Podman, start it with
    --security-opt seccomp=unconfined --security-opt apparmor=unconfined \\
    --security-opt systempaths=unconfined
The jails inside have filters of their own.";

const NVIDIA: &str = "\
`docker run --gpus` covers /proc/driver/nvidia, whatever the security options say. Start the container
with --cap-add SYS_ADMIN as well, and run parlatory as root in it, which then mounts a /proc of its own.";

const NO_LANDLOCK: &str = "\
This kernel was built without Landlock, or a container's filter hides it, and no boot parameter helps.
It needs Linux 5.13 or later with CONFIG_SECURITY_LANDLOCK. RHEL has it from 9.6. RHEL 8 and gVisor do not.";

pub const DELEGATION: &str = "\
parlatory needs a cgroup that it may write to and that holds no other process. With systemd:
    systemd-run --user --scope -p Delegate=yes parlatory ...
If that lacks a controller, ask the administrator for /etc/systemd/system/user@.service.d/delegate.conf:
    [Service]
    Delegate=cpu memory pids
On cgroup v1 only root can make one. To go without and hear no warning, give --policy a file with
    [layers]
    cgroup = \"off\"";

/// The remedy for a jail that could not be built.
pub fn after(error: &Error) -> String {
    let errno = error.errno.map(Errno::from_raw_os_error);
    let denied = [Errno::PERM, Errno::ACCESS, Errno::NOSYS].map(Some).contains(&errno);
    match error.layer {
        Layer::Namespaces if errno == Some(Errno::NOSPC) => limits(),
        Layer::Proc if denied && !apparmor_restricts() => {
            let remedy = if covers_nvidia() { NVIDIA } else { DOCKER };
            format!(
                "The kernel gives a new /proc only if no part of the host's is covered.\n{remedy}"
            )
        }
        Layer::Mounts if errno == Some(Errno::ACCESS) && !apparmor_restricts() => {
            "The jail's uid must be able to read it. Check its mode, and its directories'.".into()
        }
        Layer::Namespaces | Layer::Mounts | Layer::Proc | Layer::Privileges if denied => refused(),
        Layer::Landlock if errno == Some(Errno::OPNOTSUPP) => waiver(
            "This kernel has Landlock, but it is switched off. Ask the administrator to add \
             `landlock` to the `lsm=` boot parameter.",
            "landlock",
        ),
        Layer::Landlock => waiver(NO_LANDLOCK, "landlock"),
        Layer::Seccomp => waiver("The kernel needs CONFIG_SECCOMP_FILTER.", "seccomp"),
        Layer::Cgroup => DELEGATION.into(),
        _ => "`parlatory doctor` shows what this host can enforce.".into(),
    }
}

fn setting(name: &str) -> Option<u64> {
    let path = format!("/proc/sys/{}", name.replace('.', "/"));
    fs::read_to_string(path).ok()?.trim().parse().ok()
}

fn covers_nvidia() -> bool {
    fs::read_to_string("/proc/self/mountinfo").is_ok_and(|it| it.contains(" /proc/driver/nvidia"))
}

fn apparmor_restricts() -> bool {
    setting("kernel.apparmor_restrict_unprivileged_userns") == Some(1)
}

fn limits() -> String {
    let names = LIMITS.map(|kind| format!("user.max_{kind}_namespaces"));
    let zero = names.iter().filter(|name| setting(name) == Some(0));
    let commands: String = zero.map(|name| format!("\n    sysctl {name}=15000")).collect();
    match commands.as_str() {
        "" => "The host has used up its namespaces. Ask the administrator to raise the limits \
               that `sysctl user` lists."
            .into(),
        _ => format!(
            "The host allows no namespaces of this kind. Ask the administrator for{commands}\n\
             Root can build jails without user namespaces."
        ),
    }
}

/// Names the cause where the host shows it, and otherwise the usual two.
fn refused() -> String {
    if apparmor_restricts() {
        apparmor()
    } else if setting("kernel.unprivileged_userns_clone") == Some(0) {
        "User namespaces are switched off. Run as root, or ask the administrator for\n    \
         sysctl kernel.unprivileged_userns_clone=1"
            .into()
    } else {
        format!("{DOCKER}\n{}", apparmor())
    }
}

fn apparmor() -> String {
    let binary = env::current_exe().unwrap_or_else(|_| "/usr/local/bin/parlatory".into());
    format!(
        "On Ubuntu 23.10 and later, AppArmor gives a user namespace no rights. Ask the \
         administrator to\nsave this as /etc/apparmor.d/parlatory, and run `apparmor_parser -r` on it:
    abi <abi/4.0>,
    include <tunables/global>
    profile parlatory {binary:?} flags=(unconfined) {{
      userns,
    }}"
    )
}

fn waiver(requirement: &str, layer: &str) -> String {
    format!(
        "{requirement}\nTo run without it, with the other layers still on, give --policy a file with
    [layers]
    {layer} = \"optional\""
    )
}
