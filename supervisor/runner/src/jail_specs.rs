//! Turns a run's spec into a spec for each role's jails.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};

use parlatory_common::{Result, Step};
use parlatory_jail::{Access, JailSpec, Scratch};
use parlatory_record::policy::{RolePolicy, Space};
use parlatory_record::{Compute, Conditions, Granted, Policy, Roles};
use parlatory_runtime::python::{self, Embedded};
use parlatory_runtime::{CODE_DIRECTORY, CandidateRuntime, embed};
use parlatory_store::{Snapshot, StoreSession};

use crate::evaluator::{Executable, PROXY_PATH, RESULTS_PATH};
use crate::gpu::{Gpus, Lease};
use crate::host::Host;
use crate::run_files;
use crate::spec::RunSpec;

const PROXY: Embedded = embed!("evaluator", "candidate_proxy.py");
const PROXY_BLAME: Embedded = embed!("evaluator", "proxy_blame.py");
const PROCESS: Embedded = embed!("evaluator", "parlatory_process.py");
const SOCKET: &str = "/broker/candidate.sock";
pub const WORKSPACE: &str = "/workspace";
pub const PROGRAM: &str = "/program";

/// A little more than valid results can be, so that too much gets a reason and not just ENOSPC.
const RESULTS_SPACE: Space = Space { mib: 160, inodes: 32_768 };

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

/// `hidden` adds canonical paths to the run's own. Each spec serves any of the `session`'s snapshots
/// or run files, so that the runs of a batch can share builders.
pub fn both(
    host: &Host,
    spec: &RunSpec<'_>,
    session: &StoreSession,
    hidden: &[&Path],
    lease: &Lease,
    is_warm: bool,
) -> Result<(Roles<JailSpec>, Roles<Granted>)> {
    let binary = env::current_exe().step("find our own binary")?;
    let mut hidden: Vec<PathBuf> = hidden.iter().map(Into::into).collect();
    hidden.extend_from_slice(spec.hidden);
    let RunSpec { policy, compute, .. } = *spec;
    let candidates = &spec.inputs.hidden;

    let mut evaluator = RoleJail::new(host, policy, &policy.evaluator, "evaluator", compute);
    evaluator.add_evaluator(spec, &binary, &hidden, is_warm);
    if run_files::has_any(spec) {
        evaluator.add_entries(&session.run_files(), spec.evaluator.run_files.at);
    }
    let unseen = [&hidden[..], &candidates.evaluator].concat();
    let evaluator = evaluator.finish(&unseen, &lease.evaluator)?;

    hidden.push(binary);
    hidden.extend_from_slice(&spec.evaluator.private);
    let mut candidate = RoleJail::new(host, policy, &policy.candidate, "candidate", compute);
    spec.runtime.install(&mut candidate.jail, &hidden);
    spec.interpreter.add_bytecode(&mut candidate.jail.tree);
    candidate.add_entries(&session.snapshots(), PROGRAM);
    hidden.extend_from_slice(&candidates.candidate);
    let candidate = candidate.finish(&hidden, &lease.candidate)?;

    let mut jails = Roles { evaluator: evaluator.0, candidate: candidate.0 };
    let Conditions { interpreter, packages, editable_packages, mounts, .. } = spec.conditions;
    jails.evaluator.revision = format!("{:?}", (interpreter, packages, editable_packages, mounts));
    jails.candidate.revision.clone_from(&jails.evaluator.revision);
    let granted = Roles { evaluator: evaluator.1, candidate: candidate.1 };
    Ok((jails, granted))
}

/// Where a candidate's jail has this program's entrypoint.
pub fn entrypoint_in_jail(snapshot: &Snapshot) -> PathBuf {
    Path::new(PROGRAM).join(&snapshot.entrypoint)
}

/// One role's spec, while it is put together.
pub struct RoleJail<'a> {
    host: &'a Host,
    role: &'a RolePolicy,
    pub jail: JailSpec,
}

impl<'a> RoleJail<'a> {
    pub fn new(
        host: &'a Host,
        policy: &Policy,
        role: &'a RolePolicy,
        name: &str,
        compute: Compute,
    ) -> Self {
        let mut limits = role.limits(compute);
        limits.processes = limits.processes.min(host.process_share());
        let threads = parlatory_runtime::toolchain::threads(&limits).to_string();
        let variables = VARIABLES
            .into_iter()
            .chain(THREAD_VARIABLES.map(|name| (name, threads.as_str())))
            .chain([("PATH", SYSTEM_PATH)]);
        let places = [("/tmp", role.tmp), ("/dev/shm", role.shm), (WORKSPACE, role.tmp)];
        let jail = JailSpec {
            tree: host.base.tree.clone(),
            programs_dir: None,
            scratch: places.map(|(path, space)| scratch(path, space, limits.memory_bytes)).into(),
            masked_proc: host.base.masked_proc.clone(),
            writable_proc: false,
            loopback: role.loopback,
            socket: None,
            hostname: name.into(),
            user: "agent".into(),
            working_directory: WORKSPACE.into(),
            environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            command: Vec::new(),
            fork_server: None,
            host_id: role.host_uid,
            limits,
            stack_bytes: None,
            landlock: policy.layers.landlock,
            seccomp: policy.layers.seccomp,
            filter: host.base.filter(role.loopback).clone(),
            revision: String::new(),
        };
        Self { host, role, jail }
    }

    /// Each jail sees one entry of the host's `directory` as `at`.
    fn add_entries(&mut self, directory: &Path, at: &str) {
        self.jail.tree.bind(directory, at, Access::Public);
        self.jail.programs_dir = Some(at.into());
    }

    fn add_evaluator(
        &mut self,
        spec: &RunSpec<'_>,
        binary: &Path,
        hidden: &[PathBuf],
        is_warm: bool,
    ) {
        let (jail, evaluator) = (&mut self.jail, spec.evaluator);
        jail.scratch.push(scratch(RESULTS_PATH, RESULTS_SPACE, jail.limits.memory_bytes));
        for toolchain in &evaluator.toolchains {
            toolchain.install(jail, hidden);
        }
        // A language's stack is for its own programs.
        jail.stack_bytes = None;
        if let Executable::OurBinaryWithPython(variable) = evaluator.executable {
            let python = python::install(spec.interpreter, jail, python::VENV_MOUNT, hidden);
            jail.environment.insert(variable.into(), python);
        }
        let executable = if let Executable::Python = evaluator.executable {
            jail.tree.file(PROXY_PATH, PROXY.1);
            jail.tree.file(Path::new(CODE_DIRECTORY).join(PROXY_BLAME.0), PROXY_BLAME.1);
            jail.tree.file(Path::new(python::HELPERS).join(PROCESS.0), PROCESS.1);
            let python = python::install(spec.interpreter, jail, "/task/.venv", hidden);
            if is_warm {
                python::add_fork_server(jail, &python);
            }
            python
        } else {
            let path = format!("{CODE_DIRECTORY}/parlatory");
            jail.tree.bind(binary, &path, Access::Owner);
            path
        };
        jail.command = vec![executable];
        jail.tree.extend(&evaluator.tree);
        spec.interpreter.add_bytecode(&mut jail.tree);
        if evaluator.reads_source {
            let language =
                spec.policy.languages().of_entrypoint(&spec.snapshot.entrypoint).to_owned();
            jail.environment.insert("PARLATORY_LANGUAGE".into(), language);
        }
        for path in &evaluator.writable {
            if jail.scratch.iter().all(|it| it.path != *path) {
                jail.scratch.push(scratch(path, self.role.tmp, jail.limits.memory_bytes));
            }
        }
        jail.socket = Some(SOCKET.into());
        let wall_clock = spec.limits().wall_clock_seconds.ceil();
        jail.environment.extend([
            ("AGENTIC_CANDIDATE_SOCKET".into(), SOCKET.into()),
            ("AGENTIC_CANDIDATE_RPC_TIMEOUT".into(), wall_clock.to_string()),
        ]);
        jail.environment.extend(evaluator.environment.clone());
    }

    /// Adds the GPUs and the user's own mounts and variables, and hides the `hidden` paths.
    pub fn finish(self, hidden: &[PathBuf], gpus: &Gpus) -> Result<(JailSpec, Granted)> {
        let mut jail = self.jail;
        gpus.add_to(&mut jail, &self.host.base);
        for path in &self.role.mounts {
            jail.tree.expose(path, Access::Owner).step(format_args!("mount {}", path.display()))?;
        }
        for path in hidden {
            jail.tree.hide(path);
        }
        jail.environment.extend(self.role.environment.clone());
        python::add_helpers_to_path(&mut jail);
        let mut thread_variables: BTreeMap<_, _> = jail.environment.clone();
        thread_variables.retain(|name, _| THREAD_VARIABLES.contains(&name.as_str()));
        let gpus = gpus.uuids();
        Ok((jail, Granted { thread_variables, gpus }))
    }
}

/// Well past the memory limit the kernel refuses more. Up to there, the fault keeps its right name.
fn scratch(path: impl Into<PathBuf>, space: Space, memory_bytes: u64) -> Scratch {
    Scratch {
        path: path.into(),
        bytes: (u64::from(space.mib) << 20).min(2 * memory_bytes),
        inodes: space.inodes.into(),
    }
}
