//! Builds a task's `.venv`, and fills a folder of wheels for a host that has no network.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use parlatory_common::{Error, Invalid, Step};
use parlatory_runtime::Interpreter;
use parlatory_runtime::venv::{RECORD_FILE, VENV};
use pep440_rs::Version;
use serde::Serialize;

use super::pins::Pins;
use super::pip::{Pip, PipLocations};
use super::staging::StagingDirectory;
use super::wheels::{SUMS_FILE, Sums, Wheel};
use super::{Target, wheels};
use crate::format::Task;

/// What was installed or downloaded. These names are a stored format.
#[derive(Debug, Serialize)]
pub struct Prepared {
    pub schema_version: u32,
    pub python_version: String,
    pub pins: Vec<String>,
    /// The pinned packages, and all that they need.
    pub wheels: Vec<Wheel>,
}

#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    /// pip or `venv` has said why on standard error. Nothing was changed.
    #[error("{0}")]
    Tool(String),
    #[error(transparent)]
    Other(#[from] Error),
}

type Result<T, E = PrepareError> = std::result::Result<T, E>;

/// Builds a new `.venv` for the task on the Python `base`, from a `folder` or pip's indexes.
///
/// An old one is replaced only at the end. `report` gets each step's name, and any warning.
pub fn prepare(
    task: &Task,
    base: &Interpreter,
    folder: Option<&Path>,
    report: &dyn Fn(&str),
) -> Result<Prepared> {
    let preparation = Preparation::new(task, base, &task.dir, report)?;
    let venv = preparation.staging.path(VENV);
    // By its real path, or the new environment could depend on the one that it replaces.
    let python = base.executable().canonicalize().step("find Python")?;
    let mut make = Command::new(python);
    make.args(["-I", "-m", "venv", "--without-pip"]).arg(&venv);
    preparation.run(&mut make, "Python's venv module failed")?;

    let mut wheels = Vec::new();
    if !preparation.pins.is_empty() {
        let found = PipLocations::find(base)?;
        let (pip, known) = match folder {
            Some(folder) => preparation.choose_from(folder, found)?,
            None => (preparation.fetch(&Target::default(), found, false)?, Sums::new()),
        };
        wheels = wheels::describe(&preparation.saved, &known)?;
        report("Installing the wheels, and compiling their modules.");
        let mut install = pip.offline(&venv.join("bin/python"), "install");
        install.args(["--no-deps", "--compile", "--no-warn-script-location"]);
        // By name, or `pip freeze` would list each under a path that is about to be removed.
        install.arg("--find-links").arg(&preparation.saved);
        install.args(wheels.iter().map(|wheel| format!("{}=={}", wheel.name, wheel.version)));
        preparation.run(&mut install, "pip could not install the wheels")?;
    }

    let prepared = preparation.record(base.record().version, wheels);
    let place = task.dir.join(VENV);
    let finish = || {
        let record = serde_json::to_string_pretty(&prepared)? + "\n";
        fs::write(venv.join(RECORD_FILE), record)?;
        rewrite_venv_paths(&venv, &task.dir)?;
        preparation.staging.replace(&place, &venv)
    };
    finish().step_on("replace", &place)?;
    Ok(prepared)
}

/// Adds to `folder` every wheel that [`prepare`] needs on the `target`, pip's own included.
pub fn download(
    task: &Task,
    python: &Interpreter,
    folder: &Path,
    target: &Target,
    report: &dyn Fn(&str),
) -> Result<Prepared> {
    let preparation = Preparation::new(task, python, folder, report)?;
    let earlier = wheels::sums(folder)?.unwrap_or_default();
    if !preparation.pins.is_empty() {
        preparation.fetch(target, PipLocations::find(python)?, true)?;
    }
    let wheels = wheels::describe(&preparation.saved, &Sums::new())?;
    wheels::add(folder, earlier, &wheels, &preparation.saved).step_on("write to", folder)?;
    let version = target.python_version.map(|version| version.to_string());
    Ok(preparation.record(version.unwrap_or(python.record().version), wheels))
}

struct Preparation<'a> {
    pins: Vec<String>,
    python: &'a Path,
    staging: StagingDirectory,
    /// Where pip saves the wheels that it chooses.
    saved: PathBuf,
    report: &'a dyn Fn(&str),
}

impl<'a> Preparation<'a> {
    fn new(
        task: &Task,
        python: &'a Interpreter,
        directory: &Path,
        report: &'a dyn Fn(&str),
    ) -> Result<Self> {
        // pip is given the pins and never the file, which could name a project to build.
        let pins = Pins::of(task);
        Invalid::unless_empty(pins.problems).map_err(Error::from)?;
        let staging = StagingDirectory::new(directory)?;
        Ok(Self {
            pins: pins.list.into_iter().map(|pin| pin.text).collect(),
            python: python.executable(),
            saved: staging.directory("saved")?,
            staging,
            report,
        })
    }

    /// Saves the wheels from pip's indexes, and `with_pip` its own too. Returns the pip that did it.
    fn fetch(&self, target: &Target, found: PipLocations, with_pip: bool) -> Result<Pip> {
        let pip = Pip(found.installed.or(found.bundled.clone()).ok_or_else(|| self.no_pip())?);
        let mut command = pip.download(self.python, target);
        command.arg("--dest").arg(&self.saved).args(&self.pins);
        if with_pip {
            command.arg("pip");
            // A private index may have no pip.
            if let Some(wheel) = found.bundled {
                command.arg("--find-links").arg(wheel);
            }
        }
        let failure = "pip could not download a wheel for every pin; check the pins, the Python \
                       version and pip's index, or use --wheels DIR where there is no network";
        self.run(&mut command, failure)?;
        Ok(pip)
    }

    /// Saves those of a folder's wheels that this host needs. Returns the folder's hashes too.
    fn choose_from(&self, folder: &Path, found: PipLocations) -> Result<(Pip, Sums)> {
        let shown = folder.display();
        let mut files = wheels::files(folder)?;
        let sums = wheels::sums(folder)?;
        match &sums {
            Some(sums) => {
                (self.report)(&format!("Checking the hashes in {shown}."));
                wheels::verify(folder, sums)?;
                files.retain(|file| sums.contains_key(file));
            }
            None => (self.report)(&format!(
                "warning: {shown} has no {SUMS_FILE}, so no hash is checked"
            )),
        }
        // pip must not see a wheel that was not checked.
        let offered = self.staging.directory("offered")?;
        files.retain(|file| wheels::package(file).is_some());
        for file in &files {
            let wheel = std::path::absolute(folder.join(file));
            wheel
                .and_then(|wheel| symlink(wheel, offered.join(file)))
                .step(format_args!("link to {file}"))?;
        }

        let carried = newest_pip(&files).map(|file| offered.join(file));
        let pip =
            Pip(found.installed.or(found.bundled).or(carried).ok_or_else(|| self.no_pip())?);
        let mut command = pip.offline(self.python, "download");
        command.arg("--find-links").arg(offered);
        command.arg("--dest").arg(&self.saved).args(&self.pins);
        let failure = format!(
            "{shown} lacks a wheel that suits this host, or {SUMS_FILE} does not list it; repeat \
             `prepare --download` with this host's --platform and --python-version"
        );
        self.run(&mut command, &failure)?;
        Ok((pip, sums.unwrap_or_default()))
    }

    fn run(&self, command: &mut Command, failure: &str) -> Result<()> {
        if self.staging.run(command)?.success() {
            Ok(())
        } else {
            Err(PrepareError::Tool(failure.into()))
        }
    }

    fn no_pip(&self) -> Error {
        let cause = format!(
            "{} has neither pip nor ensurepip; name another with --python, or use --wheels with a \
             folder that --download has filled",
            self.python.display()
        );
        Error::host("find pip", cause)
    }

    fn record(&self, python_version: String, wheels: Vec<Wheel>) -> Prepared {
        Prepared { schema_version: 1, python_version, pins: self.pins.clone(), wheels }
    }
}

fn newest_pip(files: &[String]) -> Option<&String> {
    let pips = files.iter().filter_map(|file| {
        let (_, version) = wheels::package(file).filter(|(name, _)| name == "pip")?;
        Some((version.parse::<Version>().ok()?, file))
    });
    pips.max().map(|(_, file)| file)
}

/// Scripts and `activate` name their environment's path. This gives them the one that it will have.
fn rewrite_venv_paths(venv: &Path, task: &Path) -> io::Result<()> {
    // Only the end differs, and each shell quotes the task's own path in its own way.
    let old = venv.strip_prefix(task).expect("it is staged in the task");
    let (old, new) = (old.as_os_str().as_bytes(), VENV.as_bytes());
    let scripts = fs::read_dir(venv.join("bin"))?.map(|entry| Ok(entry?.path()));
    for path in scripts.chain([io::Result::Ok(venv.join("pyvenv.cfg"))]) {
        let path = path?;
        if !path.symlink_metadata()?.is_file() {
            continue;
        }
        let text = fs::read(&path)?;
        let (mut changed, mut done) = (Vec::new(), 0);
        for at in memchr::memmem::find_iter(&text, old) {
            changed.extend([&text[done..at], new].concat());
            done = at + old.len();
        }
        if done > 0 {
            fs::write(path, [&changed, &text[done..]].concat())?;
        }
    }
    Ok(())
}
