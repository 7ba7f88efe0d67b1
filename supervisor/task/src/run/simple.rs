//! What a simple task's evaluator has in place of a script of its own.

use std::fs::{self, File};
use std::path::Path;

use parlatory_common::{Result, Step};
use parlatory_contract::SimpleTerms;
use parlatory_record::Plane;
use parlatory_runner::{Evaluator, Runner};
use parlatory_runtime::python::{self, Embedded};
use parlatory_runtime::{CODE_DIRECTORY, embed};

use crate::format::Task;

const DRIVER: Embedded = embed!("evaluator", "simple_driver.py");
const DRIVER_MODULE: &str = "simple_driver";
const CANDIDATE: Embedded = embed!("evaluator", "simple_candidate.py");
const READS: Embedded = embed!("evaluator", "simple_reads.py");
/// Kept with a search run, where a contract would have the hashes. Each line starts with one.
pub(crate) const SEARCH_HASHES: &str = "resources/search.sha256";

/// Makes `evaluator` call the task's `evaluate`.
pub(super) fn adapt(
    evaluator: &mut Evaluator,
    task: &Task,
    terms: SimpleTerms,
    plane: Plane,
    runner: &Runner,
) -> Result<()> {
    python::add_session(&mut evaluator.tree);
    for (name, text) in [DRIVER, CANDIDATE, READS] {
        evaluator.tree.file(Path::new(CODE_DIRECTORY).join(name), text);
    }
    let data = format!("{}/{}", super::runner::TASK, plane.resources());
    evaluator.tree.directory(&data);
    evaluator.arguments = vec![python::add_main(&mut evaluator.tree, DRIVER_MODULE), data];
    evaluator.imports.fixed = &[DRIVER_MODULE];
    evaluator.arguments.extend(terms.allow_non_finite.then(|| "--allow-non-finite".into()));
    evaluator.reads_source = true;
    evaluator.how_to_trust = "import it in evaluate.py, or name it there in a string";
    if plane == Plane::Final {
        return Ok(());
    }
    let line = |(path, hash)| format!("{hash}  {path:?}\n");
    let hashes: String = task.contract.resources(plane).map(line).collect();
    tempfile::NamedTempFile::new_in(runner.session().path())
        .and_then(|file| {
            fs::write(&file, hashes)?;
            evaluator.code.add(SEARCH_HASHES, File::open(&file)?).map(drop)
        })
        .step("list the task's data in the store")
}
