//! Scores a batch of bundles, and reports each in the order in which they were named.

use std::io;
use std::ops::ControlFlow;

use parlatory_engine::Error;
use parlatory_engine::run::batch;
use parlatory_engine::run::slurm::Slurm;
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator::record::Measures;
use parlatory_evaluator::{Check, CheckName, EvidenceRecord};
use parlatory_kernels::slurm::kernel_run;
use parlatory_kernels::{KernelRun, Scorer, Submission};

use super::inputs::{self, LoadedBundle};
use crate::batch::Batch;
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

/// A bundle's label, and what was found.
type Outcome = (String, BundleFindings);

#[expect(clippy::large_enum_variant, reason = "nearly all are of the largest")]
enum BatchItem {
    Run(Submission, std::result::Result<KernelRun, Error>),
    Earlier(Outcome),
    Unreadable(Outcome),
}

#[expect(clippy::large_enum_variant, reason = "each is soon the larger")]
enum Lookup {
    Done(BatchItem),
    Pending(Submission),
}

/// An error means that no bundle could be judged, or that the batch was aborted.
pub fn score(
    scorer: &Scorer,
    named: Vec<LoadedBundle>,
    jobs: usize,
    resume: bool,
    common: &Common,
) -> Result<(Vec<Outcome>, Status)> {
    let mut reporter = BatchReporter::new(scorer, named.len(), common);
    let work = |named| match look_up(scorer, named, resume) {
        Lookup::Done(item) => item,
        Lookup::Pending(submission) => {
            let kernel_run = scorer.evaluate(&submission);
            BatchItem::Run(submission, kernel_run)
        }
    };
    batch::in_order(named.into_iter(), jobs, work, |item| reporter.report(item));
    reporter.end()
}

/// Like [`score`], but Slurm jobs evaluate the bundles.
pub fn spread(
    scorer: &Scorer,
    named: Vec<LoadedBundle>,
    slurm: &Slurm,
    common: &Common,
) -> Result<(Vec<Outcome>, Status)> {
    let mut reporter = BatchReporter::new(scorer, named.len(), common);
    reporter.batch.is_spread = true;
    let notify = crate::slurm::notify(reporter.batch.bar.clone());
    let readable: Vec<_> = named.iter().map(|it| it.as_ref().ok().cloned()).collect();
    let lookup: Vec<_> = named
        .into_iter()
        .map(|it| look_up(scorer, it, slurm.resume))
        .collect();
    let submissions =
        readable
            .iter()
            .zip(&lookup)
            .enumerate()
            .filter_map(|(index, (it, lookup))| {
                Some((index, it.as_ref()?, matches!(lookup, Lookup::Done(_))))
            });
    let mut spread = scorer.spread(submissions, slurm, &notify)?;
    for (index, (submission, lookup)) in readable.into_iter().zip(lookup).enumerate() {
        let item = match (submission.filter(|_| spread.brings(index)), lookup) {
            (None, Lookup::Done(item)) => item,
            (Some(submission), _) | (None, Lookup::Pending(submission)) => match spread.take(index)
            {
                Ok(run) => {
                    let kernel_run = run.and_then(|run| kernel_run(&submission, run));
                    BatchItem::Run(submission, kernel_run)
                }
                Err(error) => {
                    reporter.fatal = Some(error);
                    break;
                }
            },
        };
        if reporter.report(item).is_break() {
            break;
        }
    }
    drop(spread);
    reporter.end()
}

fn look_up(scorer: &Scorer, named: LoadedBundle, resume: bool) -> Lookup {
    let submission = match named {
        Ok(submission) => submission,
        Err((label, error)) => {
            let check = Check::new(CheckName::BundleFormat, false, error.to_string());
            let findings = EvidenceRecord::new(None, check).into();
            return Lookup::Done(BatchItem::Unreadable((label, findings)));
        }
    };
    match resume.then(|| scorer.earlier(&submission)) {
        Some(Ok(Some(findings))) => Lookup::Done(BatchItem::Earlier((submission.label, findings))),
        Some(Err(error)) => Lookup::Done(BatchItem::Run(submission, Err(error))),
        _ => Lookup::Pending(submission),
    }
}

/// Finalises and prints the bundles of a batch, in order.
struct BatchReporter<'a, 'b> {
    scorer: &'a Scorer<'b>,
    batch: Batch,
    is_single: bool,
    json: bool,
    outcomes: Vec<Outcome>,
    fatal: Option<Error>,
}

impl<'a, 'b> BatchReporter<'a, 'b> {
    fn new(scorer: &'a Scorer<'b>, count: usize, common: &Common) -> Self {
        Self {
            scorer,
            batch: Batch::start("bundles", count, common),
            is_single: count == 1,
            json: common.json,
            outcomes: Vec::new(),
            fatal: None,
        }
    }

    fn report(&mut self, item: BatchItem) -> ControlFlow<()> {
        let finalised = finalise(self.scorer, item, self.is_single, &mut self.batch);
        let reported = finalised.and_then(|(outcome, status)| {
            // If stdout is closed the result is lost, so that must not count as success.
            let shown = self
                .batch
                .bar
                .suspend(|| print_result(&outcome.0, &outcome.1, self.is_single, self.json));
            self.outcomes.push(outcome);
            shown
                .map(|()| status)
                .map_err(|error| Error::host("print a bundle's result", error))
        });
        let status = reported.unwrap_or_else(|error| {
            self.batch.outcomes.add("interrupted", 1);
            self.fatal.get_or_insert(error);
            Status::Failed
        });
        self.batch.advance(status, self.fatal.is_some())
    }

    fn end(self) -> Result<(Vec<Outcome>, Status)> {
        let status = self.batch.end();
        self.fatal
            .map_or(Ok((self.outcomes, status)), |error| Err(error.into()))
    }
}

/// Archives and counts one bundle. In a batch, a host failure affects only that bundle.
fn finalise(
    scorer: &Scorer,
    item: BatchItem,
    is_single: bool,
    batch: &mut Batch,
) -> std::result::Result<(Outcome, Status), Error> {
    let outcome = match item {
        BatchItem::Unreadable(outcome) => outcome,
        BatchItem::Earlier(outcome) => {
            batch.resumed += 1;
            outcome
        }
        BatchItem::Run(submission, Ok(mut kernel_run)) => {
            scorer.finalise(&submission, &mut kernel_run.findings)?;
            let unread = &kernel_run.findings.unread_parameters;
            batch
                .bar
                .suspend(|| inputs::warn_unread(&submission, unread));
            for kind in &kernel_run.faults {
                batch.faults.add(kind, 1);
            }
            (submission.label, kernel_run.findings)
        }
        BatchItem::Run(submission, Err(error @ (Error::Host { .. } | Error::Jail(_))))
            if !is_single =>
        {
            let check = Check::new(CheckName::Run, false, "the host failed; it was not judged");
            let findings = EvidenceRecord::new(Some(&submission.bundle), check).into();
            batch.outcomes.add("failed by the host", 1);
            let status = batch.bar.suspend(|| Failure::from(error).report());
            return Ok(((submission.label, findings), status));
        }
        BatchItem::Run(_, Err(error)) => return Err(error),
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
        text::tell(super::rejection(label, check));
    }
    let measures = findings.evaluation.as_ref().map(|r| &r.metadata.measures);
    if let Some(&Measures::InSample { noise, .. }) = measures {
        warn_of_grid_edge(label, noise);
    }
    match &findings.evaluation {
        // The final table shows names and ids but not files, so print the link here.
        Some(record) if !json && !is_single => {
            let (id, score) = (&record.candidate_id[..8], super::number(record.score));
            text::tell(format_args!(
                "{}: id {id}, score {score}",
                text::plain(label)
            ));
            Ok(())
        }
        _ if !json => Ok(()),
        Some(record) => text::print_json(record),
        None => text::print_json(&findings.evidence),
    }
}

fn warn_of_grid_edge(label: &str, noise: f64) {
    let meaning = match parlatory_gp::Grid::IN_SAMPLE.noises {
        [least, ..] if noise == *least => "a lower one might fit better",
        [.., most] if noise == *most => "a higher one might fit better, so scale the targets down",
        _ => return,
    };
    let label = text::plain(label);
    text::tell(format_args!(
        "warning: {label}: the noise {noise} is at the edge of its grid; {meaning}"
    ));
}
