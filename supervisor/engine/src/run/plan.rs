//! Turns a job and a policy into a plan for each role's jails.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use parlatory_jail::{Access, JailOptions, JailSpec, Scratch, cores};

use super::gpu::{Gpus, Lease};
use super::job::Executable;
use super::{Host, Job};
use crate::Interpreter;
use crate::error::{Result, Step};
use crate::policy::{RolePolicy, Space};
use crate::record::{Granted, Roles};
use crate::store::Snapshot;
use crate::task::Compute;

pub const RESULTS: &str = "/results";
pub const PROXY: &str = "/broker-code/candidate_proxy.py";
const BLAME: &str = "/broker-code/proxy_blame.py";
const SOCKET: &str = "/broker/candidate.sock";
const WORKER: &str = "/broker-code/worker.py";
const FORK_SERVER: &str = "/broker-code/fork_server.py";
const WORKSPACE: &str = "/workspace";
const PROGRAM: &str = "/program";
/// Both roles can import what is here.
const HELPERS: &str = "/helper-code";
const ARRAYS: &str = "parlatory_arrays.py";
const OUR_BINARY: &str = "/broker-code/parlatory";

/// A little more than valid results can be, so that too much gets a reason and not just ENOSPC.
const RESULTS_SPACE: Space = Space {
    mib: 160,
    inodes: 32_768,
};

const SYSTEM_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin";
const VARIABLES: [(&str, &str); 8] = [
    ("HOME", "/tmp"),
    ("XDG_CACHE_HOME", "/tmp/.cache"),
    ("USER", "agent"),
    ("LOGNAME", "agent"),
    ("LANG", "C.UTF-8"),
    // A jail ends with a kill, which would lose whatever was still buffered.
    ("PYTHONUNBUFFERED", "1"),
    // Their idle threads would spin for 100 ms or more, which is charged as work between calls.
    ("OPENBLAS_THREAD_TIMEOUT", "20"),
    ("KMP_BLOCKTIME", "1"),
];

/// Left alone, each of these libraries starts a thread for every core of the host.
const THREAD_VARIABLES: [&str; 9] = [
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "RAYON_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "PYTHON_CPU_COUNT",
];

macro_rules! runtime {
    ($file:literal) => {
        include_str!(concat!("../../../../candidate-runtime/", $file))
    };
}

const FORK_SERVER_PARTS: [(&str, &str); 2] = [
    ("preload.py", runtime!("candidate/preload.py")),
    ("rehearsal.py", runtime!("candidate/rehearsal.py")),
];

/// What a bundle's program imports. They lie beside the fork server so that it can preload them.
const KERNEL_LIBRARY: [(&str, &str); 3] = [
    ("kernel_adapter.py", runtime!("candidate/kernel_adapter.py")),
    ("kernel_bundle.py", runtime!("candidate/kernel_bundle.py")),
    ("kernel_rules.py", runtime!("candidate/kernel_rules.py")),
];

/// Whether this is a library that every candidate's jail has from us.
pub fn provides(module: &str) -> bool {
    let mut files = KERNEL_LIBRARY.iter().map(|(name, _)| name).chain([&ARRAYS]);
    files.any(|file| file.strip_suffix(".py") == Some(module))
}

/// `hidden` adds canonical paths to the job's own. The candidate's plan serves all of the `shelf`.
pub fn both(
    host: &Host,
    job: &Job<'_>,
    shelf: &Path,
    hidden: &[&Path],
    lease: &Lease,
) -> Result<(Roles<JailSpec>, Roles<Granted>)> {
    let binary = env::current_exe().step("find our own binary")?;
    let mut hidden: Vec<PathBuf> = hidden.iter().map(Into::into).collect();
    hidden.extend_from_slice(job.hidden);

    let mut evaluator = Draft::new(host, &host.policy.evaluator, "evaluator", job.compute);
    evaluator.evaluate(job, &binary, &hidden);
    let candidates = &job.inputs.hidden;
    let unseen = [&hidden[..], &candidates.evaluator].concat();
    let evaluator = evaluator.finish(&unseen, &lease.evaluator)?;

    hidden.push(binary);
    hidden.extend_from_slice(&job.evaluator.private);
    let mut candidate = Draft::new(host, &host.policy.candidate, "candidate", job.compute);
    candidate.serve(job.interpreter, &hidden);
    candidate.plan.tree.bind(shelf, PROGRAM, Access::Public);
    candidate.plan.shelf = Some(PROGRAM.into());
    hidden.extend_from_slice(&candidates.candidate);
    let candidate = candidate.finish(&hidden, &lease.candidate)?;

    let plans = Roles {
        evaluator: evaluator.0,
        candidate: candidate.0,
    };
    let granted = Roles {
        evaluator: evaluator.1,
        candidate: candidate.1,
    };
    Ok((plans, granted))
}

/// What a jail of the candidate's plan needs to run this program.
pub fn particulars(snapshot: &Snapshot) -> JailOptions {
    let entrypoint = Path::new(PROGRAM).join(&snapshot.entrypoint);
    JailOptions {
        shelved: snapshot.directory.path().file_name().map(Into::into),
        arguments: vec![entrypoint.display().to_string()],
    }
}

/// One role's plan, while it is put together.
pub struct Draft<'a> {
    host: &'a Host,
    role: &'a RolePolicy,
    pub plan: JailSpec,
}

impl<'a> Draft<'a> {
    pub fn new(host: &'a Host, role: &'a RolePolicy, name: &str, compute: Compute) -> Self {
        let mut limits = role.limits(compute);
        limits.processes = limits.processes.min(host.process_share());
        // Two pools, as numpy and scipy have, must leave room in a small process limit.
        let threads = (limits.cpu_cores.ceil().min(cores()) as u64).min(limits.processes / 4);
        let threads = threads.max(1).to_string();
        let variables = (VARIABLES.into_iter())
            .chain(THREAD_VARIABLES.map(|name| (name, threads.as_str())))
            .chain([("PATH", SYSTEM_PATH)]);
        let places = [
            ("/tmp", role.tmp),
            ("/dev/shm", role.shm),
            (WORKSPACE, role.tmp),
        ];
        let plan = JailSpec {
            tree: host.base.tree.clone(),
            shelf: None,
            scratch: places
                .map(|(path, space)| scratch(path, space, limits.memory_bytes))
                .into(),
            masked_proc: host.base.masked_proc.clone(),
            writable_proc: false,
            loopback: role.loopback,
            socket: None,
            hostname: name.into(),
            user: "agent".into(),
            working_directory: WORKSPACE.into(),
            environment: (variables.map(|(name, value)| (name.into(), value.into()))).collect(),
            command: Vec::new(),
            fork_server: None,
            host_id: role.host_uid,
            limits,
            landlock: host.policy.layers.landlock,
            seccomp: host.policy.layers.seccomp,
            filter: host.base.filter(role.loopback).clone(),
        };
        Self { host, role, plan }
    }

    /// Makes it the evaluator's plan.
    fn evaluate(&mut self, job: &Job<'_>, binary: &Path, hidden: &[PathBuf]) {
        let evaluator = job.evaluator;
        let executable = match evaluator.executable {
            Executable::Python => {
                self.plan
                    .tree
                    .file(PROXY, runtime!("evaluator/candidate_proxy.py"));
                self.plan
                    .tree
                    .file(BLAME, runtime!("evaluator/proxy_blame.py"));
                self.python(job.interpreter, "/task/.venv", hidden)
            }
            Executable::OurBinary | Executable::OurBinaryWithPython(_) => {
                if let Executable::OurBinaryWithPython(variable) = evaluator.executable {
                    let python = self.python(job.interpreter, "/task-venv", hidden);
                    self.set(variable, python);
                }
                self.plan.tree.bind(binary, OUR_BINARY, Access::Owner);
                OUR_BINARY.into()
            }
        };
        self.plan.command = [vec![executable], evaluator.arguments.clone()].concat();
        self.plan.tree.extend(&evaluator.tree);
        self.plan.scratch.push(scratch(
            RESULTS,
            RESULTS_SPACE,
            self.plan.limits.memory_bytes,
        ));
        self.plan.socket = Some(SOCKET.into());
        let wall_clock = job.limits(&self.host.policy).wall_clock_seconds;
        self.set("AGENTIC_CANDIDATE_SOCKET", SOCKET);
        self.set("AGENTIC_CANDIDATE_RPC_TIMEOUT", wall_clock.ceil());
        self.plan.environment.extend(evaluator.environment.clone());
    }

    /// Makes it the candidate's plan, but for the program itself.
    pub fn serve(&mut self, interpreter: &Interpreter, hidden: &[PathBuf]) {
        let python = self.python(interpreter, "/task-venv", hidden);
        self.plan.tree.file(WORKER, runtime!("candidate/worker.py"));
        (self.plan.tree).file(
            Path::new(HELPERS).join("frozen_candidate.py"),
            runtime!("candidate/frozen_candidate.py"),
        );
        self.plan
            .tree
            .file(FORK_SERVER, runtime!("candidate/fork_server.py"));
        for (name, text) in FORK_SERVER_PARTS.into_iter().chain(KERNEL_LIBRARY) {
            self.plan.tree.file(format!("/broker-code/{name}"), text);
        }
        let argv = |script: &str| vec![python.clone(), script.into()];
        self.plan.command = argv(WORKER);
        self.plan.fork_server = Some(argv(FORK_SERVER));
        // So that the order of a set is the same in every run, and in a replay.
        self.set("PYTHONHASHSEED", 0);
    }

    /// Adds the interpreter, and returns its path in the jail.
    fn python(&mut self, interpreter: &Interpreter, venv_at: &str, hidden: &[PathBuf]) -> String {
        let exposed = interpreter.expose(&mut self.plan.tree, Path::new(venv_at), hidden);
        self.plan.environment.extend(exposed.environment);
        (self.plan.tree).file(
            Path::new(HELPERS).join(ARRAYS),
            runtime!("shared/parlatory_arrays.py"),
        );
        if let Some(bin) = exposed.executable.parent() {
            self.set("PATH", format_args!("{}:{SYSTEM_PATH}", bin.display()));
        }
        exposed.executable.display().to_string()
    }

    fn set(&mut self, name: &str, value: impl ToString) {
        self.plan.environment.insert(name.into(), value.to_string());
    }

    /// Adds the GPUs, and gives the user's policy the last word.
    pub fn finish(mut self, hidden: &[PathBuf], gpus: &Gpus) -> Result<(JailSpec, Granted)> {
        gpus.add_to(&mut self.plan, &self.host.base);
        let mut plan = self.plan;
        for path in &self.role.mounts {
            (plan.tree.expose(path, Access::Owner))
                .step(format_args!("mount {}", path.display()))?;
        }
        for path in hidden {
            plan.tree.hide(path);
        }
        plan.environment.extend(self.role.environment.clone());
        (plan.environment.entry("PYTHONPATH".into()))
            .and_modify(|path| *path += &format!(":{HELPERS}"))
            .or_insert_with(|| HELPERS.into());
        let mut threads: BTreeMap<_, _> = plan.environment.clone();
        threads.retain(|name, _| THREAD_VARIABLES.contains(&name.as_str()));
        let gpus = gpus.uuids();
        Ok((
            plan,
            Granted {
                thread_variables: threads,
                gpus,
            },
        ))
    }
}

/// Well past the memory limit the kernel refuses more. Up to there, the fault keeps its right name.
fn scratch(path: &str, space: Space, memory_bytes: u64) -> Scratch {
    Scratch {
        path: path.into(),
        bytes: (u64::from(space.mib) << 20).min(2 * memory_bytes),
        inodes: space.inodes.into(),
    }
}
