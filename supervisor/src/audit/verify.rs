//! `parlatory audit verify`

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::text::print_line;
use parlatory_audit::{Caveat, RunReader, Verification, VerifiedRun, Verifier};
use parlatory_common::Error;
use parlatory_record::Record;
use parlatory_store::key::PublicKey;
use parlatory_store::{Partition, Store, Trust};
use serde_json::json;

use crate::exit::{Failure, Result, Status};
use crate::options::Common;
use crate::text::{self, count};
use crate::{progress, report};

#[derive(clap::Args)]
pub struct Arguments {
    /// The start of a run's id, `last`, or a pack [default: the whole store]
    run: Option<String>,
    /// Who must have signed: what `audit key` printed, or a file that holds it. May be repeated
    #[arg(long = "key", value_name = "PUBLIC", value_parser = super::key::public)]
    keys: Vec<PublicKey>,
}

/// What has been found so far.
#[derive(Default)]
struct Totals {
    json: bool,
    /// If so, a run that passes is only counted, and a sealed one is never named.
    whole_store: bool,
    runs: u64,
    failures: u64,
    notes: BTreeMap<Caveat, u64>,
    signers: BTreeMap<(Trust, String), u64>,
}

pub fn main(arguments: &Arguments, common: &Common) -> Result {
    let mut totals =
        Totals { json: common.json, whole_store: arguments.run.is_none(), ..Totals::default() };
    let finished = match check(arguments, common, &mut totals) {
        Err(Failure::Engine(Error::Damaged(problem))) => totals.add(problem.into()),
        other => other,
    };
    match finished.and_then(|()| Ok(totals.conclude()?)) {
        Ok(()) if totals.failures == 0 => Ok(Status::Completed),
        // A closed pipe must not make the check pass.
        Ok(()) | Err(Failure::Output(_)) => Ok(Status::Failed),
        Err(failure) => Err(failure),
    }
}

fn check(arguments: &Arguments, common: &Common, totals: &mut Totals) -> Result<()> {
    let mut verifier = Verifier::new(common.signers()?.with(&arguments.keys));
    let name = arguments.run.as_deref();
    if let Some(path) = name.and_then(super::pack_path) {
        return verifier.pack(path, &mut |verification| totals.add(verification));
    }
    let path = common.store_path()?;
    if !Store::is_at(&path) {
        return Err(Error::invalid(&path, super::NO_STORE).into());
    }
    let store = Store::open(&path)?;
    match name {
        Some(name) => totals.add(verifier.named(&RunReader::open(&store, &Partition::ALL)?, name)?),
        None => {
            let count = RunReader::open(&store, &Partition::ALL)?.count()?;
            let bar = progress::bar("verifying", count, common);
            verifier.store(&store, &mut |verification| {
                bar.inc(u64::from(verification.run_id.is_some()));
                if verification.result.is_ok() && !common.json {
                    totals.add(verification)
                } else {
                    bar.suspend(|| totals.add(verification))
                }
            })
        }
    }
}

impl Totals {
    fn add(&mut self, Verification { run_id, result }: Verification) -> Result<()> {
        let verified = match result {
            Ok(verified) => verified,
            Err(problem) => {
                self.failures += 1;
                let run = run_id.as_ref().map(|id| format!("run {id}: "));
                let run = run.unwrap_or_default();
                let problem = problem.to_string();
                return Ok(if self.json {
                    text::print_json(&json!({"run_id": run_id, "ok": false, "problem": problem}))
                } else {
                    print_line(format!("FAILED {run}{problem}"))
                }?);
            }
        };
        self.runs += 1;
        *self.signers.entry((verified.trust, verified.signer.to_string())).or_default() += 1;
        for note in &verified.notes {
            *self.notes.entry(*note).or_default() += 1;
        }
        match (self.json, self.whole_store) {
            (true, true) if verified.run.partition == Partition::Sealed => {}
            (true, _) => text::print_json(&json!({
                "run_id": run_id,
                "ok": true,
                "transcript_head": verified.run.record.transcript_head,
                "signer": verified.signer.to_string(),
                "signer_is": verified.trust,
                "notes": verified.notes,
                "publication": verified.publication,
            }))?,
            (false, true) => {}
            (false, false) => describe(&verified)?,
        }
        Ok(())
    }

    fn conclude(&self) -> io::Result<()> {
        let mut lines = Vec::new();
        let counted = |runs: u64, line: String| {
            if self.whole_store { format!("{}: {line}", count(runs, "run")) } else { line }
        };
        if self.whole_store {
            let notes = self.notes.iter();
            lines.extend(
                notes.map(|(note, runs)| format!("note: {}", counted(*runs, note.to_string()))),
            );
        }
        for ((trust, signer), runs) in &self.signers {
            let mut line = format!("signed by {signer}, {}", trust.words());
            if *trust == Trust::Unchecked {
                line += "; give the key that you trust with --key, or add it with `parlatory audit trust`";
            }
            lines.push(counted(*runs, line));
        }
        let verified = count(self.runs, "run");
        lines.push(match self.failures {
            0 => format!("OK: {verified} verified"),
            failures => format!("FAILED: {}, and {verified} verified", count(failures, "problem")),
        });
        if self.json {
            text::print_stderr(lines.join("\n"))
        } else {
            writeln!(io::stdout(), "{}", lines.join("\n"))?
        }
        Ok(())
    }
}

fn describe(verified: &VerifiedRun) -> io::Result<()> {
    let record = &verified.run.record;
    print_line(format!("run {}: {}", record.run_id, summary(verified.run.running, record)))?;
    print_line(format!("  program {}", record.digests.program))?;
    let facts = report::attempt(record, verified.publication.as_ref());
    for (name, value) in facts.into_iter().chain(report::selection(record)) {
        print_line(format!("  {name:7} {value}"))?;
    }
    for note in &verified.notes {
        print_line(format!("  note: {note}"))?;
    }
    Ok(())
}

fn summary(running: bool, record: &Record) -> String {
    let mut parts = vec![match &record.attempt {
        Some(attempt) if record.spent_attempt() => format!("final attempt {}", attempt.number),
        _ => format!("{} {}", record.plane, record.mode),
    }];
    parts.push(record.started_at.strftime("%F %T UTC").to_string());
    parts.extend((!running).then(|| record.outcome.to_string()));
    parts.extend(record.metrics.is_some().then(|| format!("score {}", report::score(record))));
    parts.extend((!record.is_withheld()).then(|| count(record.rpc_calls, "call")));
    parts.join(", ")
}
