//! The Python that runs in the jails: which one it is, and what it needs of the host.

pub(crate) mod exposure;
mod modules;
mod remembered;
pub mod venv;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::SystemTime;
use std::{env, fs, thread};

use parlatory_common::{Error, Result};
use parlatory_record::{Python, Runtime, Toolchain};
use remembered::{Slot, Stamp, stamps};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const DESCRIBE: &str = include_str!("../../../../candidate-runtime/host/describe.py");
/// Goes first, in words that any Python can parse.
const REFUSE_OLD: &str = "import sys
if sys.version_info < (3, 10): sys.exit('this is Python ' + sys.version.split()[0])";
const MAX_ANSWER_BYTES: u64 = 16 << 20;
const ADVICE: &str = "name Python 3.10 or later with --python";

/// An interpreter that has described itself.
#[derive(Clone, Debug)]
pub struct Interpreter {
    /// What starts it on the host.
    command: PathBuf,
    described: Description,
    /// The task's `.venv`, if this is its Python. Jails see it under a fixed name.
    task_venv: Option<PathBuf>,
    /// Covers the executable's bytes and its version.
    pub digest: String,
    stamps: Vec<Stamp>,
    exposures: exposure::Exposures,
}

/// What `describe.py` prints.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Description {
    executable: PathBuf,
    version: String,
    /// The environment's own first.
    prefixes: [PathBuf; 4],
    /// Where a virtual environment looks for its base.
    home: Option<PathBuf>,
    path: Vec<PathBuf>,
    editable: Vec<PathBuf>,
    /// Where the files of installed packages are, if those are symbolic links.
    linked: Vec<PathBuf>,
    /// How the names of its modules' files end.
    suffixes: Vec<String>,
    libraries: Vec<PathBuf>,
    /// What an environment module or a wrapper put on `PYTHONPATH`.
    site_path: Vec<PathBuf>,
    library_path: Vec<PathBuf>,
    python_home: Vec<PathBuf>,
    user_base: Option<PathBuf>,
    packages: BTreeMap<String, String>,
    /// The file that the kernel executed.
    binary: PathBuf,
    /// The files and directories that decide all this. Some are missing.
    depends_on: Vec<PathBuf>,
}

impl Interpreter {
    /// Takes `chosen`, else the task's `.venv`, else the Python beside our binary, else `python3`.
    pub fn find(chosen: Option<&Path>, task: Option<&Path>) -> Result<Self> {
        let venv = task.map(|task| task.join(venv::VENV));
        let venv = venv.filter(|venv| venv.symlink_metadata().is_ok());
        let beside = env::current_exe().map(|exe| exe.with_file_name("python3"));
        let command = match (chosen, &venv, beside) {
            (Some(chosen), ..) if chosen.is_dir() => chosen.join("bin/python"),
            (Some(chosen), ..) => chosen.to_owned(),
            (_, Some(venv), _) => venv.join("bin/python"),
            (.., Ok(beside)) if beside.exists() => beside,
            _ => "python3".into(),
        };
        let (described, digest) = describe(&command).map_err(|cause| {
            let message = format!("cannot be used: {cause}; {ADVICE}");
            match (chosen, task.filter(|_| venv.is_some())) {
                (Some(_), _) => Error::invalid(&command, message),
                (_, Some(task)) => Error::invalid(&command, venv::broken(task, &cause)),
                _ => Error::host("find a Python", format!("{} {message}", command.display())),
            }
        })?;
        tracing::info!(executable = ?described.executable, version = ?described.version, "found Python");
        let real = |path: &Path| fs::canonicalize(path).ok();
        let prefix = real(&described.prefixes[0]);
        Ok(Self {
            task_venv: venv
                .and_then(|venv| real(&venv).filter(|venv| Some(venv) == prefix.as_ref())),
            digest,
            stamps: stamps(&described),
            exposures: Default::default(),
            described,
            command,
        })
    }

    /// Whether its packages are still those that it described.
    pub fn is_current(&self) -> bool {
        self.stamps == stamps(&self.described)
    }

    /// Its version, and those of its packages.
    pub fn record(&self) -> Python {
        Python {
            executable: self.described.executable.display().to_string(),
            version: self.described.version.clone(),
            packages: self.described.packages.clone(),
        }
    }

    pub fn runtime(&self) -> Runtime {
        Runtime {
            language: "python".into(),
            toolchain: Some(Toolchain {
                executable: self.described.executable.display().to_string(),
                version: self.described.version.clone(),
                digest: self.digest.clone(),
            }),
            build: None,
            build_error: None,
        }
    }

    /// Covers the names and versions of its packages.
    pub fn packages_digest(&self) -> String {
        parlatory_record::digest(
            &serde_json::to_vec(&self.described.packages).expect("they are plain text"),
        )
    }

    /// Runs one of our own scripts on the host, and reads the JSON that it prints last.
    pub fn ask<T: DeserializeOwned>(&self, script: &str, arguments: &[&Path]) -> io::Result<T> {
        ask(&self.command, script, arguments)
    }

    /// The interpreter itself, behind any shim.
    pub fn executable(&self) -> &Path {
        &self.described.executable
    }

    /// Whether it takes packages from `PYTHONPATH`.
    pub fn has_site_path(&self) -> bool {
        !self.described.site_path.is_empty()
    }

    /// What [`Self::find`] finds it by again.
    pub fn command(&self) -> &Path {
        &self.command
    }

    /// The top of its environment.
    pub fn prefix(&self) -> &Path {
        &self.described.prefixes[0]
    }
}

/// Also gives the executable's digest.
fn describe(command: &Path) -> io::Result<(Description, String)> {
    let (slot, began) = (Slot::of(command).ok(), SystemTime::now());
    if let Some(known) = slot.as_ref().and_then(Slot::recall) {
        return Ok(known);
    }
    let described = ask(command, DESCRIBE, &[])?;
    let digest = digest(&described)?;
    _ = slot.map(|it| it.keep(&described, &digest, began));
    Ok((described, digest))
}

/// The caller's search path, with those `wanted` entries that do not depend on the working directory.
pub(crate) fn search_path(variable: &str, wanted: fn(&Path) -> bool) -> (&str, String) {
    let mut entries: Vec<_> = env::split_paths(&env::var_os(variable).unwrap_or_default())
        .filter(|path| path.is_absolute() && wanted(path))
        .collect();
    // Never empty: a wrapper's `/opt/lib:$VARIABLE` would end in a colon, which means that directory.
    entries.push("/dev/null".into());
    (variable, exposure::joined(&entries))
}

/// Asks the interpreter itself, in the caller's environment, since a shim may stand before it.
fn ask<T: DeserializeOwned>(command: &Path, source: &str, arguments: &[&Path]) -> io::Result<T> {
    let ours = |name: &str| name.starts_with("PYTHON") && !name.contains("USER");
    let environment = env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(ours));
    let (script, mut feed) = io::pipe()?;
    // A JSON string is a Python string too.
    writeln!(feed, "{REFUSE_OLD}\nexec({})", serde_json::json!(source))?;
    drop(feed);
    let mut child = Command::new(command)
        .arg("/dev/stdin")
        .args(arguments)
        .env_clear()
        .envs(environment)
        .envs([
            // Any other entry is the caller's own code, which is not part of the interpreter.
            search_path("PYTHONPATH", exposure::holds_packages),
            search_path("LD_LIBRARY_PATH", Path::is_dir),
        ])
        .stdin(Stdio::from(script))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let (stdout, stderr) = (child.stdout.take(), child.stderr.take());
    let (stdout, stderr) = thread::scope(|scope| {
        let stderr = thread::Builder::new().spawn_scoped(scope, || read_answer(stderr))?;
        let stdout = read_answer(stdout);
        if stdout.len() as u64 == MAX_ANSWER_BYTES {
            child.kill()?;
        }
        io::Result::Ok((stdout, stderr.join().unwrap_or_default()))
    })?;
    child.wait()?;
    let last_line = |bytes: &[u8]| {
        let text = String::from_utf8_lossy(bytes);
        text.lines().last().unwrap_or_default().to_owned()
    };
    serde_json::from_str(&last_line(&stdout)).map_err(|_| {
        io::Error::other(match last_line(&stderr) {
            said if said.is_empty() => "it does not answer as Python does".into(),
            said => said,
        })
    })
}

/// Closes the pipe at the limit, which ends whatever would write more.
fn read_answer(pipe: Option<impl Read>) -> Vec<u8> {
    let mut bytes = Vec::new();
    _ = pipe.map(|it| it.take(MAX_ANSWER_BYTES).read_to_end(&mut bytes));
    bytes
}

fn digest(described: &Description) -> io::Result<String> {
    let mut hasher = blake3::Hasher::new();
    hasher.update_reader(File::open(&described.executable)?)?;
    let hash = hasher.update(described.version.as_bytes()).finalize();
    Ok(parlatory_record::label(hash))
}
