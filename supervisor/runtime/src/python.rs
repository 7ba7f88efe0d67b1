//! Python in a jail: the interpreter for either role, and the worker and fork server of a candidate.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parlatory_common::Result;
use parlatory_jail::{JailSpec, Limits, Tree};
use parlatory_record::{Runtime, Start};

use crate::{CODE_DIRECTORY, CandidateRuntime, Interpreter, Invocation, Launch, Server, warm};

/// A Python file that is embedded in the binary: its name and its text.
pub type Embedded = (&'static str, &'static str);

/// Embeds a file of `candidate-runtime/`, in a crate that lies directly under `supervisor/`.
#[macro_export]
macro_rules! embed {
    ($side:literal, $name:literal) => {
        (
            $name,
            include_str!(concat!(
                env!("CARGO_MANIFEST_DIR"),
                "/../../candidate-runtime/",
                $side,
                "/",
                $name
            )),
        )
    };
}

/// Where a task's `.venv` appears in a jail that has no `/task`.
pub const VENV_MOUNT: &str = "/task-venv";
/// Both roles can import what is here.
pub const HELPERS: &str = "/helper-code";

const ARRAYS: Embedded = embed!("shared", "parlatory_arrays.py");
const ATTACHMENTS: Embedded = embed!("shared", "parlatory_attachments.py");
/// Those two, as modules.
pub(crate) const FOR_BOTH_ROLES: [&str; 2] = ["parlatory_arrays", "parlatory_attachments"];
const WIRE: Embedded = embed!("shared", "parlatory_wire.py");
/// `wrap_codec`, which carries Python values between the jails, and what else both sides of
/// `wrap_adapter` need.
pub const CODEC: [Embedded; 12] = [
    embed!("shared", "wrap_codec.py"),
    embed!("shared", "wrap_standard.py"),
    embed!("shared", "wrap_numpy.py"),
    embed!("shared", "wrap_pandas.py"),
    embed!("shared", "wrap_scipy.py"),
    embed!("shared", "wrap_tensors.py"),
    embed!("shared", "wrap_changes.py"),
    embed!("shared", "wrap_errors.py"),
    embed!("shared", "wrap_imports.py"),
    embed!("shared", "wrap_libraries.py"),
    embed!("shared", "wrap_watch.py"),
    embed!("shared", "parlatory_tracebacks.py"),
];
/// Serves the program's objects in place of its `handle`, if the reset asks for that.
const ADAPTER: [Embedded; 12] = [
    embed!("candidate", "wrap_adapter.py"),
    embed!("candidate", "wrap_context.py"),
    embed!("candidate", "wrap_dispatcher.py"),
    embed!("candidate", "wrap_handlers.py"),
    embed!("candidate", "wrap_kept.py"),
    embed!("candidate", "wrap_lacks.py"),
    embed!("candidate", "wrap_operations.py"),
    embed!("candidate", "wrap_relays.py"),
    embed!("candidate", "wrap_script.py"),
    embed!("candidate", "wrap_settings.py"),
    embed!("candidate", "wrap_stale.py"),
    embed!("candidate", "wrap_stubs.py"),
];
/// The evaluator's end of that.
const SESSION: [Embedded; 3] = [
    embed!("evaluator", "wrap_session.py"),
    embed!("evaluator", "wrap_handed.py"),
    embed!("evaluator", "wrap_remote.py"),
];
const FROZEN_CANDIDATE: Embedded = embed!("candidate", "frozen_candidate.py");
const WORKER: Embedded = embed!("candidate", "worker.py");
const FORK_SERVER_SCRIPT: (&str, &str) = (
    "/broker-code/main/start_fork_server.py",
    "import sys\nsys.path[: 1 - getattr(sys.flags, 'safe_path', 0)] = ['/broker-code']\n\
     __import__('fork_server').main()\n",
);
const WORKER_FILES: [Embedded; 6] = [
    WORKER,
    embed!("candidate", "fork_server.py"),
    embed!("candidate", "preload.py"),
    embed!("candidate", "script_runner.py"),
    embed!("candidate", "warm_up_program.py"),
    embed!("candidate", "worker_buffer.py"),
];

/// Runs a program's `handle` in a worker.
#[derive(Clone, Copy)]
pub struct PythonRuntime<'a> {
    pub interpreter: &'a Interpreter,
    /// Modules of our own that the program imports. The fork server may preload them.
    pub libraries: &'static [Embedded],
}

impl<'a> PythonRuntime<'a> {
    pub fn new(interpreter: &'a Interpreter) -> Self {
        Self { interpreter, libraries: &[] }
    }

    /// As `start`, with these modules preloaded in place of those of the standard library that the
    /// program imports.
    pub fn start_with(&self, fixed: &[&str], launch: &Launch<'_>) -> Result<(Arc<Server>, Start)> {
        let libraries = self.libraries.iter().filter_map(|(name, _)| name.strip_suffix(".py"));
        let provided: Vec<_> = libraries.chain(FOR_BOTH_ROLES).collect();
        warm::server(self.interpreter, &provided, fixed, launch)
    }

    /// For an evaluator that uses the program's objects in many episodes. It preloads the adapter.
    pub fn with_adapter(interpreter: &'a Interpreter) -> Self {
        Self { interpreter, libraries: &ADAPTER }
    }
}

impl CandidateRuntime for PythonRuntime<'_> {
    fn describe(&self) -> Runtime {
        self.interpreter.runtime()
    }

    fn install(&self, jail: &mut JailSpec, hidden: &[PathBuf]) {
        let python = install(self.interpreter, jail, VENV_MOUNT, hidden);
        add_files(jail, HELPERS, &[FROZEN_CANDIDATE]);
        add_files(jail, CODE_DIRECTORY, &ADAPTER);
        add_files(jail, CODE_DIRECTORY, self.libraries);
        add_fork_server(jail, &python);
        jail.command = vec![python];
        // A whole process buffers its output as usual. A worker sets this for its children.
        jail.environment.remove("PYTHONUNBUFFERED");
        // So that the order of a set is the same in every run, and in a replay.
        jail.environment.insert("PYTHONHASHSEED".into(), "0".into());
    }

    fn invocation(&self, entrypoint: &Path, _: &Limits) -> Invocation {
        let process = vec![entrypoint.display().to_string()];
        Invocation { worker: Some([unbuffered(WORKER), process.clone()].concat()), process }
    }

    fn start(&self, launch: &Launch<'_>) -> Result<(Arc<Server>, Start)> {
        self.start_with(&[], launch)
    }
}

/// The arguments with which Python runs one of our files.
fn unbuffered((name, _): Embedded) -> Vec<String> {
    vec!["-u".into(), format!("{CODE_DIRECTORY}/{name}")]
}

/// Adds the interpreter to a jail, and returns its path there. A task's `.venv` goes to `venv_at`.
pub fn install(
    interpreter: &Interpreter,
    jail: &mut JailSpec,
    venv_at: &str,
    hidden: &[PathBuf],
) -> String {
    let exposed = interpreter.expose(&mut jail.tree, Path::new(venv_at), hidden);
    jail.environment.extend(exposed.environment);
    add_files(jail, HELPERS, &[ARRAYS, ATTACHMENTS, WIRE]);
    add_files(jail, HELPERS, &CODEC);
    if let (Some(bin), Some(path)) = (exposed.executable.parent(), jail.environment.get_mut("PATH"))
    {
        *path = format!("{}:{path}", bin.display());
    }
    exposed.executable.display().to_string()
}

/// Makes each of the jail's processes a fork of one `python`.
pub fn add_fork_server(jail: &mut JailSpec, python: &str) {
    add_files(jail, CODE_DIRECTORY, &WORKER_FILES);
    // Unlike a script, the module has been compiled in advance.
    let (path, start) = FORK_SERVER_SCRIPT;
    jail.tree.file(path, start);
    jail.fork_server = Some(vec![python.into(), "-u".into(), path.into()]);
}

/// Adds a script that calls `main` of one of our modules with its arguments, and returns its path.
/// Unlike a script, the module can be compiled and imported in advance.
pub fn add_main(tree: &mut Tree, module: &str) -> String {
    let path = format!("{CODE_DIRECTORY}/main/run.py");
    let text = format!(
        "import sys\nif __name__ == '__main__':\n    sys.path[0] = '{CODE_DIRECTORY}'\n    \
         __import__('{module}').main(*sys.argv[1:])\n"
    );
    tree.file(&path, text);
    path
}

/// Gives an evaluator `wrap_session`, through which it uses the program's objects.
pub fn add_session(tree: &mut Tree) {
    for (name, text) in SESSION {
        tree.file(Path::new(CODE_DIRECTORY).join(name), text);
    }
}

/// Puts our helper modules last on `PYTHONPATH`. Call it after the policy has set its variables.
pub fn add_helpers_to_path(jail: &mut JailSpec) {
    jail.environment
        .entry("PYTHONPATH".into())
        .and_modify(|path| *path += &format!(":{HELPERS}"))
        .or_insert_with(|| HELPERS.into());
}

fn add_files(jail: &mut JailSpec, directory: &str, files: &[Embedded]) {
    for (name, text) in files {
        jail.tree.file(Path::new(directory).join(name), *text);
    }
}
