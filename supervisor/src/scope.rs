//! Gets a cgroup from systemd, which delegates one only to a unit that asks.

use std::env;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

/// Set in the scope, so that one which has not helped is not asked for again.
const MARK: &str = "PARLATORY_IN_SCOPE";

/// Runs this command again, with the same pid, in a scope of its own. Returns if there is none.
pub fn enter() {
    // Without controllers on cgroup v2 a scope gives nothing. Leaving a job's cgroup, or a
    // service's, would leave its limits behind, and its manager could no longer stop us.
    let unified = Path::new("/sys/fs/cgroup/cgroup.controllers").exists();
    let managed = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", MARK];
    let managed = managed.iter().any(|name| env::var_os(name).is_some());
    if !unified || managed || !in_login_session() {
        return;
    }
    let Ok(binary) = env::current_exe() else {
        return;
    };
    // Newer versions would expand a `$` in our arguments. Older ones refuse the flag against it.
    for flags in [&["--expand-environment=no"][..], &[]] {
        let mut trial = systemd_run(flags);
        trial.arg("true").stdin(Stdio::null());
        if trial.output().is_ok_and(|output| output.status.success()) {
            let mut command = systemd_run(flags);
            _ = command
                .arg(binary)
                .args(env::args_os().skip(1))
                .env(MARK, "1")
                .exec();
            return;
        }
    }
}

/// Whether our cgroup is that of a login or a terminal, under `user.slice`.
fn in_login_session() -> bool {
    let memberships = std::fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = memberships
        .lines()
        .find_map(|line| line.strip_prefix("0::"));
    own.is_some_and(|own| own.starts_with("/user.slice/") && own.ends_with(".scope"))
}

fn systemd_run(flags: &[&str]) -> Command {
    let mut command = Command::new("systemd-run");
    if !rustix::process::geteuid().is_root() {
        command.arg("--user");
    }
    command.args(["--scope", "--quiet", "--collect", "--no-ask-password"]);
    command
        .args(["--property", "Delegate=yes"])
        .args(flags)
        .arg("--");
    command
}
