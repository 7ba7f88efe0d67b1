//! A run's calls, as a stream.

use super::Stored;
use super::origin::Origin;
use crate::error::Result;
use crate::store::chain::{CallEntry, Entry, Payload};

/// One call with its payloads, each JSON text. A payload that was past a budget, or has been
/// pruned, is `None`.
pub struct StoredCall {
    pub entry: CallEntry,
    pub request: Option<String>,
    pub reply: Option<String>,
}

/// Reads a run's payloads. It must be asked for each of them, in the chain's order.
pub(super) struct Payloads<'a> {
    run: &'a Stored,
}

impl Payloads<'_> {
    /// `part` is `request` or `reply`.
    pub fn next(&mut self, call: u64, part: &str, payload: &Payload) -> Result<Option<String>> {
        if !payload.kept {
            return Ok(None);
        }
        let Origin::Store(database, _) = &self.run.origin;
        let bytes = database.payload(payload)?;
        let problem = match bytes.map(String::from_utf8) {
            None if self.run.pruned()? => return Ok(None),
            None => "is missing",
            Some(Ok(text)) if payload.matches(text.as_bytes()) => return Ok(Some(text)),
            Some(_) => "does not match its digest",
        };
        Err((self.run.origin).damaged(format!("the {part} of call {call} {problem}")))
    }
}

impl Stored {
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
        let mut payloads = self.payloads();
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

    pub(super) fn payloads(&self) -> Payloads<'_> {
        Payloads { run: self }
    }
}
