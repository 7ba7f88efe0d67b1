//! What a simple task's evaluator has in place of a script of its own.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use parlatory_contract::SimpleTerms;
use parlatory_record::Plane;
use parlatory_runner::Evaluator;
use parlatory_runtime::python::{self, Embedded};
use parlatory_runtime::{CODE_DIRECTORY, embed};
use parlatory_store::Candidates;

use crate::context::TaskContext;

const DRIVER_MODULE: &str = "simple_driver";
const LIBRARY: [Embedded; 7] = [
    embed!("evaluator", "simple_driver.py"),
    embed!("evaluator", "simple_candidate.py"),
    embed!("evaluator", "simple_hidden.py"),
    embed!("evaluator", "simple_reads.py"),
    embed!("evaluator", "wrap_copies.py"),
    embed!("evaluator", "wrap_notes.py"),
    // The settings that `wrap_notes` reads.
    (".wrap.json", "{}"),
];
/// Among the run's own files: the hidden source files that may be helpers, with NUL between them.
const HIDDEN: &str = ".hidden";
/// Kept with a search run, where a contract would have the hashes. Each line starts with one.
pub(crate) const SEARCH_HASHES: &str = "resources/search.sha256";

/// Makes `evaluator` call the task's `evaluate`.
pub(super) fn adapt(
    evaluator: &mut Evaluator,
    context: &TaskContext,
    terms: SimpleTerms,
    plane: Plane,
) {
    let task = &context.task;
    python::add_session(&mut evaluator.tree);
    for (name, text) in LIBRARY {
        evaluator.tree.file(Path::new(CODE_DIRECTORY).join(name), text);
    }
    let data = format!("{}/{}", super::runner::TASK, plane.resources());
    evaluator.tree.directory(&data);
    evaluator.arguments = vec![python::add_main(&mut evaluator.tree, DRIVER_MODULE), data];
    evaluator.imports.fixed = &[DRIVER_MODULE];
    evaluator.arguments.extend(terms.allow_non_finite.then(|| "--allow-non-finite".into()));
    evaluator.arguments.extend(terms.allow_in_place.then(|| "--allow-in-place".into()));
    let is_program = |path: &Path| {
        let path = task.dir.join(path);
        context.candidates.has_path(&path)
            || Candidates::text_of(&path)
                .is_some_and(|it| context.candidates.has_source(&path, &it))
    };
    let unknown = evaluator.hidden_candidates.iter().filter(|it| !is_program(it));
    let unknown: Vec<_> = unknown.map(|it| it.as_os_str().as_bytes()).collect();
    if !unknown.is_empty() {
        evaluator.run_files.files.insert(HIDDEN.into(), unknown.join(&0));
    }
    evaluator.reads_source = true;
    evaluator.how_to_trust = "import it in evaluate.py, or name it there in a string";
    if plane == Plane::Final {
        return;
    }
    let line = |(path, hash)| format!("{hash}  {path:?}\n");
    let hashes: String = task.contract.resources(plane).map(line).collect();
    evaluator.code.add_bytes(SEARCH_HASHES, hashes.as_bytes(), true);
}
