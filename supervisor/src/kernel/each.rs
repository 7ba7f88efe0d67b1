//! Scores a batch of bundles, and tells of each in the order in which they were named.

use std::io;
use std::ops::ControlFlow;

use parlatory_engine::Error;
use parlatory_engine::run::batch;
use parlatory_engine::run::slurm::Slurm;
use parlatory_evaluator::job::Findings;
use parlatory_evaluator::record::Measures;
use parlatory_evaluator::{Check, CheckName, EvidenceRecord};
use parlatory_kernels::slurm::examined;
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

#[expect(clippy::large_enum_variant, reason = "each is soon the larger")]
enum Due {
    Known(Worked),
    Wanted(Submission),
}

/// An error means that no bundle could be judged, or that the batch was broken off.
pub fn score(
    scorer: &Scorer,
    named: Vec<Named>,
    jobs: usize,
    resume: bool,
    common: &Common,
) -> Result<(Vec<Outcome>, Status)> {
    let mut teller = Teller::new(scorer, named.len(), common);
    let work = |named| match look_up(scorer, named, resume) {
        Due::Known(worked) => worked,
        Due::Wanted(submission) => {
            let examined = scorer.examine(&submission);
            Worked::Examined(submission, examined)
        }
    };
    batch::in_order(named.into_iter(), jobs, work, |worked| teller.tell(worked));
    teller.end()
}

/// The same, with Slurm's jobs to examine them.
pub fn spread(
    scorer: &Scorer,
    named: Vec<Named>,
    slurm: &Slurm,
    common: &Common,
) -> Result<(Vec<Outcome>, Status)> {
    let mut teller = Teller::new(scorer, named.len(), common);
    teller.batch.is_spread = true;
    let notify = crate::slurm::notify(teller.batch.bar.clone());
    let readable = named
        .iter()
        .map(|it| it.as_ref().ok().cloned())
        .collect::<Vec<_>>();
    let due = named
        .into_iter()
        .map(|it| look_up(scorer, it, slurm.resume))
        .collect::<Vec<_>>();
    let submissions = (readable.iter().zip(&due).enumerate())
        .filter_map(|(index, (it, due))| Some((index, it.as_ref()?, matches!(due, Due::Known(_)))));
    let mut spread = scorer.spread(submissions, slurm, &notify)?;
    for (index, (submission, due)) in readable.into_iter().zip(due).enumerate() {
        let worked = match (submission.filter(|_| spread.brings(index)), due) {
            (None, Due::Known(worked)) => worked,
            (Some(submission), _) | (None, Due::Wanted(submission)) => match spread.take(index) {
                Ok(run) => {
                    let examined = run.and_then(|run| examined(&submission, run));
                    Worked::Examined(submission, examined)
                }
                Err(error) => {
                    teller.fatal = Some(error);
                    break;
                }
            },
        };
        if teller.tell(worked).is_break() {
            break;
        }
    }
    drop(spread);
    teller.end()
}

fn look_up(scorer: &Scorer, named: Named, resume: bool) -> Due {
    let submission = match named {
        Ok(submission) => submission,
        Err((label, error)) => {
            let check = Check::new(CheckName::BundleFormat, false, error.to_string());
            let findings = EvidenceRecord::new(None, check).into();
            return Due::Known(Worked::Unreadable((label, findings)));
        }
    };
    match resume.then(|| scorer.earlier(&submission)) {
        Some(Ok(Some(findings))) => Due::Known(Worked::Earlier((submission.label, findings))),
        Some(Err(error)) => Due::Known(Worked::Examined(submission, Err(error))),
        _ => Due::Wanted(submission),
    }
}

/// Takes the bundles of a batch in their order.
struct Teller<'a, 'b> {
    scorer: &'a Scorer<'b>,
    batch: Batch,
    alone: bool,
    json: bool,
    outcomes: Vec<Outcome>,
    fatal: Option<Error>,
}

impl<'a, 'b> Teller<'a, 'b> {
    fn new(scorer: &'a Scorer<'b>, count: usize, common: &Common) -> Self {
        Self {
            scorer,
            batch: Batch::start("bundles", count, common),
            alone: count == 1,
            json: common.json,
            outcomes: Vec::new(),
            fatal: None,
        }
    }

    fn tell(&mut self, worked: Worked) -> ControlFlow<()> {
        let settled = settle(self.scorer, worked, self.alone, &mut self.batch);
        let told = settled.and_then(|(outcome, status)| {
            // Nobody has seen the verdict, so this must not pass for success if the reader left.
            let shown = (self.batch.bar)
                .suspend(|| announce(&outcome.0, &outcome.1, self.alone, self.json));
            self.outcomes.push(outcome);
            (shown.map(|()| status)).map_err(|error| Error::host("print a bundle's result", error))
        });
        let status = told.unwrap_or_else(|error| {
            self.batch.outcomes.add("interrupted", 1);
            self.fatal.get_or_insert(error);
            Status::Failed
        });
        self.batch.advance(status, self.fatal.is_some())
    }

    fn end(self) -> Result<(Vec<Outcome>, Status)> {
        let status = self.batch.end();
        (self.fatal).map_or(Ok((self.outcomes, status)), |error| Err(error.into()))
    }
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
