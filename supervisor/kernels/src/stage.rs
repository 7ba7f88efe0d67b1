//! The files that the two jails of a kernel run see.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use parlatory_benchmarks::BenchmarkScript;
use parlatory_evaluator::script::{DIRECTORY, RUNTIME};
use parlatory_evaluator_base::Bundle;
use parlatory_runtime::{Interpreter, PythonRuntime, embed};
use serde::Serialize;

/// Where the program of a kernel run has the source of its bundle.
pub const BUNDLE_SOURCE: &str = "src/bundle.py";
const PROGRAM: &str = include_str!("../../../candidate-runtime/candidate/kernel_program.py");

/// The job's `files` and, if it runs a benchmark's Python, the files that its split may see.
pub fn write_task(
    directory: &Path,
    files: &[(&str, Vec<u8>)],
    script: Option<&BenchmarkScript>,
) -> io::Result<()> {
    let write = |name: &Path, bytes: &[u8]| {
        let file = directory.join(name);
        fs::create_dir_all(file.parent().unwrap_or(directory))?;
        fs::write(&file, bytes)?;
        // The jail may have a uid of its own, whatever the umask is. The directory above is private.
        let open = |path: &Path, mode| fs::set_permissions(path, Permissions::from_mode(mode));
        open(&file, 0o644)?;
        name.ancestors()
            .skip(1)
            .try_for_each(|parent| open(&directory.join(parent), 0o755))
    };
    if let Some(script) = script {
        for (name, text) in RUNTIME {
            write(Path::new(name), text.as_bytes())?;
        }
        for (name, bytes) in &script.files {
            write(&Path::new(DIRECTORY).join(name), bytes)?;
        }
    }
    files
        .iter()
        .try_for_each(|(name, bytes)| write(Path::new(name), bytes))
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("its keys are strings")
}

pub fn write_program(directory: &Path, bundle: &Bundle) -> io::Result<()> {
    let parameters = bundle.parameters.encode();
    fs::create_dir_all(directory.join("src"))?;
    let files = [
        ("src/program.py", PROGRAM),
        (BUNDLE_SOURCE, bundle.source.as_str()),
        ("src/parameters.json", &parameters),
    ];
    files
        .into_iter()
        .try_for_each(|(name, text)| fs::write(directory.join(name), text))
}

/// Python, with the modules that a bundle's program imports.
pub fn runtime(interpreter: &Interpreter) -> PythonRuntime<'_> {
    let libraries = &[
        embed!("candidate", "kernel_adapter.py"),
        embed!("candidate", "kernel_bundle.py"),
        embed!("candidate", "kernel_rules.py"),
    ];
    PythonRuntime {
        interpreter,
        libraries,
    }
}
