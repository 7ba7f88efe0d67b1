//! The checks that run a task's evaluators.
//!
//! For a run on the final plane, a result says whether it passed, never a value or a count.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::{fs, thread};

use parlatory_audit::lint::{Lint, Options, Rule};
use parlatory_broker::{Call, Reply};
use parlatory_common::Verdict::{Failed, Passed, Skipped, Warning};
use parlatory_common::{Error, Result, Step, Verdict, excerpt, shell_word};
use parlatory_contract::{BASELINE, CONTRACT_FILE};
use parlatory_record::{Blame, Mode, Outcome, Plane, Record};
use parlatory_runner::{RunResult, Runner};
use parlatory_runtime::Interpreter;
use parlatory_store::Program;
use serde_json::Value;

use super::CheckResult;
use super::probe::ProbeKind;
use crate::final_plane::FinalData;
use crate::format::Task;

/// Each check's name, and what its program does at any call but a reset.
const FAULTY_PROGRAMS: [(&str, &str); 3] = [
    ("candidate_raises", "raise ValueError('on purpose')"),
    ("candidate_crashes", "os.abort()"),
    ("candidate_hangs", "time.sleep(1e6)"),
];

pub struct RunChecks<'a> {
    pub(super) runner: Runner,
    pub(super) task: Task,
    pub(super) given: &'a Path,
    pub(super) interpreter: Interpreter,
    lint: Options,
    report: &'a mut dyn FnMut(CheckResult),
    /// Read when the final plane is checked.
    pub(super) final_data: Option<FinalData>,
}

/// What was observed of a run's calls.
#[derive(Default)]
pub(super) struct CallSummary {
    pub calls: u64,
    pub resets: u64,
    /// The first answer to a reset, as JSON.
    reset_reply: Option<String>,
    lint: Lint,
}

impl<'a> RunChecks<'a> {
    /// `given` is the path that `task` was loaded from. `report` gets each result.
    pub fn new(
        runner: Runner,
        task: Task,
        given: &'a Path,
        interpreter: Interpreter,
        lint: Options,
        report: &'a mut dyn FnMut(CheckResult),
    ) -> Self {
        Self { runner, task, given, interpreter, lint, report, final_data: None }
    }

    /// Runs the checks, and reports each as it ends. An error means that the host failed.
    pub fn run(mut self, planes: &[Plane]) -> Result<()> {
        if Program::open(&self.baseline()).is_err() {
            (self.report)(CheckResult::no_runs());
            return Ok(());
        }
        for &plane in planes {
            match self.check_plane(plane) {
                Err(Error::Invalid(invalid)) => {
                    for problem in invalid.problems {
                        let result = CheckResult::failed("runs", problem);
                        (self.report)(CheckResult { plane: Some(plane), ..result });
                    }
                }
                checked => checked?,
            }
        }
        // A simple task's smoke run is a whole one, so it has nothing more to prove.
        if self.is_simple() {
            return Ok(());
        }
        let detail = format!(
            "a smoke run does not prove that the task is feasible; try `parlatory run {} --qualify`",
            shell_word(self.given)
        );
        (self.report)(CheckResult::new("feasibility", Skipped, detail));
        Ok(())
    }

    pub(super) fn is_simple(&self) -> bool {
        self.task.contract.simple.is_some()
    }

    fn check_plane(&mut self, plane: Plane) -> Result<()> {
        if plane == Plane::Final {
            let data = FinalData::of(self.runner.store(), &self.task)?;
            (self.report)(check_held_out(&data, self.given));
            self.final_data = Some(data);
        }
        let (smoke, summary) = self.watch_smoke(plane)?;
        let record = &smoke.record;
        self.check_smoke(&smoke, &summary);
        if summary.calls > 0 {
            self.check_lint(record, &summary.lint);
        }
        if record.outcome == Outcome::Completed {
            if !self.is_simple() {
                let ceiling = self.check_ceiling(record, &summary)?;
                (self.report)(ceiling);
            }
            if plane == Plane::Search {
                self.check_repeat(record)?;
                for program in FAULTY_PROGRAMS {
                    self.check_faulty_program(program, record, &summary)?;
                }
            }
        } else {
            let detail = "the checks that need a smoke run wait for one that completes";
            let result = CheckResult::new("runs", Skipped, detail);
            (self.report)(CheckResult { plane: Some(plane), ..result });
        }
        if self.is_simple() { Ok(()) } else { self.check_entry(plane) }
    }

    fn watch_smoke(&self, plane: Plane) -> Result<(RunResult, CallSummary)> {
        let (calls, received) = mpsc::sync_channel(2);
        let (task, options) = (&self.task.dir, &self.lint);
        let (finished, summary) = thread::scope(|scope| {
            let watcher = scope.spawn(|| CallSummary::of(received, task, options));
            let finished = self.run_baseline(plane, ProbeKind::Smoke, Some(calls));
            (finished, watcher.join().expect("it does not panic"))
        });

        Ok((finished?, summary))
    }

    fn check_smoke(&mut self, smoke: &RunResult, summary: &CallSummary) {
        let record = &smoke.record;
        let declared = self.task.contract.plane(record.plane).resets(Mode::Smoke);
        let sequence = format!("$.protocol.{}_smoke_reset_sequence", record.plane);
        let result = if record.outcome != Outcome::Completed && self.is_simple() {
            let fix = "`evaluate` must return a score for program_0, within the task's limits";
            self.failure("smoke", smoke, fix)
        } else if record.outcome != Outcome::Completed {
            let requirement = match (record.outcome, record.plane) {
                (Outcome::Timeout, _) => "finish within 120 s, so give it less to do".into(),
                (Outcome::RpcLimit, plane) => format!("stay within {}", ceiling_place(plane)),
                (_, Plane::Search) => format!("follow {sequence}, and write valid results"),
                (_, Plane::Final) => format!(
                    "follow {sequence} and write valid results, without any search file or helper"
                ),
            };
            let fix = format!("With AGENTIC_TASK_DRAFT_SMOKE=1 the evaluator must {requirement}");
            self.failure("smoke", smoke, &fix)
        } else if let Some(fault) = record.faults.first() {
            let detail = format!(
                "had a fault ({}): {}; fix it, since other programs are compared with it",
                fault.kind,
                excerpt(fault.detail.lines().last().unwrap_or_default())
            );
            self.result("smoke", record, Warning, BASELINE, detail)
        } else if summary.resets > declared.len() as u64 && !self.is_simple() {
            let detail = "is one reset shorter than the smoke run; declare the repeat of its seed";
            let result = self.result("smoke", record, Warning, CONTRACT_FILE, detail);
            result.at(sequence)
        } else {
            let detail = match record.score() {
                Some(score) => format!("program_0 scores {score:.6}"),
                None => "it completes, and needs none of the search plane's files".into(),
            };
            passed("smoke", record, detail)
        };
        (self.report)(result);
    }

    fn check_lint(&mut self, record: &Record, lint: &Lint) {
        let fix = |rule| match rule {
            Rule::FieldName => "leave it out, or if it is meant to be sent, name it with --allow",
            Rule::Base64Undeclared | Rule::Base64Length => "send its dtype, shape and encoding",
            _ => "a program must learn nothing of files, so leave it out",
        };
        let result = |verdict, detail: String| {
            self.result("lint", record, verdict, self.task.contract.evaluator(record.plane), detail)
        };
        let mut results = Vec::new();
        if record.is_withheld() {
            let rules: BTreeSet<_> = lint.findings.iter().map(|it| it.rule).collect();
            results.extend(rules.into_iter().map(|rule| {
                let what = format!("{rule}: a sealed request breaks this rule");
                result(Failed, format!("{what}; {}", fix(rule)))
            }));
            let unread = "a part of a sealed request could not be read; use a plain dtype";
            results.extend(lint.unread.first().map(|_| result(Warning, unread.into())));
        } else {
            results.extend(lint.findings.iter().map(|it| {
                let detail = format!("{}: {}; {}", it.rule, it.detail, fix(it.rule));
                result(Failed, detail).at(format!("call {}, {}", it.call, it.path))
            }));
            let unread = |what| result(Warning, format!("not read: {what}; use a plain dtype"));
            results.extend(lint.unread.first().map(unread));
        }
        let clean = "no request has a path, or a field that is named like the answers";
        results.extend(lint.is_clean().then(|| passed("lint", record, clean)));
        results.into_iter().for_each(&mut *self.report);
    }

    fn check_repeat(&mut self, first: &Record) -> Result<()> {
        let name = "smoke_repeats";
        let again = self.run_baseline(Plane::Search, ProbeKind::Smoke, None)?;
        let second = &again.record;
        let fix = "Take every random choice from a seed, and keep timings out of the score";
        let outcome = |record: &Record| record.correct.zip(record.score());
        let result = match outcome(first).zip(outcome(second)) {
            None => self.failure(name, &again, fix),
            Some(((a, x), (b, y))) if a == b && are_close(x, y) => {
                passed(name, second, "a second smoke run agrees")
            }
            Some(((a, x), (b, y))) => {
                let detail = format!(
                    "two smoke runs of program_0 gave combined_score {x} and {y}, and correct {a} \
                     and {b}. {fix}"
                );
                self.result(name, second, Failed, Plane::Search.evaluator(), detail)
            }
        };
        (self.report)(result);
        Ok(())
    }

    fn check_faulty_program(
        &mut self,
        (name, statement): (&'static str, &str),
        baseline: &Record,
        summary: &CallSummary,
    ) -> Result<()> {
        // An evaluator may insist on the baseline's answer to a reset.
        let reset_reply = Value::from(summary.reset_reply.as_deref().unwrap_or(r#"{"ok": true}"#));
        let source = if self.is_simple() {
            format!(
                "import os, time\ndef fail(*args, **kwargs):\n    {statement}\n\
                 def __getattr__(name):\n    return fail\nif __name__ == '__main__':\n    fail()\n"
            )
        } else {
            format!(
                "import json, os, time\ndef handle(request):\n    if request['op'] == 'reset':\n        \
                 return json.loads({reset_reply})\n    {statement}\n"
            )
        };
        let path = self.runner.session().path().join("program.py");
        fs::write(&path, source).step("write a program that misbehaves")?;
        let label = format!("(check) {name}");
        let ran = self.probe(Plane::Search, (&label, &path), ProbeKind::ShortCalls, None)?;

        let record = &ran.record;
        let baseline_score = baseline.score().unwrap_or_default();
        let fix = if self.is_simple() {
            "Catch candidate.Fault around each episode, and give it the worst score"
        } else {
            "Catch RuntimeError and TimeoutError around each episode, give it the worst score, and \
             go on to the next reset"
        };
        let warn = |what| {
            let file = Plane::Search.evaluator();
            self.result(name, record, Warning, file, format!("{what}. {fix}"))
        };
        let result = match record.score() {
            None => warn(format!("does not finish: {}", reason(record))),
            Some(_) if record.faults.is_empty() && !self.is_simple() => CheckResult {
                verdict: Skipped,
                ..passed(name, record, "the evaluator makes no call but resets")
            },
            Some(score) if score > baseline_score && !are_close(score, baseline_score) => {
                warn(format!("gives it {score}, and program_0 only {baseline_score}"))
            }
            Some(score) => {
                let detail = format!("the evaluator finishes, and gives it {score:.6}");
                passed(name, record, detail)
            }
        };
        (self.report)(result);
        Ok(())
    }

    fn check_entry(&mut self, plane: Plane) -> Result<()> {
        let name = "production_entry";
        let ran = self.run_baseline(plane, ProbeKind::Entry, None)?;
        let result = match ran.record.outcome {
            Outcome::Interrupted => passed(name, &ran.record, "it reaches its first reset"),
            _ => {
                let fix = "Without AGENTIC_TASK_DRAFT_SMOKE the evaluator must reach its first \
                           reset within 300 s, and program_0 must answer it";
                self.failure(name, &ran, fix)
            }
        };
        (self.report)(result);
        Ok(())
    }

    fn baseline(&self) -> PathBuf {
        self.given.join(BASELINE)
    }

    fn run_baseline(
        &self,
        plane: Plane,
        kind: ProbeKind,
        calls: Option<mpsc::SyncSender<Call>>,
    ) -> Result<RunResult> {
        let path = self.baseline();
        self.probe(plane, (&path.to_string_lossy(), &path), kind, calls)
    }

    /// The result for a run that did not complete.
    fn failure(&self, name: &'static str, ran: &RunResult, fix: &str) -> CheckResult {
        let record = &ran.record;
        let file = match record.blame {
            Some(Blame::Candidate) => BASELINE,
            _ => self.task.contract.evaluator(record.plane),
        };
        let detail = if record.is_withheld() {
            format!("the run's outcome is `{}`. {fix}", record.outcome)
        } else {
            format!("{}. {fix}. The logs are in {}", reason(record), record.directory)
        };
        CheckResult {
            evaluator_error: ran.evaluator_error.clone(),
            ..self.result(name, record, Failed, file, detail)
        }
    }

    pub(super) fn result(
        &self,
        name: &'static str,
        record: &Record,
        verdict: Verdict,
        file: &str,
        detail: impl Into<String>,
    ) -> CheckResult {
        CheckResult {
            verdict,
            file: Some(self.given.join(file).display().to_string()),
            ..passed(name, record, detail)
        }
    }
}

impl CallSummary {
    fn of(calls: mpsc::Receiver<Call>, task: &Path, options: &Options) -> Self {
        let mut summary = Self::default();
        let requests = calls.into_iter().map(|call| {
            summary.calls += 1;
            summary.resets += u64::from(call.reset.is_some());
            if let (None, Some(_), Reply::Result(body)) =
                (&summary.reset_reply, call.reset, call.reply)
            {
                summary.reset_reply = Some(parlatory_audit::plain_text(&body));
            }
            (call.method, call.request)
        });
        let lint = Lint::of_requests(requests, task, options);
        Self { lint, ..summary }
    }
}

/// Checks that the final data are not a copy. Both planes may share a large training set.
fn check_held_out(data: &FinalData, task: &Path) -> CheckResult {
    let (verdict, detail) = if data.is_copy {
        let detail = "is a copy of the search data, so a result on it would not be eligible for \
                      publication; put data there that search has never had. A file that both planes \
                      need belongs outside resources/";
        (Failed, detail)
    } else if data.shared > 0.5 {
        let detail = "is mostly in the search data too; see that only the rest is scored";
        (Warning, detail)
    } else {
        (Passed, "the final data are no copy of the search data")
    };
    CheckResult {
        plane: Some(Plane::Final),
        file: (verdict != Passed)
            .then(|| task.join(Plane::Final.resources()).display().to_string()),
        ..CheckResult::new("held_out", verdict, detail)
    }
}

fn passed(name: &'static str, record: &Record, detail: impl Into<String>) -> CheckResult {
    CheckResult {
        plane: Some(record.plane),
        run_id: Some(record.run_id.clone()),
        ..CheckResult::new(name, Passed, detail)
    }
}

pub(super) fn ceiling_place(plane: Plane) -> String {
    format!("$.compute.{plane}.max_candidate_rpc_calls")
}

pub(super) fn reason(record: &Record) -> &str {
    record.reason.as_deref().unwrap_or_default()
}

/// The upstream harness's tolerance.
fn are_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= (1e-9 * a.abs().max(b.abs())).max(1e-12)
}
