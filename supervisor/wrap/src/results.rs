//! What a search tool is told of a run. A model reads it, so it quotes no call and no log.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use parlatory_broker::FaultKind;
use parlatory_common::files::{AtomicFile, DEFAULT_MODE};
use parlatory_common::{Result, Step};
use parlatory_record::{Blame, Outcome, Record, digest};
use parlatory_runner::{Judgement, RunResult};
use parlatory_store::ResultFile;
use parlatory_store::results::Results;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::missing::{Sought, Surroundings};

const REPORT: &str = "report.json";
/// The evaluator's own `--results_dir`, among the results.
const EVALUATOR_FILES: &str = "analysis/";
const METRICS: &str = "metrics.json";
const CORRECT: &str = "correct.json";
const ARTIFACTS: &str = "artifacts.json";
/// The member of `correct.json` by which a later evaluation knows that file for ours.
const ARTIFACTS_DIGEST: &str = "artifacts_digest";
/// Shinka holds these open in the results directory.
const JOB_LOGS: [&str; 2] = ["job_log.out", "job_log.err"];
const SCORE: &str = "combined_score";
const FEEDBACK: &str = "text_feedback";
const CHANGED: &str = "the program changed an argument in a call that returned a value, and the \
    evaluator kept its own copy; if it is meant to see such changes, add --allow-in-place";
const INEXACT: &str = "the evaluator timed calls whose time is largely that of passing them, so \
    those timings are too long; its score does not seem to come from them";

const UNNAMED: &str = "the program looks for a file or a module which its jail lacks; \
    `parlatory audit show RUN` names it, and if the program may use it, add it with --share";

/// What an evaluation did that bears on how near its score is to the native one.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct Observed {
    /// The evaluator gave no score, so it is the mean of the metrics.
    pub mean: bool,
    /// The program changed an argument, of which the evaluator kept its own copy.
    pub changed: bool,
    pub seeded: bool,
    /// The evaluator read a clock around calls, and our overhead was much of such a timing.
    pub timed: bool,
    pub inexact: bool,
}

/// What `wrap_report.py` makes of the evaluator's results.
#[derive(Deserialize)]
pub(super) struct DriverReport {
    metrics: Map<String, Value>,
    /// Why the program gets the worst score.
    failure: Option<String>,
    /// Whose fault it is that there is no result at all.
    blame: Option<Blame>,
    /// The evaluator's own words for what was wrong.
    error: Option<String>,
    observed: Observed,
    missing: Vec<(Sought, String)>,
    /// What the program looked for in vain.
    sought: Vec<(Sought, String)>,
    /// What to do about those.
    #[serde(skip)]
    advice: Vec<String>,
    /// The advice that a model is not given.
    #[serde(skip)]
    unnamed: Vec<String>,
    /// What the evaluator changed in its folder or its working directory.
    lost: Vec<String>,
    /// What may have made the score differ from the native one.
    warnings: Vec<String>,
    /// Whether the driver wrote `artifacts.json`, and not the evaluator.
    has_artifacts: bool,
}

impl DriverReport {
    pub fn read(files: &[ResultFile], host: &Surroundings<'_>) -> Result<Self, (Blame, String)> {
        let file = files.iter().find(|file| file.path == REPORT);
        let mut report: Self = serde_json::from_slice(file.map_or(&[], |file| &file.bytes))
            .map_err(|error| (Blame::Evaluator, format!("{REPORT}: {error}")))?;
        let mut blame = None;
        for lack in report.missing.iter().filter_map(|(sought, name)| host.explain(*sought, name)) {
            blame = blame.or(lack.blame);
            if !report.advice.contains(&lack.advice) {
                report.advice.push(lack.advice);
            }
        }
        // To name them all would let a program try hundreds of names, and learn which exist.
        for (at, (sought, name)) in report.sought.iter().enumerate() {
            let Some(lack) = host.explain(*sought, name) else { continue };
            let has_raised = matches!(sought, Sought::ProgramModule | Sought::ProgramFile);
            blame = blame.or(lack.blame.filter(|_| has_raised || report.blame.is_none()));
            let list = match sought {
                _ if lack.blame.is_none() => &mut report.warnings,
                Sought::Pattern => &mut report.advice,
                _ if report.advice.contains(&lack.advice) => continue,
                _ if at == 0 && host.may_name(*sought, name) => &mut report.advice,
                _ => &mut report.unnamed,
            };
            if !list.contains(&lack.advice) {
                list.push(lack.advice);
            }
        }
        if blame.is_some() || report.failure.is_some() {
            report.blame = blame.or(report.blame);
            let unnamed = report.unnamed.first().map(|_| UNNAMED.into());
            let reasons = report.advice.iter().cloned().chain(unnamed).chain(report.failure.take());
            report.failure = Some(reasons.collect::<Vec<_>>().join("; "));
        }
        Ok(report)
    }

    fn warnings(&self) -> Vec<String> {
        let Observed { mean, changed, inexact, .. } = self.observed;
        let mean = (mean, "the evaluator gave no combined_score, so it is the mean of the metrics");
        let own = [mean, (changed, CHANGED), (inexact, INEXACT)].into_iter();
        let own = own.filter(|(applies, _)| *applies).map(|(_, words)| words.into());
        let own = own.chain(self.lost.first().map(|_| {
            format!(
                "the evaluator changed {} in its jail only, so the next evaluation will not see \
                 that; to keep a file, write it to the results directory or return it as an artifact",
                self.lost.join(", ")
            )
        }));
        let advice = self.advice.iter().filter(|_| self.failure.is_none());
        own.chain(self.warnings.iter().chain(advice).cloned()).collect()
    }

    /// The record has the score that the tool gets, and the other metrics that are numbers.
    pub fn judge(&self, worst: f64) -> Judgement {
        if let Some(blame) = self.blame {
            let reason = self.failure.clone().unwrap_or_default();
            return Err((blame, reason.replacen(UNNAMED, &self.unnamed.join("; "), 1)));
        }
        let mut metrics = self.metrics.clone();
        metrics.retain(|_, value| value.is_number());
        metrics.insert(SCORE.into(), self.score(worst).into());
        Ok(Results { metrics, correct: self.failure.is_none(), feasible: None })
    }

    /// Only a failure is as low as `worst`.
    fn score(&self, worst: f64) -> f64 {
        match (&self.failure, self.metrics.get(SCORE)) {
            (None, Some(score)) => score.as_f64().unwrap_or(worst).max(worst.next_up()),
            _ => worst,
        }
    }
}

/// The content of a results directory.
#[derive(Default)]
pub struct WrapResults {
    pub score: f64,
    /// Why it has the worst score.
    pub failure: Option<String>,
    pub warnings: Vec<String>,
    /// A sentence for each variable, file or module that a jail lacked.
    pub missing: Vec<String>,
    pub observed: Observed,
    metrics: Map<String, Value>,
    error: Option<String>,
    files: Vec<ResultFile>,
    has_artifacts: bool,
}

impl WrapResults {
    pub fn failed(reason: &str, worst: f64) -> Self {
        Self { score: worst, failure: Some(reason.into()), ..Self::default() }
    }

    pub(super) fn of(finished: &RunResult, report: Option<DriverReport>, worst: f64) -> Self {
        let record = &finished.record;
        let Some(report) = report.filter(|_| record.blame != Some(Blame::Host)) else {
            return Self::failed(&public_reason(record), worst);
        };
        let own = |file: &ResultFile| {
            let path = file.path.strip_prefix(EVALUATOR_FILES)?;
            let is_taken = [METRICS, CORRECT].contains(&path) || JOB_LOGS.contains(&path);
            (!is_taken).then(|| ResultFile { path: path.into(), bytes: file.bytes.clone() })
        };
        Self {
            score: report.score(worst),
            warnings: report.warnings(),
            failure: report.failure,
            missing: [report.advice, report.unnamed].concat(),
            observed: report.observed,
            metrics: report.metrics,
            error: report.error,
            files: finished.results.iter().filter_map(own).collect(),
            has_artifacts: report.has_artifacts,
        }
    }

    /// `correct.json` comes last, so that a reader who sees it never finds older files beside it.
    pub fn write(&self, directory: &Path) -> Result<()> {
        let mut metrics = self.metrics.clone();
        metrics.insert(SCORE.into(), self.score.into());
        let changed = self.observed.changed.then_some(CHANGED);
        for reason in [changed, self.failure.as_deref()].into_iter().flatten() {
            let own = metrics.get(FEEDBACK).and_then(Value::as_str);
            let feedback = format!("{reason}\n{}", own.unwrap_or_default());
            metrics.insert(FEEDBACK.into(), feedback.trim_end().into());
        }
        let error = self.error.as_ref().or(self.failure.as_ref());
        let mut correct = json!({"correct": self.failure.is_none(), "error": error});
        if let Some(file) = self.files.iter().find(|it| self.has_artifacts && it.path == ARTIFACTS)
        {
            correct[ARTIFACTS_DIGEST] = digest(&file.bytes).into();
        }
        if has_our_artifacts(directory).unwrap_or(false) {
            let path = directory.join(ARTIFACTS);
            match fs::remove_file(&path) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.step(format_args!("remove {}", path.display()))?,
            }
        }
        for file in &self.files {
            replace(&directory.join(&file.path), &file.bytes)?;
        }
        for (name, value) in [(METRICS, metrics.into()), (CORRECT, correct)] {
            replace(&directory.join(name), format!("{value:#}\n").as_bytes())?;
        }
        Ok(())
    }
}

/// Whether its `artifacts.json` is as an earlier evaluation wrote it.
fn has_our_artifacts(directory: &Path) -> Option<bool> {
    let artifacts = fs::read(directory.join(ARTIFACTS)).ok()?;
    let correct: Value = serde_json::from_slice(&fs::read(directory.join(CORRECT)).ok()?).ok()?;
    Some(correct[ARTIFACTS_DIGEST] == digest(&artifacts))
}

/// A reader finds the old file or the new one, and never a part.
fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .and_then(|()| AtomicFile::new(path, DEFAULT_MODE)?.with(bytes)?.commit_unsynced())
        .step(format_args!("write {}", path.display()))
}

/// A record's own reason quotes the candidate, which could repeat its private inputs there.
fn public_reason(record: &Record) -> String {
    let limits = &record.limits;
    let mut kinds = record.faults.iter().map(|fault| fault.kind);
    let fault = kinds.find(|kind| *kind != FaultKind::Exception);
    match (record.outcome, record.blame, fault) {
        (Outcome::Interrupted, ..) => "the evaluation was interrupted".into(),
        (_, Some(Blame::Host), _) => "the host failed, through no fault of the program".into(),
        (Outcome::Timeout, ..) => {
            format!("the time limit of {} s ran out", limits.wall_clock_seconds)
        }
        (Outcome::RpcLimit, ..) => {
            format!("the limit of {} calls was passed", limits.max_rpc_calls)
        }
        (.., Some(FaultKind::Timeout)) => "the program took too long over a call".into(),
        (.., Some(FaultKind::OutOfMemory)) => "the program ran out of memory".into(),
        (.., Some(FaultKind::Signal)) => "the program crashed".into(),
        (.., Some(FaultKind::Exited)) => "the program exited in the middle of a call".into(),
        (.., Some(FaultKind::OversizeReply)) => "the program returned more than 64 MiB".into(),
        (.., Some(FaultKind::InvalidReply)) => "the program broke its channel".into(),
        (.., Some(FaultKind::Exception) | None) => "the evaluator failed".into(),
    }
}
