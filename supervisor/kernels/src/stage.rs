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
        for parent in name.ancestors().skip(1) {
            open(&directory.join(parent), 0o755)?;
        }
        io::Result::Ok(())
    };
    if let Some(script) = script {
        for (name, text) in RUNTIME {
            write(Path::new(name), text.as_bytes())?;
        }
        for (name, bytes) in &script.files {
            write(&Path::new(DIRECTORY).join(name), bytes)?;
        }
    }
    for (name, bytes) in files {
        write(Path::new(name), bytes)?;
    }
    Ok(())
}

pub fn to_json(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("its keys are strings")
}

pub fn write_program(directory: &Path, bundle: &Bundle) -> io::Result<()> {
    fs::create_dir_all(directory.join("src"))?;
    fs::write(directory.join("src/program.py"), PROGRAM)?;
    fs::write(directory.join(BUNDLE_SOURCE), &bundle.source)?;
    let parameters = bundle.parameters.encode();
    fs::write(directory.join("src/parameters.json"), parameters)
}

/// Python, with the modules that a bundle's program imports.
pub fn runtime(interpreter: &Interpreter) -> PythonRuntime<'_> {
    let libraries = &[
        embed!("candidate", "kernel_adapter.py"),
        embed!("candidate", "kernel_bundle.py"),
        embed!("candidate", "kernel_rules.py"),
    ];
    PythonRuntime { interpreter, libraries }
}
