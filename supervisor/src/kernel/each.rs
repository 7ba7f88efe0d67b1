//! Scores a batch of bundles, and tells of each in the order in which they were named.

use std::io;

use parlatory_engine::Error;
use parlatory_engine::run::batch;
use parlatory_evaluator::job::Findings;
use parlatory_evaluator::record::Measures;
use parlatory_evaluator::{Check, CheckName, EvidenceRecord, gp};
use parlatory_kernels::{Examined, Scorer, Submission};

use super::inputs::{self, Named};
use crate::batch::Batch;
use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text;

/// A bundle's label, and what was found.
type Outcome = (String, Findings);

#[expect(clippy::large_enum_variant, reason = "nearly all are of the largest")]
enum Worked {
    Examined(Submission, std::result::Result<Examined, Error>),
    Earlier(Outcome),
    Unreadable(Outcome),
}

/// An error means that no bundle could be judged, or that the batch was broken off.
pub fn score(
    scorer: &Scorer,
    named: Vec<Named>,
    jobs: usize,
    resume: bool,
    common: &Common,
) -> Result<(Vec<Outcome>, Status)> {
    let alone = named.len() == 1;
    let mut batch = Batch::start("bundles", named.len(), common);
    let (mut outcomes, mut fatal) = (Vec::new(), None);
    let work = |named| work(scorer, named, resume);
    batch::in_order(named.into_iter(), jobs, work, |worked| {
        let told = settle(scorer, worked, alone, &mut batch).and_then(|(outcome, status)| {
            // Nobody has seen the verdict, so this must not pass for success if the reader left.
            let shown = batch
                .bar
                .suspend(|| announce(&outcome.0, &outcome.1, alone, common.json));
            outcomes.push(outcome);
            (shown.map(|()| status)).map_err(|error| Error::host("print a bundle's result", error))
        });
        let status = told.unwrap_or_else(|error| {
            batch.outcomes.add("interrupted", 1);
            fatal.get_or_insert(error);
            Status::Failed
        });
        batch.advance(status, fatal.is_some())
    });
    let status = batch.end();
    fatal.map_or(Ok((outcomes, status)), |error| Err(error.into()))
}

fn work(scorer: &Scorer, named: Named, resume: bool) -> Worked {
    let submission = match named {
        Ok(submission) => submission,
        Err((label, error)) => {
            let check = Check::new(CheckName::BundleFormat, false, error.to_string());
            return Worked::Unreadable((label, EvidenceRecord::new(None, check).into()));
        }
    };
    let examined = match resume.then(|| scorer.earlier(&submission)) {
        Some(Ok(Some(findings))) => return Worked::Earlier((submission.label, findings)),
        Some(Err(error)) => Err(error),
        _ => scorer.examine(&submission),
    };
    Worked::Examined(submission, examined)
}

/// Archives and counts one bundle. The host's failure is that bundle's alone, if there are others.
fn settle(
    scorer: &Scorer,
    worked: Worked,
    alone: bool,
    batch: &mut Batch,
) -> std::result::Result<(Outcome, Status), Error> {
    let outcome = match worked {
        Worked::Unreadable(outcome) => outcome,
        Worked::Earlier(outcome) => {
            batch.resumed += 1;
            outcome
        }
        Worked::Examined(submission, Ok(mut examined)) => {
            scorer.settle(&submission, &mut examined.findings)?;
            let unread = &examined.findings.unread_parameters;
            (batch.bar).suspend(|| inputs::warn_unread(&submission, unread));
            (examined.faults.iter()).for_each(|kind| batch.faults.add(kind, 1));
            (submission.label, examined.findings)
        }
        Worked::Examined(submission, Err(error @ (Error::Host { .. } | Error::Jail(_))))
            if !alone =>
        {
            let check = Check::new(CheckName::Run, false, "the host failed; it was not judged");
            let findings = EvidenceRecord::new(Some(&submission.bundle), check).into();
            batch.outcomes.add("failed by the host", 1);
            let status = batch.bar.suspend(|| Failure::from(error).report());
            return Ok(((submission.label, findings), status));
        }
        Worked::Examined(_, Err(error)) => return Err(error),
    };
    let (word, status) = match outcome.1.evaluation {
        Some(_) => ("scored", Status::Completed),
        None => ("rejected", Status::Failed),
    };
    batch.outcomes.add(word, 1);
    Ok((outcome, status))
}

fn announce(label: &str, findings: &Findings, alone: bool, json: bool) -> io::Result<()> {
    if let Some(check) = findings.evidence.rejection() {
        text::tell(super::rejection(label, check));
    }
    let measures = findings.evaluation.as_ref().map(|r| &r.metadata.measures);
    if let Some(&Measures::InSample { noise, .. }) = measures {
        warn_of_edge(label, noise);
    }
    match &findings.evaluation {
        // The table comes only at the end, and knows a bundle by its name and id, not its file.
        Some(record) if !json && !alone => {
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

fn warn_of_edge(label: &str, noise: f64) {
    let meaning = match gp::Grid::IN_SAMPLE.noises {
        [least, ..] if noise == *least => "a lower one might fit better",
        [.., most] if noise == *most => "a higher one might fit better, so scale the targets down",
        _ => return,
    };
    let label = text::plain(label);
    text::tell(format_args!(
        "warning: {label}: the noise {noise} is at the edge of its grid; {meaning}"
    ));
}
