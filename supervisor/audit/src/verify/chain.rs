//! Recomputes a run's chain, from its header to the signature of its head.

use std::collections::BTreeMap;

use parlatory_common::Result;
use parlatory_record::{Attempt, Digests, Mode, Outcome, Plane, SCHEMA_VERSION};
use parlatory_store::chain::{ChainRow, Entry, Link};
use parlatory_store::key::{PublicKey, Purpose};
use parlatory_store::{ledger, results};
use serde::Serialize;
use serde_json::value::RawValue;

use super::transcript::TranscriptChecker;
use crate::read::{Origin, StoredRun};

/// Returns the run, and who signed it.
pub fn check(origin: &Origin) -> Result<(StoredRun, PublicKey)> {
    let mut transcript = None;
    let mut first = None;
    let mut last = None::<ChainRow>;
    let mut ended = false;
    for row in origin.linked_rows() {
        let row = row?;
        let broken = |what| Err(origin.damaged(format!("{} {what}", row.name())));
        if ended {
            return broken("follows the verdict");
        }
        match (origin.parse(&row)?, &mut transcript) {
            (Entry::Header(header), None) => {
                transcript = Some(TranscriptChecker::new(origin, &header));
                check_ledger_entry(origin, &row.link)?;
                first = Some(row.clone());
            }
            (Entry::Call(call), Some(transcript)) => transcript.call(&call)?,
            (Entry::Verdict(_), Some(_)) => ended = true,
            _ => return broken("is out of place"),
        }
        last = Some(row);
    }
    let links = first.as_ref().zip(last.as_ref());
    let (start, head) =
        links.map_or_else(Default::default, |(first, last)| (first.link, last.link));
    let run = StoredRun::new(origin.clone(), first.zip(last))?;
    let signer = check_signature(&run, &start, &head)?;
    if let Some(transcript) = transcript.filter(|_| ended) {
        transcript.agrees_with(&run.record)?;
        check_verdict(&run)?;
    }
    Ok((run, signer))
}

fn check_ledger_entry(origin: &Origin, link: &Link) -> Result<()> {
    let Origin::Store(database, _) = origin else {
        return Ok(());
    };
    match database.event(ledger::BEGUN, &origin.id()?)? {
        Some(recorded) if recorded == hex::encode(link) => Ok(()),
        Some(_) => Err(origin.damaged("entry 0 (the header) is not the one in the ledger")),
        None => Err(origin.damaged("the ledger has no run of this id")),
    }
}

/// Checks the signature, and what the database or the pack's list says about the chain.
fn check_signature(run: &StoredRun, start: &Link, head: &Link) -> Result<PublicKey> {
    let origin = &run.origin;
    let id = &run.header.run_id;
    let broken = |what| Err(origin.damaged(what));
    let signature = origin.signature()?;
    // `None` until the run has ended.
    let is_recorded_head = match origin {
        Origin::Store(database, number) => {
            database.check_run_row(*number, &run.header, head, &signature)?
        }
        Origin::Pack(packed) => {
            Some(packed.listed().transcript_head == parlatory_record::label((*head).into()))
        }
    };
    let signer = if !run.running {
        signature.check(Purpose::Run, head)
    } else if is_recorded_head.is_some() {
        return broken("the verdict is missing");
    } else {
        signature.check(Purpose::Header, start)
    };
    match signer {
        None => broken("the signature does not match: the chain was rewritten, or the signature"),
        Some(_) if origin.id()? != *id => broken("it is filed under another id than its header's"),
        Some(signer) if run.running || is_recorded_head == Some(true) => Ok(signer),
        Some(_) => broken("its head and its signer are not those that were recorded"),
    }
}

/// Compares the verdict with the header, and with the results that it lists.
fn check_verdict(run: &StoredRun) -> Result<()> {
    let header = &run.header;
    let record = &run.record;
    let broken = |what: String| Err(run.origin.damaged(what));
    let mut fixed = record.clone();
    fixed.digests = Digests { results: None, ..fixed.digests };
    let (before, after) = (members(header), members(&fixed));
    let differs = |key: &&String| after.get(*key).is_some_and(|it| it.get() != before[*key].get());
    if let Some(key) = before.keys().find(differs) {
        return broken(format!("the verdict's `{key}` is not the header's"));
    }
    let needs_attempt = (header.plane, header.mode) == (Plane::Final, Mode::Production)
        && header.fingerprint.is_some();
    let lists = |attempt: &Attempt| {
        attempt.on_same_data().iter().all(|id| attempt.earlier_attempts.contains(id))
    };
    if !(1..=SCHEMA_VERSION).contains(&header.schema_version)
        || !header.attempt.iter().all(lists)
        || header.conditions.iter().any(|it| *it != it.clone().with_digest())
        || header.attempt.is_some() != needs_attempt
        || header.attempt.iter().any(|it| it.number as usize != it.earlier_attempts.len() + 1)
        || header.digests.policy != header.whole_policy.digest
    {
        return broken("the header contradicts itself".into());
    }
    let mut assessed = record.clone();
    assessed.assess();
    if assessed.publication != record.publication {
        return broken("the verdict's `publication` does not follow from the rest".into());
    }

    let files = run.results()?;
    if record.digests.results != (!files.is_empty()).then(|| results::digest(&files)) {
        return broken("the results do not match the verdict's digest".into());
    }
    // Only a task's own evaluator writes its metrics in the task format.
    let has_result = record.metrics.is_some() || record.outcome == Outcome::Completed;
    if record.fingerprint.is_some() && has_result && !record.is_withheld() {
        let names: Vec<_> = record.metrics.iter().flat_map(|it| it.keys().cloned()).collect();
        let read =
            parlatory_contract::results::validate(&files, &names, record.plane, record.mode).ok();
        if read.map(|it| (Some(it.metrics), Some(it.correct)))
            != Some((record.metrics.clone(), record.correct))
        {
            return broken("the verdict's metrics are not those of the results".into());
        }
    }
    Ok(())
}

/// As text, since a seed may be too large for a number.
fn members(object: &impl Serialize) -> BTreeMap<String, Box<RawValue>> {
    let text = serde_json::to_string(object).and_then(|text| serde_json::from_str(&text));
    text.expect("it was read from a JSON object")
}
