//! The files that the two jails of a kernel run see.

use std::path::Path;
use std::{fs, io};

use parlatory_benchmarks::BenchmarkScript;
use parlatory_evaluator::script::{DIRECTORY, RUNTIME};
use parlatory_evaluator_base::Bundle;
use parlatory_runner::Files;
use parlatory_runtime::{Interpreter, PythonRuntime, embed};
use serde::Serialize;

/// Where the program of a kernel run has the source of its bundle.
pub const BUNDLE_SOURCE: &str = "src/bundle.py";
const PROGRAM: &str = include_str!("../../../candidate-runtime/candidate/kernel_program.py");

/// The job's `files` and, if it runs a benchmark's Python, the files that its split may see.
pub fn task_files(files: &[(&str, Vec<u8>)], script: Option<&BenchmarkScript>) -> Files {
    let mut all = Files::new();
    if let Some(script) = script {
        all.extend(RUNTIME.map(|(name, text)| (name.into(), text.into())));
        let own = script.files.iter();
        all.extend(own.map(|(name, bytes)| (Path::new(DIRECTORY).join(name), bytes.to_vec())));
    }
    all.extend(files.iter().map(|(name, bytes)| (name.into(), bytes.to_vec())));
    all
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
