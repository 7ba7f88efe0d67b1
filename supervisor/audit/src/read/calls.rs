//! A run's calls, as a stream.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};

use parlatory_broker::{Body, MAX_ATTACHMENTS, MAX_FRAME};
use parlatory_common::Result;
use parlatory_record::policy;
use parlatory_store::chain::{CallEntry, Entry, Part, Payload};

use super::archive::Slice;
use super::{Origin, StoredRun, pack};

/// One call with its payloads. A body is `None` if any of it was past a budget, or has been pruned.
pub struct StoredCall {
    pub entry: CallEntry,
    pub request: Option<Body>,
    pub reply: Option<Body>,
}

/// A body that was stored or relayed as JSON text, with base64 or lists in place of its attachments.
pub fn plain_text(body: &Body) -> String {
    let plain = body.plain().expect("its references were checked on its way here");
    String::from_utf8_lossy(&plain).into_owned()
}

/// Reads a run's payloads. Of the small ones, ask for none or for all, in the chain's order.
pub(crate) struct PayloadReader<'a> {
    origin: &'a Origin,
    pruned: Option<bool>,
    /// A pack's small payloads, once one has been read.
    lines: Option<BufReader<Slice<'a>>>,
}

impl<'a> PayloadReader<'a> {
    pub fn of(origin: &'a Origin) -> Self {
        Self { origin, pruned: None, lines: None }
    }

    pub fn next(&mut self, call: u64, part: Part, payload: &Payload) -> Result<Option<Vec<u8>>> {
        if self.pruned.is_none() {
            self.pruned = Some(self.origin.pruned()?);
        }
        if !payload.kept || self.pruned == Some(true) {
            return Ok(None);
        }
        let problem = if payload.bytes > MAX_FRAME as u64 {
            "is larger than a frame"
        } else {
            match self.fetch(part, payload)? {
                // It was pruned while we were reading.
                None if self.origin.pruned()? => return Ok(None),
                None => "is missing",
                Some(bytes) if payload.matches(&bytes) => return Ok(Some(bytes)),
                Some(_) => "does not match its digest",
            }
        };
        Err(self.origin.damaged(format!("the {part} of call {call} {problem}")))
    }

    fn body(
        &mut self,
        call: u64,
        part: Part,
        json: &Payload,
        attached: &[Payload],
    ) -> Result<Option<Body>> {
        check_size(self.origin, call, attached)?;
        let json = self.next(call, part, json)?;
        let attached = attached.iter().map(|it| self.next(call, Part::Attachment, it));
        let (Some(json), Some(attached)) = (json, attached.collect::<Result<Option<Vec<_>>>>()?)
        else {
            return Ok(None);
        };
        let invalid = |why: &dyn Display| {
            self.origin.damaged(format!("the {part} of call {call} is not valid: {why}"))
        };
        str::from_utf8(&json).map_err(|why| invalid(&why))?;
        let body = Body { json: json.into(), attachments: attached[..].into() };
        body.check().map_err(|why| invalid(&why))?;
        Ok(Some(body))
    }

    /// Fails if a pack holds more payloads than were asked for.
    pub fn finish(mut self) -> Result<()> {
        let Origin::Pack(packed) = self.origin else {
            return Ok(());
        };
        match packed.archive().io(self.lines(packed)?.fill_buf())? {
            [] => Ok(()),
            _ => Err(self.origin.damaged("a payload belongs to no call")),
        }
    }

    fn fetch(&mut self, part: Part, payload: &Payload) -> Result<Option<Vec<u8>>> {
        match self.origin {
            Origin::Store(database, _) => database.payload(payload),
            Origin::Pack(packed) if pack::has_own_file(part, payload) => {
                let name = packed.member(&pack::large_payload(&payload.digest));
                packed.archive().read(&name, payload.bytes)
            }
            Origin::Pack(packed) => {
                let mut line = Vec::with_capacity(payload.bytes as usize + 1);
                let mut rest = self.lines(packed)?.take(payload.bytes + 1);
                let count = packed.archive().io(rest.read_to_end(&mut line))?;
                line.pop_if(|last| *last == b'\n');
                Ok((count as u64 > payload.bytes).then_some(line))
            }
        }
    }

    fn lines(&mut self, packed: &'a pack::PackedRun) -> Result<&mut BufReader<Slice<'a>>> {
        Ok(match &mut self.lines {
            Some(lines) => lines,
            none => none.insert(packed.file(pack::SMALL_PAYLOADS)?),
        })
    }
}

/// Fails unless one frame could have had these attachments.
pub(crate) fn check_size(origin: &Origin, call: u64, attached: &[Payload]) -> Result<()> {
    let bytes = attached.iter().fold(0_u64, |sum, it| sum.saturating_add(it.bytes));
    if attached.len() > MAX_ATTACHMENTS || bytes > MAX_FRAME as u64 {
        return Err(origin.damaged(format!("call {call} has more attachments than a frame holds")));
    }
    Ok(())
}

impl StoredRun {
    /// Its calls in order, without their payloads. Stop at the first error.
    pub fn call_entries(&self) -> impl Iterator<Item = Result<CallEntry>> + '_ {
        self.origin.rows().skip(1).map_while(|row| {
            match row.and_then(|row| self.origin.parse(&row)) {
                Ok(Entry::Call(call)) => Some(Ok(call)),
                Ok(_) => None,
                Err(error) => Some(Err(error)),
            }
        })
    }

    /// Its calls in order. Only one is in memory at a time. Stop at the first error.
    pub fn calls(&self) -> impl Iterator<Item = Result<StoredCall>> + '_ {
        let mut payloads = PayloadReader::of(&self.origin);
        self.call_entries().map(move |entry| {
            let entry = entry?;
            let CallEntry { index, request_attachments, reply_attachments, .. } = &entry;
            let request =
                payloads.body(*index, Part::Request, &entry.request, request_attachments)?;
            let reply = match &entry.reply {
                Some(reply) => payloads.body(*index, Part::Reply, reply, reply_attachments)?,
                None => None,
            };
            Ok(StoredCall { entry, request, reply })
        })
    }

    /// Why some payloads have only a digest, as the rest of a sentence that starts with them.
    pub fn why_absent(&self) -> Result<String> {
        if self.pruned()? {
            return Ok("have been pruned, and only their digests are left".into());
        }
        let policy::Payloads { run_mib, store_mib } = self.header.policy.payloads;
        Ok(format!(
            "were past the policy's budget, and only their digests were kept (raise \
             payloads.run_mib from {run_mib}, or payloads.store_mib from {store_mib}, and run again)"
        ))
    }

    /// Why there may have been other calls than the `stored` ones of its chain.
    pub fn why_incomplete(&self, stored: u64) -> Option<String> {
        let counted = self.record.rpc_calls;
        Some(if self.running {
            "the run has not ended, and may make more calls".into()
        } else if self.record.is_withheld() {
            "a smoke run on the final plane keeps none of its calls".into()
        } else if self.verdict.as_ref().is_some_and(|it| it.recovered) {
            "the supervisor was killed, and may not have stored its last calls".into()
        } else if stored < counted {
            format!("the chain has only {stored} of the run's {counted} calls")
        } else {
            return None;
        })
    }

    /// Visits the payloads of its calls that are there and are `wanted`, as [`PayloadReader`] allows.
    /// Each comes with the index of its call, and its part.
    pub(crate) fn each_payload(
        &self,
        mut wanted: impl FnMut(Part, &Payload) -> bool,
        mut visit: impl FnMut((u64, Part), &Payload, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut payloads = PayloadReader::of(&self.origin);
        for entry in self.call_entries() {
            let entry = entry?;
            for (part, payload) in entry.payloads() {
                if payload.kept
                    && wanted(part, payload)
                    && let Some(bytes) = payloads.next(entry.index, part, payload)?
                {
                    visit((entry.index, part), payload, &bytes)?;
                }
            }
        }
        Ok(())
    }
}
