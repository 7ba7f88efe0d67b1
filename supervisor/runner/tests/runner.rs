//! One runner against the real kernel: a language that it has never heard of, a run that is
//! cancelled, and more runs after that.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::mpsc;
use std::{env, fs, thread};

use parlatory_broker::{Call, Reply, Resets};
use parlatory_jail::{JailSpec, Tree};
use parlatory_record::{Compute, Conditions, Kind, Mode, Outcome, Plane, Policy, Record, Runtime};
use parlatory_runner::{Cancel, Evaluator, Host, PROXY_PATH, RunOptions, RunSpec, Runner};
use parlatory_runtime::{CandidateRuntime, Interpreter, Invocation};
use parlatory_store::results::Results;
use parlatory_store::{Program, ResultFile, Store};

const EVALUATOR: &str = r#"
import runpy, sys
handle = runpy.run_path(sys.argv[1])["handle"]
handle({"op": "reset", "seed": 0})
handle({"op": sys.argv[2]})
"#;

const PROGRAM: &str = r#"
while read -r line; do
    case $line in *hang*) sleep 1000 ;; esac
    echo '"from sh"'
done
"#;

const PROGRAM_SPEC: &str = r#"
schema_version = 1
code_root = "src"
integration.kind = "test"
entrypoint = { path = "program.sh", language = "sh", type = "script" }
"#;

struct Shell;

impl CandidateRuntime for Shell {
    fn describe(&self) -> Runtime {
        Runtime { language: "sh".into(), toolchain: None, build: None, build_error: None }
    }

    fn install(&self, jail: &mut JailSpec, _: &[PathBuf]) {
        jail.command = vec!["/bin/sh".into()];
    }

    fn invocation(&self, entrypoint: &Path, _: &parlatory_jail::Limits) -> Invocation {
        Invocation { process: vec![entrypoint.display().to_string()], worker: None }
    }
}

/// Resets the program, and sends it one `request`.
fn run(
    runner: &Runner,
    python: &Interpreter,
    program: &Path,
    request: &str,
    options: RunOptions<'_>,
) -> Record {
    let mut tree = Tree::default();
    tree.file("/evaluate.py", EVALUATOR);
    let evaluator = Evaluator {
        arguments: ["/evaluate.py", PROXY_PATH, request].map(Into::into).into(),
        tree,
        ..Evaluator::default()
    };
    let judge = |_: &[ResultFile]| {
        Ok(Results { metrics: Default::default(), correct: true, feasible: None })
    };
    let spec = RunSpec {
        kind: Kind::Task,
        plane: Plane::Search,
        mode: Mode::Production,
        task: "test",
        program: "program.sh",
        evaluator: &evaluator,
        interpreter: python,
        judge: &judge,
        snapshot: &runner.session().snapshot(&Program::open(program).unwrap()).unwrap(),
        runtime: &Shell,
        policy: runner.policy(),
        compute: Compute {
            evaluator_gpus: 0,
            candidate_gpus: 0,
            cpu_cores: 1,
            memory_gb: 1,
            wall_clock_seconds: 120,
            max_calls: 2,
        },
        resets: Resets::Open { limit: 1 },
        conditions: &Conditions::default(),
        inputs: &runner.inputs(python, &[]),
        hidden: &[],
        options,
    };
    runner.run(&spec).unwrap().record
}

fn main() -> ExitCode {
    if env::args().nth(1).is_some_and(|it| it == parlatory_jail::LAUNCHER_ARGUMENT) {
        return parlatory_jail::launcher_main();
    }
    let top = tempfile::tempdir().unwrap();
    let program = &top.path().join("program");
    fs::create_dir_all(program.join("src")).unwrap();
    fs::write(program.join("program_spec.toml"), PROGRAM_SPEC).unwrap();
    fs::write(program.join("src/program.sh"), PROGRAM).unwrap();
    let host = Host::new(Policy::default());
    let python = &Interpreter::find(None, None).unwrap();
    let runner = &Runner::new(host, Store::create(&top.path().join("store")).unwrap()).unwrap();

    let honest_run = || {
        let replies = RefCell::new(Vec::new());
        let observer = |call: &Call| {
            replies.borrow_mut().push(call.reply.clone());
            ControlFlow::Continue(())
        };
        let options = RunOptions { observer: Some(&observer), ..RunOptions::default() };
        let record = run(runner, python, program, "hello", options);
        assert_eq!(record.outcome, Outcome::Completed, "{:?}", record.reason);
        assert_eq!(record.runtimes.candidate, Some(Shell.describe()));
        assert_eq!(replies.take(), vec![Reply::Result(r#""from sh""#.into()); 2]);
    };

    let cancel = Cancel::default();
    let (was_reset, wait_for_reset) = mpsc::channel();
    thread::scope(|scope| {
        let hanging = scope.spawn(|| {
            let was_reset = was_reset;
            let observer = |_: &Call| {
                _ = was_reset.send(());
                ControlFlow::Continue(())
            };
            let options = RunOptions {
                observer: Some(&observer),
                cancel: cancel.clone(),
                ..RunOptions::default()
            };
            run(runner, python, program, "hang", options)
        });
        wait_for_reset.recv().unwrap();
        honest_run();
        assert!(!hanging.is_finished());
        cancel.cancel();
        let record = hanging.join().unwrap();
        assert_eq!((record.outcome, record.blame), (Outcome::Interrupted, None));
        assert_eq!(record.reason.as_deref(), Some("the run was cancelled"));
        assert!(record.transcript_head.is_some());
    });
    honest_run();
    ExitCode::SUCCESS
}
