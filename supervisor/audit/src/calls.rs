//! A run's calls, as a stream.

use std::io::{BufRead, BufReader, Read};

use parlatory_broker::MAX_FRAME;
use parlatory_common::Result;
use parlatory_store::chain::{CallEntry, Entry, Payload};

use crate::origin::Origin;
use crate::pack::Slice;
use crate::{StoredRun, pack};

/// One call with its payloads, each JSON text. A payload that was past a budget, or has been
/// pruned, is `None`.
pub struct StoredCall {
    pub entry: CallEntry,
    pub request: Option<String>,
    pub reply: Option<String>,
}

/// Reads a run's payloads. Of the small ones, ask for none or for all, in the chain's order.
pub(super) struct Payloads<'a> {
    origin: &'a Origin,
    pruned: Option<bool>,
    /// A pack's small payloads, once one has been read.
    lines: Option<BufReader<Slice<'a>>>,
}

impl<'a> Payloads<'a> {
    pub fn of(origin: &'a Origin) -> Self {
        Self {
            origin,
            pruned: None,
            lines: None,
        }
    }

    /// `part` is `request` or `reply`.
    pub fn next(&mut self, call: u64, part: &str, payload: &Payload) -> Result<Option<String>> {
        if self.pruned.is_none() {
            self.pruned = Some(self.origin.pruned()?);
        }
        if !payload.kept || self.pruned == Some(true) {
            return Ok(None);
        }
        let problem = if payload.bytes > MAX_FRAME as u64 {
            "is larger than a frame"
        } else {
            match self.fetch(payload)?.map(String::from_utf8) {
                // Since we began.
                None if self.origin.pruned()? => return Ok(None),
                None => "is missing",
                Some(Ok(text)) if payload.matches(text.as_bytes()) => return Ok(Some(text)),
                Some(_) => "does not match its digest",
            }
        };
        Err((self.origin).damaged(format!("the {part} of call {call} {problem}")))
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

    fn fetch(&mut self, payload: &Payload) -> Result<Option<Vec<u8>>> {
        match self.origin {
            Origin::Store(database, _) => database.payload(payload),
            Origin::Pack(packed) if pack::is_large(payload) => {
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

    fn lines(&mut self, packed: &'a pack::Packed) -> Result<&mut BufReader<Slice<'a>>> {
        Ok(match &mut self.lines {
            Some(lines) => lines,
            none => none.insert(packed.file(pack::SMALL_PAYLOADS)?),
        })
    }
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
        let mut payloads = Payloads::of(&self.origin);
        self.call_entries().map(move |entry| {
            let entry = entry?;
            let request = payloads.next(entry.index, "request", &entry.request)?;
            let reply = match &entry.reply {
                Some(reply) => payloads.next(entry.index, "reply", reply)?,
                None => None,
            };
            Ok(StoredCall {
                entry,
                request,
                reply,
            })
        })
    }

    /// Visits the payloads of its calls that are there and are `wanted`, as [`Payloads`] allows.
    pub(super) fn each_payload(
        &self,
        mut wanted: impl FnMut(&Payload) -> bool,
        mut visit: impl FnMut(&Payload, &str) -> Result<()>,
    ) -> Result<()> {
        let mut payloads = Payloads::of(&self.origin);
        for entry in self.call_entries() {
            let entry = entry?;
            for (part, payload) in entry.payloads() {
                if payload.kept
                    && wanted(payload)
                    && let Some(text) = payloads.next(entry.index, part, payload)?
                {
                    visit(payload, &text)?;
                }
            }
        }
        Ok(())
    }
}
