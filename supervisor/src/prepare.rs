//! `parlatory prepare`

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use parlatory_record::Plane;
use parlatory_task::environment::{Platform, PrepareError, Prepared, PythonVersion, Target};
use parlatory_task::{Task, environment};

use crate::exit::{Result, Status};
use crate::options::Common;
use crate::table::Table;
use crate::text;

pub const EXAMPLES: &str = "Examples:
  parlatory prepare my-task
  parlatory prepare my-task --download wheels --platform manylinux_2_28_x86_64 --python-version 3.12
  parlatory prepare my-task --wheels wheels

The environment is built on --python, else the Python beside parlatory, else python3.";

#[derive(Args)]
pub struct Arguments {
    /// A directory with an evaluate.py, and perhaps a task_contract.json
    task: PathBuf,
    /// Install from this folder, with no network, after checking its hashes
    #[arg(long, value_name = "DIR", conflicts_with_all = ["download", "platform", "python_version"])]
    wheels: Option<PathBuf>,
    /// Install nothing, and add all the wheels that the task needs to this folder
    #[arg(long, value_name = "DIR")]
    download: Option<PathBuf>,
    /// The newest tag that the other host accepts, such as manylinux_2_28_x86_64 for glibc 2.28
    /// [default: this host's]
    #[arg(long, value_name = "TAG", requires = "download")]
    platform: Vec<Platform>,
    /// The version of Python on the other host [default: that of --python]
    #[arg(long, value_name = "X.Y", requires = "download")]
    python_version: Option<PythonVersion>,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let task = Task::load(&arguments.task, Plane::Search)?;
    let python = common.interpreter(None)?;
    let tell = |message: &str| text::print_stderr(message);
    let replaces_upstreams =
        arguments.download.is_none() && parlatory_runtime::venv::is_upstreams(&task.dir);
    let done = match &arguments.download {
        Some(folder) => {
            let target = Target {
                platforms: arguments.platform.clone(),
                python_version: arguments.python_version,
            };
            environment::download(&task, &python, folder, &target, &tell)
        }
        None => environment::prepare(&task, &python, arguments.wheels.as_deref(), &tell),
    };
    let prepared = match done {
        Ok(prepared) => prepared,
        Err(PrepareError::Other(error)) => return Err(error.into()),
        Err(PrepareError::Tool(message)) => {
            text::print_stderr(format_args!("error: {message}. Nothing was changed."));
            return Ok(Status::Failed);
        }
    };
    if replaces_upstreams {
        text::print_stderr(
            "This replaced the upstream harness's .venv. To go back to that harness, remove .venv \
             and .agentic_runtime.json.",
        );
    }
    if common.json {
        text::print_json(&prepared)?
    } else {
        print(&prepared, &arguments.task, arguments.download.as_deref())?
    }
    Ok(Status::Completed)
}

fn print(prepared: &Prepared, task: &Path, folder: Option<&Path>) -> io::Result<()> {
    let mut out = io::stdout();
    let rows = prepared
        .wheels
        .iter()
        .map(|wheel| vec![wheel.name.clone(), wheel.version.clone(), wheel.file.clone()]);
    if prepared.wheels.is_empty() {
        writeln!(out, "The task pins no package.")?
    } else {
        Table::print(&["package", "version", "wheel"], &rows.collect::<Vec<_>>())?
    }
    let version = &prepared.python_version;
    let summary = match folder {
        Some(folder) => {
            format!("{} is ready for `prepare --wheels` with Python {version}.", folder.display())
        }
        None => format!("{} is ready, with Python {version}.", task.join(".venv").display()),
    };
    writeln!(out, "\n{}", text::escaped(summary))
}
