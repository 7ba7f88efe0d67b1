//! A recorded run. Every command reads runs through this.

use super::origin::{Origin, Row};
use crate::error::Result;
use crate::record::Record;
use crate::store::chain::{Entry, Header, Verdict};
use crate::store::{Book, ledger};

/// A run in a store or a pack. Its text is untrusted. Each payload and file that it gives has been
/// compared with its digest; whether those digests are the signer's is for `verify` to say.
pub struct Stored {
    /// While it runs, this holds only its header and its count of calls so far.
    pub record: Record,
    pub header: Header,
    pub running: bool,
    pub book: Book,
    pub(super) verdict: Option<Verdict>,
    pub(super) origin: Origin,
}

impl Stored {
    /// `ends` are the first row and the last.
    pub(super) fn new(origin: Origin, book: Book, ends: Option<(Row, Row)>) -> Result<Self> {
        let (first, last) = ends.ok_or_else(|| origin.damaged("a run's chain is missing"))?;
        let Entry::Header(header) = origin.parse(&first)? else {
            return Err(origin.damaged("the header is missing from the start of a chain"));
        };
        // Both become names of directories.
        let program = header.digests.program.strip_prefix("sha256:");
        if crate::unhex::<16>(&header.run_id).is_none()
            || program.and_then(crate::unhex::<32>).is_none()
        {
            return Err(origin.damaged("a header has a malformed run id or program digest"));
        }
        let (record, verdict) = match origin.parse(&last)? {
            Entry::Verdict(verdict) => {
                let mut record = verdict.record.clone();
                record.transcript_head = Some(crate::label(last.link.into()));
                (record, Some(*verdict))
            }
            other => {
                let mut record = header.clone().into_record();
                if let Entry::Call(call) = other {
                    record.rpc_calls = call.index.saturating_add(1);
                }
                (record, None)
            }
        };
        Ok(Self {
            record,
            header: *header,
            running: verdict.is_none(),
            book,
            verdict,
            origin,
        })
    }

    /// Whether `audit prune` has dropped its payloads.
    pub fn pruned(&self) -> Result<bool> {
        let Origin::Store(database, _) = &self.origin;
        Ok(database
            .event(ledger::PRUNED, &self.header.run_id)?
            .is_some())
    }
}
