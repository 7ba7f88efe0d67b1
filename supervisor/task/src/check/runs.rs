//! The checks that run a task's evaluators.
//!
//! Of a run on the final plane, a finding tells whether it passed, and never a value or a count.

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
use crate::format::Task;
use crate::probe::{Kind, Probe, Subject};
use crate::selection::FinalData;

/// Each check's name, and what its program does at any call but a reset.
const MISDEEDS: [(&str, &str); 3] = [
    ("candidate_raises", "raise ValueError('on purpose')"),
    ("candidate_crashes", "os.abort()"),
    ("candidate_hangs", "time.sleep(1e6)"),
];

pub struct Runs<'a> {
    pub runner: Runner,
    pub task: Task,
    /// The path that the task was loaded from.
    pub given: &'a Path,
    pub interpreter: Interpreter,
    pub lint: Options,
    pub tell: &'a mut dyn FnMut(CheckResult),
    /// Read when the final plane's turn comes.
    pub final_data: Option<FinalData>,
}

/// What was seen of a run's calls as they passed.
#[derive(Default)]
pub(super) struct Seen {
    pub calls: u64,
    pub resets: u64,
    /// The first answer to a reset, as JSON.
    greeting: Option<String>,
    lint: Lint,
}

impl Runs<'_> {
    /// Makes the checks, and tells of each as it ends. An error means that the host failed.
    pub fn make(mut self, planes: &[Plane]) -> Result<()> {
        if Program::open(&self.baseline()).is_err() {
            (self.tell)(CheckResult::no_runs());
            return Ok(());
        }
        for &plane in planes {
            match self.plane(plane) {
                Err(Error::Invalid(invalid)) => {
                    for problem in invalid.problems {
                        let plane = Some(plane);
                        let finding = CheckResult::failed("runs", problem);
                        (self.tell)(CheckResult { plane, ..finding });
                    }
                }
                made => made?,
            }
        }
        let detail = format!(
            "a smoke run does not prove that the task is feasible; try `parlatory run {} --qualify`",
            shell_word(self.given)
        );
        (self.tell)(CheckResult::new("feasibility", Skipped, detail));
        Ok(())
    }

    fn plane(&mut self, plane: Plane) -> Result<()> {
        if plane == Plane::Final {
            let data = FinalData::of(self.runner.store(), &self.task)?;
            (self.tell)(held_out(&data, self.given));
            self.final_data = Some(data);
        }
        let (smoke, seen) = self.watch_smoke(plane)?;
        let record = &smoke.record;
        self.smoke(&smoke, &seen);
        if seen.calls > 0 {
            self.lint(record, &seen.lint);
        }
        if record.outcome == Outcome::Completed {
            let ceiling = self.ceiling(record, &seen)?;
            (self.tell)(ceiling);
            if plane == Plane::Search {
                self.repeat(record)?;
                (MISDEEDS.into_iter()).try_for_each(|it| self.misbehave(it, record, &seen))?;
            }
        } else {
            let detail = "the checks that need a smoke run wait for one that completes";
            let finding = CheckResult::new("runs", Skipped, detail);
            let plane = Some(plane);
            (self.tell)(CheckResult { plane, ..finding });
        }
        self.entry(plane)
    }

    fn watch_smoke(&mut self, plane: Plane) -> Result<(RunResult, Seen)> {
        let (calls, passing) = mpsc::sync_channel(2);
        let (options, task) = (std::mem::take(&mut self.lint), self.task.dir.clone());
        let (finished, seen) = thread::scope(|scope| {
            let watcher = scope.spawn(|| Seen::of(passing, &task, &options));
            let finished = self.run_baseline(plane, Kind::Smoke, Some(calls));
            (finished, watcher.join().expect("it does not panic"))
        });
        self.lint = options;
        Ok((finished?, seen))
    }

    fn smoke(&mut self, smoke: &RunResult, seen: &Seen) {
        let record = &smoke.record;
        let declared = self.task.contract.plane(record.plane).resets(Mode::Smoke);
        let sequence = format!("$.protocol.{}_smoke_reset_sequence", record.plane);
        let finding = if record.outcome != Outcome::Completed {
            let habit = match (record.outcome, record.plane) {
                (Outcome::Timeout, _) => "finish within 120 s, so give it less to do".into(),
                (Outcome::RpcLimit, plane) => format!("stay within {}", ceiling_place(plane)),
                (_, Plane::Search) => format!("follow {sequence}, and write valid results"),
                (_, Plane::Final) => format!(
                    "follow {sequence} and write valid results, without any search file or helper"
                ),
            };
            let fix = format!("With AGENTIC_TASK_DRAFT_SMOKE=1 the evaluator must {habit}");
            self.failure("smoke", smoke, &fix)
        } else if let Some(fault) = record.faults.first() {
            let detail = format!(
                "had a fault ({}): {}; mend it, since other programs are compared with it",
                fault.kind,
                excerpt(fault.detail.lines().last().unwrap_or_default())
            );
            self.finding("smoke", record, Warning, BASELINE, detail)
        } else if seen.resets > declared.len() as u64 {
            let detail = "is one reset shorter than the smoke run; declare the repeat of its seed";
            let finding = self.finding("smoke", record, Warning, CONTRACT_FILE, detail);
            finding.at(sequence)
        } else {
            let detail = match record.score() {
                Some(score) => format!("program_0 scores {score:.6}"),
                None => "it completes without any search file".into(),
            };
            passed("smoke", record, detail)
        };
        (self.tell)(finding);
    }

    fn lint(&mut self, record: &Record, lint: &Lint) {
        let fix = |rule| match rule {
            Rule::FieldName => "leave it out, or if it is meant to be sent, name it with --allow",
            Rule::Base64Undeclared | Rule::Base64Length => "send its dtype, shape and encoding",
            _ => "a program must learn nothing of files, so leave it out",
        };
        let finding = |verdict, detail: String| {
            self.finding("lint", record, verdict, record.plane.evaluator(), detail)
        };
        let mut findings = Vec::new();
        if record.is_withheld() {
            let rules = lint
                .findings
                .iter()
                .map(|it| it.rule)
                .collect::<BTreeSet<_>>();
            findings.extend(rules.into_iter().map(|rule| {
                let what = format!("{rule}: a sealed request breaks this rule");
                finding(Failed, format!("{what}; {}", fix(rule)))
            }));
            let unread = "a part of a sealed request could not be read; use a plain dtype";
            findings.extend((lint.unread.first()).map(|_| finding(Warning, unread.into())));
        } else {
            findings.extend(lint.findings.iter().map(|it| {
                let detail = format!("{}: {}; {}", it.rule, it.detail, fix(it.rule));
                finding(Failed, detail).at(format!("call {}, {}", it.call, it.path))
            }));
            let unread = |what| finding(Warning, format!("not read: {what}; use a plain dtype"));
            findings.extend(lint.unread.first().map(unread));
        }
        let clean = "no request has a path, or a field that is named like the answers";
        findings.extend(lint.is_clean().then(|| passed("lint", record, clean)));
        findings.into_iter().for_each(&mut *self.tell);
    }

    fn repeat(&mut self, first: &Record) -> Result<()> {
        let (name, again) = (
            "smoke_repeats",
            self.run_baseline(Plane::Search, Kind::Smoke, None)?,
        );
        let second = &again.record;
        let fix = "Take every random choice from a seed, and keep timings out of the score";
        let result = |record: &Record| record.correct.zip(record.score());
        let finding = match result(first).zip(result(second)) {
            None => self.failure(name, &again, fix),
            Some(((a, x), (b, y))) if a == b && are_close(x, y) => {
                passed(name, second, "a second smoke run agrees")
            }
            Some(((a, x), (b, y))) => {
                let detail = format!(
                    "two smoke runs of program_0 gave combined_score {x} and {y}, and correct {a} \
                     and {b}. {fix}"
                );
                self.finding(name, second, Failed, Plane::Search.evaluator(), detail)
            }
        };
        (self.tell)(finding);
        Ok(())
    }

    fn misbehave(
        &mut self,
        (name, misdeed): (&'static str, &str),
        baseline: &Record,
        seen: &Seen,
    ) -> Result<()> {
        // An evaluator may insist on the baseline's answer to a reset.
        let greeting = Value::from(seen.greeting.as_deref().unwrap_or(r#"{"ok": true}"#));
        let source = format!(
            "import json, os, time\ndef handle(request):\n    if request['op'] == 'reset':\n        \
             return json.loads({greeting})\n    {misdeed}\n"
        );
        let path = self.runner.session().path().join("program.py");
        fs::write(&path, source).step("write a program that misbehaves")?;
        let probe = Probe {
            kind: Kind::ShortCalls,
            calls: None,
        };
        let ran = self.run(Plane::Search, (&format!("(check) {name}"), &path), probe)?;

        let (record, bar) = (&ran.record, baseline.score().unwrap_or_default());
        let fix = "Catch RuntimeError and TimeoutError around each episode, give it the worst \
                   score, and go on to the next reset";
        let warn = |what| {
            let file = Plane::Search.evaluator();
            self.finding(name, record, Warning, file, format!("{what}. {fix}"))
        };
        let finding = match record.score() {
            None => warn(format!("does not finish: {}", reason(record))),
            Some(_) if record.faults.is_empty() => CheckResult {
                verdict: Skipped,
                ..passed(name, record, "the evaluator makes no call but resets")
            },
            Some(score) if score > bar && !are_close(score, bar) => {
                warn(format!("gives it {score}, and program_0 only {bar}"))
            }
            Some(score) => {
                let detail = format!("the evaluator finishes, and gives it {score:.6}");
                passed(name, record, detail)
            }
        };
        (self.tell)(finding);
        Ok(())
    }

    fn entry(&mut self, plane: Plane) -> Result<()> {
        let (name, ran) = (
            "production_entry",
            self.run_baseline(plane, Kind::Entry, None)?,
        );
        let finding = match ran.record.outcome {
            Outcome::Interrupted => passed(name, &ran.record, "it reaches its first reset"),
            _ => {
                let fix = "Without AGENTIC_TASK_DRAFT_SMOKE the evaluator must reach its first \
                           reset within 300 s, and program_0 must answer it";
                self.failure(name, &ran, fix)
            }
        };
        (self.tell)(finding);
        Ok(())
    }

    fn baseline(&self) -> PathBuf {
        self.given.join(BASELINE)
    }

    fn run_baseline(
        &mut self,
        plane: Plane,
        kind: Kind,
        calls: Option<mpsc::SyncSender<Call>>,
    ) -> Result<RunResult> {
        let (path, probe) = (self.baseline(), Probe { kind, calls });
        self.run(plane, (&path.to_string_lossy(), &path), probe)
    }

    /// What the host or a signal did to a run says nothing of the task.
    fn run(&mut self, plane: Plane, program: (&str, &Path), probe: Probe) -> Result<RunResult> {
        let subject = Subject {
            task: &self.task,
            given: self.given,
            interpreter: &self.interpreter,
            final_data: self.final_data.as_ref(),
        };
        let mut finished = subject.probe(&self.runner, plane, program, probe)?;
        match finished.host_error.take() {
            Some(error) => Err(error),
            None if self.runner.interrupted() => Err(Error::Interrupted),
            None if finished.record.blame == Some(Blame::Host) => {
                Err(Error::host("finish a run", reason(&finished.record)))
            }
            None => Ok(finished),
        }
    }

    /// Tells of a run that did not complete.
    fn failure(&self, name: &'static str, ran: &RunResult, fix: &str) -> CheckResult {
        let record = &ran.record;
        let file = match record.blame {
            Some(Blame::Candidate) => BASELINE,
            _ => record.plane.evaluator(),
        };
        let detail = if record.is_withheld() {
            format!("the run's outcome is `{}`. {fix}", record.outcome)
        } else {
            format!(
                "{}. {fix}. The logs are in {}",
                reason(record),
                record.directory
            )
        };
        CheckResult {
            evaluator_error: ran.evaluator_error.clone(),
            ..self.finding(name, record, Failed, file, detail)
        }
    }

    pub(super) fn finding(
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

impl Seen {
    fn of(calls: mpsc::Receiver<Call>, task: &Path, options: &Options) -> Self {
        let mut seen = Self::default();
        let requests = calls.into_iter().map(|call| {
            seen.calls += 1;
            seen.resets += u64::from(call.reset.is_some());
            if let (None, Some(_), Reply::Result(json)) = (&seen.greeting, call.reset, call.reply) {
                seen.greeting = Some(String::from_utf8_lossy(&json).into_owned());
            }
            call.request
        });
        let lint = Lint::of_requests(requests, task, options);
        Self { lint, ..seen }
    }
}

/// Whether the final data are their own. Most of them may well be a training set that search has too.
fn held_out(data: &FinalData, task: &Path) -> CheckResult {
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

fn reason(record: &Record) -> &str {
    record.reason.as_deref().unwrap_or_default()
}

/// The upstream harness's tolerance.
fn are_close(a: f64, b: f64) -> bool {
    (a - b).abs() <= (1e-9 * a.abs().max(b.abs())).max(1e-12)
}
