//! Scores a batch of bundles, and reports each in the order in which they were named.

use std::io;

use parlatory_broker::FaultKind;
use parlatory_common::{Error, Step};
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator::{Check, CheckName, EvidenceRecord};
use parlatory_kernels::Scorer;
use parlatory_kernels::slurm::BundleBatch;
use parlatory_runner::batch::{self, Done, Order};
use parlatory_slurm::SlurmOptions;

use super::inputs::{self, LoadedBundle};
use crate::batch::BatchProgress;
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

/// A bundle's label, and what was found.
type Outcome = (String, BundleFindings);

type BundleDone = Done<(BundleFindings, Vec<FaultKind>)>;

/// An error means that no bundle could be judged, or that the batch was aborted.
pub fn score(
    scorer: &Scorer,
    named: &[LoadedBundle],
    jobs: usize,
    slurm: Option<&SlurmOptions>,
    resume: bool,
    common: &Common,
) -> Result<(Vec<Outcome>, Status)> {
    let bundles = BundleBatch::new(scorer, named.iter().map(|it| it.as_ref().ok()).collect());
    let mut progress = BatchProgress::start("bundles", named.len(), common);
    let executor = progress.executor(slurm, scorer.kernel_runner.executor(jobs));
    let is_single = named.len() == 1;
    let mut outcomes = Vec::new();
    let mut fatal = None;
    let report = |done: BundleDone| {
        let finalised = finalise(scorer, &named[done.index], done, is_single, &mut progress);
        let reported = finalised.and_then(|((label, findings), status)| {
            // If stdout is closed the result is lost, so that must not count as success.
            let shown = progress.bar.suspend(|| {
                warn_of_grid_edge(scorer, &label, &findings);
                print_result(&label, &findings, is_single, common.json)
            });
            outcomes.push((label, findings));
            shown.map(|()| status).step("print a bundle's result")
        });
        let status = reported.unwrap_or_else(|error| {
            progress.outcomes.add("interrupted", 1);
            fatal.get_or_insert(error);
            Status::Failed
        });
        progress.advance(status, fatal.is_some())
    };
    match batch::run(&bundles, &*executor, Order::ByIndex, resume, report) {
        Err(Error::Interrupted) => fatal = Some(Error::Interrupted),
        ended => ended?,
    }
    let status = progress.end();
    fatal.map_or(Ok((outcomes, status)), |error| Err(error.into()))
}

/// Archives and counts one bundle. In a batch, a host failure affects only that bundle.
fn finalise(
    scorer: &Scorer,
    named: &LoadedBundle,
    done: BundleDone,
    is_single: bool,
    batch: &mut BatchProgress,
) -> Result<(Outcome, Status), Error> {
    let outcome = match (named, done.result) {
        (Err((label, error)), _) => {
            let check = Check::new(CheckName::BundleFormat, false, error.to_string());
            (label.clone(), EvidenceRecord::new(None, check).into())
        }
        (Ok(submission), Ok((findings, _))) if done.resumed => {
            batch.resumed += 1;
            (submission.label.clone(), findings)
        }
        (Ok(submission), Ok((mut findings, faults))) => {
            scorer.finalise(submission, &mut findings)?;
            batch.bar.suspend(|| inputs::warn_unread(submission, &findings.unread_parameters));
            for kind in faults {
                batch.faults.add(kind, 1);
            }
            (submission.label.clone(), findings)
        }
        (Ok(submission), Err(error @ (Error::Host { .. } | Error::Jail(_)))) if !is_single => {
            let check = Check::new(CheckName::Run, false, "the host failed; it was not judged");
            let findings = EvidenceRecord::new(Some(&submission.bundle), check).into();
            batch.outcomes.add("failed by the host", 1);
            let status = batch.bar.suspend(|| Failure::from(error).report());
            return Ok(((submission.label.clone(), findings), status));
        }
        (_, Err(error)) => return Err(error),
    };
    let (word, status) = match outcome.1.evaluation {
        Some(_) => ("scored", Status::Completed),
        None => ("rejected", Status::Failed),
    };
    batch.outcomes.add(word, 1);
    Ok((outcome, status))
}

fn print_result(
    label: &str,
    findings: &BundleFindings,
    is_single: bool,
    json: bool,
) -> io::Result<()> {
    if let Some(check) = findings.evidence.rejection() {
        text::print_stderr(super::rejection(label, check));
    }
    match &findings.evaluation {
        // The final table shows names and ids but not files, so print the link here.
        Some(record) if !json && !is_single => {
            let (id, score) = (&record.candidate_id[..8], super::number(record.score));
            text::print_stderr(format_args!("{}: id {id}, score {score}", text::escaped(label)));
            Ok(())
        }
        _ if !json => Ok(()),
        Some(record) => text::print_json(record),
        None => text::print_json(&findings.evidence),
    }
}

/// Only data that keep their units have so small a grid.
fn warn_of_grid_edge(scorer: &Scorer, label: &str, findings: &BundleFindings) {
    let is_unscaled = scorer.protocol.dataset().is_some_and(|dataset| !dataset.is_scaled);
    let Some(noise) = findings.evaluation.as_ref().filter(|_| is_unscaled).map(|it| it.jitter)
    else {
        return;
    };
    let meaning = match parlatory_gp::Grid::IN_SAMPLE.noises {
        [least, ..] if noise == *least => "a lower one might fit better",
        [.., most] if noise == *most => "a higher one might fit better, so scale the targets down",
        _ => return,
    };
    let label = text::escaped(label);
    text::print_stderr(format_args!(
        "warning: {label}: the noise {noise} is at the edge of its grid; {meaning}"
    ));
}
