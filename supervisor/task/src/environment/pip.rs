//! Runs pip to resolve, fetch and install. An environment needs no pip of its own for this.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use parlatory_common::{Result, Step};
use parlatory_runtime::Interpreter;
use serde::Deserialize;

use super::Target;

const FIND: &str = include_str!("../../../../candidate-runtime/host/find_pip.py");
const RUN: &str = include_str!("../../../../candidate-runtime/host/run_pip.py");

/// What `find_pip.py` prints: the places from which an interpreter could import pip.
#[derive(Deserialize)]
pub(super) struct PipLocations {
    pub installed: Option<PathBuf>,
    /// The wheel that `ensurepip` would install.
    pub bundled: Option<PathBuf>,
}

impl PipLocations {
    pub fn find(interpreter: &Interpreter) -> Result<Self> {
        interpreter.ask(FIND, &[]).step("look for pip")
    }
}

/// A directory or a wheel that holds the package `pip`.
pub(super) struct Pip(pub PathBuf);

impl Pip {
    /// `pip download`, under the user's own settings for indexes, proxies and certificates.
    pub fn download(&self, python: &Path, target: &Target) -> Command {
        let mut command = self.command(python, "download", false, target);
        command.env("PIP_REQUIRE_VIRTUALENV", "0");
        for tag in target.platforms.iter().flat_map(|it| it.tags()) {
            command.args(["--platform", &tag]);
        }
        if let Some(version) = target.python_version {
            command.args(["--python-version", &version.to_string()]);
            command.args(["--implementation", "cp", "--abi", &version.abi()]);
        }
        command
    }

    /// A command with no network, and none of the user's settings: they could name other wheels,
    /// or another place to install them.
    pub fn offline(&self, python: &Path, verb: &str) -> Command {
        let mut command = self.command(python, verb, true, &Target::default());
        let names = env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"PIP_")) {
            command.env_remove(name);
        }
        command.env("PIP_CONFIG_FILE", "/dev/null");
        command.args(["--no-index", "--no-cache-dir", "--quiet"]);
        command
    }

    fn command(&self, python: &Path, verb: &str, offline: bool, target: &Target) -> Command {
        // What `run_pip.py` reads.
        let settings = serde_json::json!({
            "pip": self.0.to_string_lossy(),
            "offline": offline,
            "python_version": target.python_version.map(|it| it.to_string()),
            "machine": target.platforms.first().map(|it| &it.machine),
        });
        let mut command = Command::new(python);
        // With -I nothing is imported from the working directory, where a candidate may be.
        command.args(["-I", "-c", RUN, &settings.to_string(), verb]);
        command.args(["--only-binary=:all:", "--disable-pip-version-check"]);
        command
    }
}
