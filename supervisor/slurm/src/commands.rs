//! `sbatch`, `squeue` and `scancel`. An array is known to them by its name, which no other has. So
//! a command that dies before it learns the id loses nothing.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, fs};

use parlatory_common::{Error, Result, Step};

use crate::SlurmOptions;
use crate::array::Array;
use crate::size::ArraySize;

/// The options that we depend on, or that submit no array here.
const RESERVED: [&str; 12] = [
    "--array",
    "-a",
    "--job-name",
    "-J",
    "--clusters",
    "-M",
    "--wait",
    "-W",
    "--quiet",
    "-Q",
    "--wrap",
    "--test-only",
];

/// Its arguments are our binary, a subcommand and the array's directory, so no path is ever read as
/// code. It opens its own log, since Slurm would take the path for a pattern. Only Slurm chooses
/// the GPUs, and it sets no variable for a job that has none.
const BODY: &str = r#"unset AGENT_CONTAINER_GPUS
export CUDA_VISIBLE_DEVICES="${CUDA_VISIBLE_DEVICES-}"
exec "$@" "$SLURM_ARRAY_TASK_ID" >>"$3/$SLURM_ARRAY_TASK_ID.log" 2>&1
"#;

/// The states from which a job does not come back.
const ENDED: [&str; 9] = [
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
];

/// An array's jobs by their indices, less those that Slurm has forgotten.
pub struct Queue(pub HashMap<usize, QueuedJob>);

pub struct QueuedJob {
    pub id: String,
    pub state: String,
    pub reason: String,
}

impl Queue {
    pub fn has_ended(&self, job: usize) -> bool {
        self.0.get(&job).is_none_or(|job| ENDED.contains(&job.state.as_str()))
    }

    /// Whether it may still make a run.
    pub fn is_active(&self, job: usize) -> bool {
        !self.has_ended(job) && self.0[&job].state != "COMPLETING"
    }
}

pub fn require() -> Result<()> {
    match command("sbatch").arg("--version").output() {
        Err(error) if error.kind() == ErrorKind::NotFound => Err(Error::host(
            "find sbatch",
            "it is not on PATH; run this on a Slurm cluster's login node, or leave out --slurm",
        )),
        output => output.map(drop).step("run sbatch"),
    }
}

pub fn why_refused(arguments: &[String]) -> Option<String> {
    if env::var_os("SBATCH_CLUSTERS").is_some() {
        return Some("SBATCH_CLUSTERS is set, but parlatory must find the jobs; unset it".into());
    }
    let mut may_be_value = false;
    for word in arguments {
        if RESERVED.iter().any(|option| gives(word, option)) {
            return Some(format!(
                "--sbatch cannot pass {word}, since parlatory must find the jobs; \
                 --per-job and --jobs shape the array"
            ));
        }
        let is_option = word.starts_with('-') && word != "--";
        // `sbatch` would submit it in the place of our script.
        if !is_option && !may_be_value {
            return Some(format!(
                "--sbatch takes options, such as \"--partition short\", and {word} is none"
            ));
        }
        may_be_value = is_option && !word.contains('=');
    }
    None
}

/// Whether `word` is this option, with its value or without. A long one may be cut short.
fn gives(word: &str, option: &str) -> bool {
    let name = word.split_once('=').map_or(word, |(name, _)| name);
    match option.len() {
        2 => word.starts_with(option),
        _ => name.len() > 2 && option.starts_with(name),
    }
}

/// The options that `SBATCH_` variables give, without their values.
fn options_in_variables() -> impl Iterator<Item = String> {
    env::vars_os().filter_map(|(name, _)| {
        let name = name.to_str()?.strip_prefix("SBATCH_")?;
        Some(format!("--{}", name.to_lowercase().replace('_', "-")))
    })
}

/// The grant is in directives, which `sbatch` lets its arguments and its variables overrule.
fn script(size: &ArraySize, words: &[String]) -> String {
    let asks = |options: &[&str]| {
        words.iter().any(|word| options.iter().any(|option| gives(word, option)))
    };
    let mut directives = vec![
        "--nodes=1".to_owned(),
        "--ntasks=1".to_owned(),
        "--output=/dev/null".to_owned(),
        format!("--time={}", size.minutes),
    ];
    // Another way to ask for the same thing would clash with ours.
    if !asks(&["--cpus-per-gpu"]) {
        directives.push(format!("--cpus-per-task={}", size.cpus));
    }
    if !asks(&["--mem-per-cpu", "--mem-per-gpu"]) {
        directives.push(format!("--mem={}M", size.memory_mib));
    }
    if size.gpus > 0 && !asks(&["--gpus", "-G", "--gpus-per-node", "--gpus-per-task"]) {
        directives.push(format!("--gres=gpu:{}", size.gpus));
    }
    let directives = directives.iter().map(|it| format!("#SBATCH {it}\n"));
    format!("#!/bin/sh\n{}{BODY}", directives.collect::<String>())
}

/// Returns the array's id.
pub fn submit(
    array: &Array,
    subcommand: &str,
    size: &ArraySize,
    slurm: &SlurmOptions,
) -> Result<String> {
    let path = array.path().join("job.sh");
    let words: Vec<_> = options_in_variables().chain(slurm.arguments.clone()).collect();
    fs::write(&path, script(size, &words)).step("write the job script")?;
    let at_once = slurm.at_once.map(|jobs| format!("%{jobs}"));
    let indices = format!("0-{}{}", size.jobs - 1, at_once.unwrap_or_default());
    let mut sbatch = command("sbatch");
    // It would block until the jobs had ended.
    sbatch.env_remove("SBATCH_WAIT");
    // It names this host's devices.
    sbatch.env_remove("CUDA_VISIBLE_DEVICES");
    sbatch.args(&slurm.arguments);
    sbatch.args(["--parsable", "--job-name", array.name()]);
    sbatch.args(["--array", &indices]).arg(path);
    sbatch.arg(env::current_exe().step("find our own binary")?);
    sbatch.arg(subcommand).arg(array.path());
    let step = format!("submit {size}");
    // An `sbatch` whose answer was lost or late reports a failure, though the array is in the queue.
    parse_id(output(&mut sbatch, &step), &step).or_else(|error| {
        let jobs = queue(array.name()).map(|it| it.0).unwrap_or_default();
        let id = jobs.values().find_map(|job| Some(job.id.split_once('_')?.0.to_owned()));
        id.ok_or_else(|| {
            // In case it has arrived since.
            _ = cancel(array.name());
            error
        })
    })
}

fn parse_id(printed: Result<String>, step: &str) -> Result<String> {
    let printed = printed?;
    // A site's wrapper may print first, and a cluster's name may follow.
    let id = printed.lines().last().and_then(|it| it.split(';').next());
    id.filter(|id| id.parse::<u64>().is_ok())
        .map(Into::into)
        .ok_or_else(|| Error::host(step, "sbatch gave no job id; see the options in --sbatch"))
}

pub fn queue(name: &str) -> Result<Queue> {
    let mut squeue = command("squeue");
    squeue.args(["--noheader", "--all", "--array", "--states=all"]);
    squeue.args(["--format=%K %F %T %r", "--name", name, "--user", &user()]);
    let job = |line: &str| {
        let mut fields = line.splitn(4, ' ');
        let index: usize = fields.next()?.parse().ok()?;
        let job = QueuedJob {
            id: format!("{}_{index}", fields.next()?),
            state: fields.next()?.to_owned(),
            reason: fields.next()?.to_owned(),
        };
        Some((index, job))
    };
    let printed = output(&mut squeue, "read Slurm's queue")?;
    Ok(Queue(printed.lines().filter_map(job).collect()))
}

pub fn cancel(name: &str) -> Result<()> {
    let mut scancel = command("scancel");
    scancel.args(["--quiet", "--name", name, "--user", &user()]);
    output(&mut scancel, "cancel the jobs").map(drop)
}

fn user() -> String {
    rustix::process::getuid().as_raw().to_string()
}

fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    // A user's standing filters could hide our jobs, which would then pass for lost.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("SQUEUE_") || text.starts_with("SCANCEL_") {
            command.env_remove(&name);
        }
    }
    // Out of reach of Ctrl-C, so that we always learn what it did.
    command.stdin(Stdio::null()).process_group(0);
    command
}

fn output(command: &mut Command, step: &str) -> Result<String> {
    let program = command.get_program().display().to_string();
    tracing::debug!(%program, arguments = ?command.get_args(), "asking Slurm");
    let output = command.output().step(format_args!("run {program}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match text(&output.stderr) {
        _ if output.status.success() => Ok(text(&output.stdout)),
        said if said.is_empty() => Err(Error::host(step, format!("{program}: {}", output.status))),
        said => Err(Error::host(step, said)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_and_gpus_are_asked_for_in_one_way_only() {
        let size = ArraySize { jobs: 1, per_job: 1, cpus: 2, memory_mib: 900, gpus: 3, minutes: 7 };
        let asked = |words: &[&str]| {
            let script = script(&size, &words.iter().map(|&it| it.into()).collect::<Vec<_>>());
            ["#SBATCH --mem=900M\n", "#SBATCH --gres=gpu:3\n"].map(|it| script.contains(it))
        };
        assert_eq!(asked(&["--mem-bind=local", "--gpu-bind=none"]), [true; 2]);
        assert_eq!(asked(&["--mem-per-cpu=1G"]), [false, true]);
        assert_eq!(asked(&["--gpus", "a100:3"]), [true, false]);
        assert_eq!(asked(&["-G3"]), [true, false]);
        assert_eq!(asked(&["--mem-per-c", "1G"]), [false, true]);
    }
}
