//! Gets a cgroup from systemd, which delegates one only to a unit that asks.

use std::io::{self, PipeWriter};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use rustix::io::{FdFlags, fcntl_setfd};

/// Set in the scope, so that it is not asked for again.
const MARK: &str = "PARLATORY_IN_SCOPE";
const HIERARCHY: &str = "/sys/fs/cgroup";

/// Runs this command again, with the same pid, in a scope of its own. Returns if there is none.
///
/// It does so even where our present scope is writable: systemd takes the controllers back from
/// one that it has not delegated, whenever it reloads.
pub fn enter() {
    // Leaving a job's cgroup, or a service's, would leave its limits behind, and its manager could
    // no longer stop us.
    let managed = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", MARK];
    if managed.iter().any(|name| env::var_os(name).is_some())
        || login_scope().is_none_or(|scope| has_limits(&scope))
    {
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
            let _login = keep_login_open();
            _ = systemd_run(flags).arg(binary).args(env::args_os().skip(1)).env(MARK, "1").exec();
            return;
        }
    }
}

/// Our cgroup, if it is that of a login or a terminal, and cgroup v2 has the memory controller.
fn login_scope() -> Option<PathBuf> {
    let controllers = fs::read_to_string(Path::new(HIERARCHY).join("cgroup.controllers")).ok()?;
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
    (controllers.contains("memory") && own.starts_with("user.slice/") && own.ends_with(".scope"))
        .then(|| Path::new(HIERARCHY).join(own))
}

/// Whether somebody has bounded this scope itself. `pids.max` says nothing: systemd sets it on all.
fn has_limits(scope: &Path) -> bool {
    let files = ["memory.max", "memory.high", "cpu.max", "cpuset.cpus"];
    files
        .iter()
        .filter_map(|file| fs::read_to_string(scope.join(file)).ok())
        .any(|limit| limit.starts_with(|first: char| first.is_ascii_digit()))
}

/// Leaves a process in our present scope, for as long as the returned pipe is open.
///
/// Once a user's last session is empty, systemd stops all their scopes. A run left with `nohup`
/// would end at the logout.
fn keep_login_open() -> io::Result<PipeWriter> {
    let (input, lifeline) = io::pipe()?;
    Command::new("cat")
        .env_clear()
        .envs(env::var_os("PATH").map(|path| ("PATH", path)))
        .stdin(input)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Out of reach of the terminal's signals.
        .process_group(0)
        .spawn()?;
    fcntl_setfd(&lifeline, FdFlags::empty())?;
    Ok(lifeline)
}

fn systemd_run(flags: &[&str]) -> Command {
    let mut command = Command::new("systemd-run");
    if !rustix::process::geteuid().is_root() {
        command.arg("--user");
    }
    command.args(["--scope", "--quiet", "--collect", "--no-ask-password"]);
    command.args(["--slice-inherit", "--property", "Delegate=yes"]).args(flags).arg("--");
    command
}
