//! Our Python code for both jails, and what their fork servers import.

use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use parlatory_common::Result;
use parlatory_jail::{JailSpec, Limits, Tree};
use parlatory_record::{Runtime, Start};
use parlatory_runner::Evaluator;
use parlatory_runtime::python::{CODEC, Embedded, HELPERS};
use parlatory_runtime::{
    CandidateRuntime, EvaluatorImports, Interpreter, Invocation, Launch, PythonRuntime, Server,
    embed,
};

const EVALUATOR_FILES: [Embedded; 24] = [
    embed!("evaluator", "grade_calls.py"),
    embed!("evaluator", "grade_checkers.py"),
    embed!("evaluator", "grade_collect.py"),
    embed!("evaluator", "grade_compare.py"),
    embed!("evaluator", "grade_context.py"),
    embed!("evaluator", "grade_draws.py"),
    embed!("evaluator", "grade_driver.py"),
    embed!("evaluator", "grade_evalplus.py"),
    embed!("evaluator", "grade_files.py"),
    embed!("evaluator", "grade_link.py"),
    embed!("evaluator", "grade_names.py"),
    embed!("evaluator", "grade_objects.py"),
    embed!("evaluator", "grade_programs.py"),
    embed!("evaluator", "grade_reach.py"),
    embed!("evaluator", "grade_remote.py"),
    embed!("evaluator", "grade_tests.py"),
    embed!("evaluator", "grade_usage.py"),
    embed!("evaluator", "wrap_files.py"),
    embed!("evaluator", "wrap_frames.py"),
    embed!("evaluator", "wrap_notes.py"),
    embed!("evaluator", "wrap_patches.py"),
    embed!("evaluator", "wrap_seeds.py"),
    embed!("evaluator", "wrap_streams.py"),
    HELD,
];
const CANDIDATE_FILES: [Embedded; 4] = [
    embed!("candidate", "grade_adapter.py"),
    embed!("candidate", "grade_prelude.py"),
    embed!("candidate", "grade_setup.py"),
    HELD,
];
const HELD: Embedded = embed!("shared", "grade_held.py");
/// What `wrap_notes.py` reads for the modules above. A test has no folder and shares no module.
const WRAP_SETTINGS: (&str, &str) = (
    "/broker-code/.wrap.json",
    r#"{"shared": [], "shared_paths": {}, "copied": [], "writable": []}"#,
);
/// Each jail compiles this anew, so it only imports what the server has compiled.
const MAIN: &str = "/grade/main.py";

const EVALUATOR_MODULES: &[&str] = &["grade_driver", "copy", "random", "string"];
const CANDIDATE_MODULES: &[&str] = &["grade_adapter", "grade_prelude", "array"];

/// Covers all that can change a verdict on our side.
static DIGEST: LazyLock<String> = LazyLock::new(|| {
    let texts: String =
        EVALUATOR_FILES.iter().chain(&CANDIDATE_FILES).chain(&CODEC).map(|it| it.1).collect();
    parlatory_record::digest(texts.as_bytes())
});

/// The evaluator of every problem, without a problem.
pub fn evaluator() -> Evaluator {
    let mut tree = Tree::default();
    add(&mut tree, &EVALUATOR_FILES, "from grade_driver import main\nmain()\n");
    tree.file(WRAP_SETTINGS.0, WRAP_SETTINGS.1);
    Evaluator {
        imports: EvaluatorImports { fixed: EVALUATOR_MODULES, sources: None },
        // So that a test meets the items of a set in the same order in a replay.
        environment: [("PYTHONHASHSEED".into(), "0".into())].into(),
        arguments: vec![MAIN.into()],
        tree,
        digest: DIGEST.clone(),
        ..Evaluator::default()
    }
}

fn add(tree: &mut Tree, files: &[Embedded], main: &'static str) {
    for (name, text) in files {
        tree.file(Path::new(HELPERS).join(name), *text);
    }
    tree.file(MAIN, main);
}

/// Runs a Python sample as a whole process, or lets tests call its functions.
pub struct SampleRuntime<'a>(PythonRuntime<'a>);

impl<'a> SampleRuntime<'a> {
    pub fn new(interpreter: &'a Interpreter) -> Self {
        Self(PythonRuntime::new(interpreter))
    }
}

impl CandidateRuntime for SampleRuntime<'_> {
    fn describe(&self) -> Runtime {
        self.0.describe()
    }

    fn install(&self, jail: &mut JailSpec, hidden: &[PathBuf]) {
        self.0.install(jail, hidden);
        add(&mut jail.tree, &CANDIDATE_FILES, "from grade_adapter import handle\n");
    }

    fn invocation(&self, entrypoint: &Path, limits: &Limits) -> Invocation {
        let worker = self.0.invocation(MAIN.as_ref(), limits).worker;
        Invocation { worker, ..self.0.invocation(entrypoint, limits) }
    }

    fn start(&self, launch: &Launch<'_>) -> Result<(Arc<Server>, Start)> {
        self.0.start_with(CANDIDATE_MODULES, launch)
    }
}
