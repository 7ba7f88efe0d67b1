//! Decides how a run ended, and who is to blame. The first cause wins.

use std::path::{Path, PathBuf};
use std::time::Duration;

use parlatory_broker::{Breach, End, Fault, LastCall, Stop, Summary, shorten};
use parlatory_common::{Error, Result};
use parlatory_jail::{Ending, Exit};
use parlatory_record::{Blame, EpisodeUsed, Outcome, Record, Usage, Used};
use parlatory_store::{ResultFile, results};
use rustix::fs::{AtFlags, statat};

use crate::evaluator::RESULTS_PATH;
use crate::jails::Ended;
use crate::logged_jail::LoggedJail;
use crate::spec::RunSpec;

/// How much of a line of output a reason quotes.
const QUOTED_CHARACTERS: usize = 300;

type Failure = (Outcome, Blame, String);

/// Fills in `record`, and returns the result files if they are valid. An error is the host's.
pub fn decide(
    spec: &RunSpec<'_>,
    ended: Ended<'_>,
    record: &mut Record,
) -> Result<Vec<ResultFile>> {
    let Ended { summary, evaluator, ending, episodes, executed, store_wait, stopped_early, .. } =
        ended;
    record.rpc_calls = summary.calls;
    record.resets.clone_from(&summary.resets);
    record.faults.clone_from(&summary.faults);
    record.unlisted_exceptions = summary.unlisted_exceptions;
    let ending = ending?;
    record.usage = usage(&ending, episodes, executed);

    let judged = match summary.end {
        End::Host(error) => return Err(error.into()),
        End::Stopped(Stop::Interrupted) if stopped_early.is_some() => {
            match summary.faults.first() {
                Some(fault) => Err(unanswered(fault)),
                None => {
                    record.outcome = Outcome::Interrupted;
                    record.reason = stopped_early.map(Into::into);
                    return Ok(Vec::new());
                }
            }
        }
        End::Stopped(Stop::Interrupted) => return Err(Error::Interrupted),
        End::Stopped(Stop::Starved(starved)) => return Err(Error::host("finish the run", starved)),
        End::Stopped(Stop::WallClock) => {
            Err(timed_out(&summary, store_wait, record.limits.wall_clock_seconds))
        }
        End::Breach(ref breach) => Err(breached(breach)),
        End::Void(ref fault) => Err(void(fault)),
        End::Stopped(Stop::EvaluatorExited) => match &summary.unmet {
            _ if ending.out_of_memory || ending.exit != Exit::Status(0) => {
                let (last, quote) = (summary.last_call.as_ref(), !record.is_withheld());
                let (outcome, blame, reason) = evaluator_died(evaluator, &ending, last, quote);
                Err((outcome, blame, reason + &missed_candidate(spec, &evaluator.last_output)))
            }
            Some(breach) => Err(breached(breach)),
            None => judge(spec, evaluator, record),
        },
    };
    let (failure, files) = match judged {
        Err(failure) => (Some(failure), Vec::new()),
        Ok(files) => (infeasible(record), files),
    };
    (record.outcome, record.blame, record.reason) = match failure {
        Some((outcome, blame, reason)) => (outcome, Some(blame), Some(reason)),
        None => (Outcome::Completed, None, None),
    };
    Ok(files)
}

fn usage(evaluator: &Ending, episodes: Vec<EpisodeUsed>, executed: Used) -> Usage {
    let mut usage = Usage { candidate: executed, ..Usage::default() };
    usage.evaluator.cpu_seconds = evaluator.cpu_time.as_secs_f64();
    usage.evaluator.peak_memory_bytes = evaluator.peak_memory_bytes;
    let total = &mut usage.candidate;
    for episode in &episodes {
        total.cpu_seconds += episode.cpu_seconds;
        total.peak_memory_bytes = total.peak_memory_bytes.max(episode.peak_memory_bytes);
    }
    Usage { episodes, ..usage }
}

fn judge(
    spec: &RunSpec<'_>,
    evaluator: &LoggedJail,
    record: &mut Record,
) -> Result<Vec<ResultFile>, Failure> {
    let directory = evaluator.jail.scratch(Path::new(RESULTS_PATH));
    let files = results::collect(directory.expect("every evaluator's jail has the directory"))
        .map_err(|reason| (Outcome::Failed, Blame::Evaluator, reason))?;
    let results =
        (spec.judge)(&files).map_err(|(blame, reason)| (Outcome::Failed, blame, reason))?;
    record.metrics = Some(results.metrics);
    record.correct = Some(results.correct);
    record.feasible = results.feasible;
    Ok(files)
}

fn infeasible(record: &Record) -> Option<Failure> {
    let reason = "the evaluator's qualification.json says that the task is not feasible";
    (record.feasible == Some(false)).then(|| (Outcome::Failed, Blame::Evaluator, reason.into()))
}

fn breached(breach: &Breach) -> Failure {
    let outcome = match breach {
        Breach::Ceiling { .. } => Outcome::RpcLimit,
        _ => Outcome::Failed,
    };
    (outcome, Blame::Evaluator, breach.to_string())
}

fn void(fault: &Fault) -> Failure {
    let Fault { episode, kind, .. } = fault;
    let reason = format!(
        "the policy voids a run at any fault, and episode {episode} had one ({kind}): {}",
        last_line(&fault.detail)
    );
    (Outcome::Failed, Blame::Candidate, reason)
}

fn unanswered(fault: &Fault) -> Failure {
    let (kind, detail) = (fault.kind, last_line(&fault.detail));
    let reason = format!("the candidate failed its first reset ({kind}): {detail}");
    (Outcome::Failed, Blame::Candidate, reason)
}

/// The clock is the candidate's fault if it was hanging, or had used most of the time. A call that
/// merely happened to be in flight is not enough.
fn timed_out(summary: &Summary, store_wait: Duration, limit: f64) -> Failure {
    let spent = summary.candidate_time.as_secs_f64();
    let waited = summary.in_flight.unwrap_or_default().as_secs_f64();
    let stalled = store_wait.as_secs_f64();
    let (blame, why) = if stalled > limit / 2.0 {
        (Blame::Host, format!("writing to the store took {stalled:.1} s"))
    } else if waited >= (limit / 10.0).min(1.0) {
        let why = format!("the candidate had not answered a call for {waited:.1} s");
        (Blame::Candidate, why)
    } else if spent > limit / 2.0 {
        (Blame::Candidate, format!("the candidate took {spent:.1} s"))
    } else {
        let why = format!("the candidate took only {spent:.1} s");
        (Blame::Evaluator, why)
    };
    let reason = format!("the wall clock of {limit} s ran out; {why}");
    (Outcome::Timeout, blame, reason)
}

/// An evaluator that dies of a fault or of a reply was not the first to fail.
fn evaluator_died(
    evaluator: &LoggedJail,
    ending: &Ending,
    last: Option<&LastCall>,
    quote: bool,
) -> Failure {
    let mut reason = format!("the evaluator {}", evaluator.describe_end(ending));
    if !evaluator.last_output.is_empty() {
        reason += &format!(" ({})", last_line(&evaluator.last_output));
    }
    let Some(last) = last else {
        return (Outcome::Failed, Blame::Evaluator, reason + " before its first call");
    };
    if quote {
        reason += &format!("; its last call was {}", last.request);
        reason += &match (&last.reply, last.fault) {
            (Some(reply), Some(kind)) => format!(", which the candidate failed ({kind}): {reply}"),
            (Some(reply), None) => format!(", and the candidate's reply was {reply}"),
            (None, _) => ", which had no reply".into(),
        };
    }
    let raised = matches!(ending.exit, Exit::Status(_)) && !ending.out_of_memory;
    // An exit status alone does not say what was raised.
    let is_candidates = raised && noted_blame(evaluator).unwrap_or(last.fault.is_some());
    let blame = if is_candidates { Blame::Candidate } else { Blame::Evaluator };
    (Outcome::Failed, blame, reason)
}

/// Whether the evaluator's uncaught exception was the candidate's doing, if the proxy saw one.
fn noted_blame(evaluator: &LoggedJail) -> Option<bool> {
    let tmp = evaluator.jail.scratch(Path::new("/tmp"))?;
    let is_noted = |name| statat(tmp, name, AtFlags::SYMLINK_NOFOLLOW).is_ok();
    let notes = [(".blame-candidate", true), (".blame-evaluator", false)];
    notes.into_iter().find_map(|(name, blame)| is_noted(name).then_some(blame))
}

/// Says why a module is missing, if the evaluator died for want of one that is hidden from it.
fn missed_candidate(spec: &RunSpec<'_>, last_output: &str) -> String {
    let error = last_line(last_output);
    let is_named = |path: &&PathBuf| {
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        error.split(|c: char| !c.is_alphanumeric() && c != '_').any(|word| word == stem)
    };
    let remedy = spec.evaluator.how_to_trust;
    spec.evaluator.hidden_candidates.iter().find(is_named).map_or_else(String::new, |path| {
        format!(
            ". {} is hidden from the evaluator as a candidate; if you trust it, {remedy}",
            path.display()
        )
    })
}

fn last_line(text: &str) -> String {
    let line = text.lines().last().unwrap_or_default();
    shorten(line, QUOTED_CHARACTERS).into_owned()
}
