//! What a simple task's evaluator has in place of a script of its own.

use std::collections::BTreeSet;
use std::path::Path;

use parlatory_audit::StoredRun;
use parlatory_contract::SimpleTerms;
use parlatory_record::Plane;
use parlatory_runner::Evaluator;
use parlatory_runtime::python::{self, Embedded};
use parlatory_runtime::{CODE_DIRECTORY, embed};
use serde_json::json;

use super::TaskRunner;
use super::runner::TASK;
use crate::format::Task;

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
/// Where the driver makes the placeholders, and the run's file that names them.
const PLACEHOLDERS: (&str, &str) = ("/dev/shm/.hidden", ".hidden");
/// Each costs every run some time, so further files share one, which an error calls `OTHERS`.
const MAX_PLACEHOLDERS: usize = 100;
const OTHERS: &str = "a source file";
/// Kept with a run: the paths of the hidden files that its evaluator could list.
pub(crate) const HIDDEN_NAMES: &str = "resources/hidden.json";
/// Kept with a search run, where a contract would have the hashes. Each line starts with one.
pub(crate) const SEARCH_HASHES: &str = "resources/search.sha256";

/// Makes `evaluator` call the task's `evaluate`.
pub(super) fn adapt(evaluator: &mut Evaluator, task: &Task, terms: SimpleTerms, plane: Plane) {
    python::add_session(&mut evaluator.tree);
    for (name, text) in LIBRARY {
        evaluator.tree.file(Path::new(CODE_DIRECTORY).join(name), text);
    }
    let data = format!("{TASK}/{}", plane.resources());
    evaluator.tree.directory(&data);
    evaluator.arguments = vec![python::add_main(&mut evaluator.tree, DRIVER_MODULE), data];
    evaluator.imports.fixed = &[DRIVER_MODULE];
    evaluator.arguments.extend(terms.allow_non_finite.then(|| "--allow-non-finite".into()));
    evaluator.arguments.extend(terms.allow_in_place.then(|| "--allow-in-place".into()));
    evaluator.reads_source = true;
    evaluator.how_to_trust = "import it in evaluate.py, or name it there in a string";
    if plane == Plane::Final {
        return;
    }
    let line = |(path, hash)| format!("{hash}  {path:?}\n");
    let hashes: String = task.contract.resources(plane).map(line).collect();
    evaluator.code.add_bytes(SEARCH_HASHES, hashes.as_bytes(), true);
}

impl TaskRunner<'_> {
    /// Lets a simple task's evaluator list its hidden source files, as links to placeholders. It gets
    /// none that is new since the run `as_in`, so that such a file cannot change the outcome.
    pub(crate) fn list_hidden(&mut self, as_in: Option<&StoredRun>) {
        let (task, evaluator) = (&self.context.task, &mut self.evaluator);
        if task.contract.simple.is_none() {
            return;
        }
        let earlier = as_in.and_then(hidden_names);
        let shadows_library = |path: &str| {
            let module = path.strip_suffix("/__init__.py").or(path.strip_suffix(".py"));
            module.is_some_and(|it| !it.contains('/') && self.interpreter.is_library(it, &task.dir))
        };
        let names = evaluator.hidden_candidates.iter().filter_map(|it| it.to_str());
        let names = names.filter(|&it| earlier.as_ref().is_none_or(|then| then.contains(it)));
        let names: Vec<_> = names.filter(|it| !shadows_library(it)).collect();
        if names.is_empty() {
            return;
        }
        let mut targets = BTreeSet::new();
        for &name in &names {
            let target = if targets.len() < MAX_PLACEHOLDERS { name } else { OTHERS };
            evaluator.tree.link(Path::new(TASK).join(name), Path::new(PLACEHOLDERS.0).join(target));
            targets.insert(target);
        }
        let [names, targets] = [json!(names), json!(targets)].map(|it| it.to_string().into_bytes());
        evaluator.code.add_bytes(HIDDEN_NAMES, &names, true);
        evaluator.run_files.files.insert(PLACEHOLDERS.1.into(), targets);
    }
}

/// `None` if the store no longer has them.
fn hidden_names(run: &StoredRun) -> Option<BTreeSet<String>> {
    match run.evaluator_code().ok()?.iter().find(|it| it.path == HIDDEN_NAMES) {
        Some(file) => serde_json::from_slice(&run.read(file, usize::MAX).ok()??).ok(),
        None => Some(BTreeSet::new()),
    }
}
