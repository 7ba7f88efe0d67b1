//! A recorded run. Every command reads runs through this.

use parlatory_common::Result;
use parlatory_record::Record;
use parlatory_store::Partition;
use parlatory_store::chain::{Entry, Header, Verdict};
use parlatory_store::key::{PublicKey, Signature};

use crate::origin::{Origin, Row};

/// A run in a store or a pack. Its text is untrusted. Each payload and file that it gives has been
/// compared with its digest; whether those digests are the signer's is for `verify` to say.
#[derive(Clone)]
pub struct StoredRun {
    /// While it runs, this holds only its header and its count of calls so far.
    pub record: Record,
    pub header: Header,
    pub running: bool,
    pub partition: Partition,
    pub(super) verdict: Option<Verdict>,
    pub(super) origin: Origin,
}

impl StoredRun {
    /// `ends` are the first row and the last.
    pub(super) fn new(origin: Origin, ends: Option<(Row, Row)>) -> Result<Self> {
        let (first, last) = ends.ok_or_else(|| origin.damaged("a run's chain is missing"))?;
        let Entry::Header(header) = origin.parse(&first)? else {
            return Err(origin.damaged("the header is missing from the start of a chain"));
        };
        // Both become names of directories.
        let program = header.digests.program.strip_prefix("sha256:");
        if parlatory_record::unhex::<16>(&header.run_id).is_none()
            || program.and_then(parlatory_record::unhex::<32>).is_none()
        {
            return Err(origin.damaged("a header has a malformed run id or program digest"));
        }
        let (record, verdict) = match origin.parse(&last)? {
            Entry::Verdict(verdict) if verdict.record.run_id != header.run_id => {
                return Err(origin.damaged(format!("{} is another run's", last.name())));
            }
            Entry::Verdict(verdict) => {
                let mut record = verdict.record.clone();
                record.transcript_head = Some(parlatory_record::label(last.link.into()));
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
            partition: Partition::of(header.plane),
            header: *header,
            running: verdict.is_none(),
            verdict,
            origin,
        })
    }

    /// Whether `audit prune` has dropped its payloads.
    pub fn pruned(&self) -> Result<bool> {
        self.origin.pruned()
    }

    /// Whether it is in a store and signed with `key`, and so was not brought from elsewhere.
    pub fn was_made_with(&self, key: PublicKey) -> bool {
        let is_signer = |signature: Signature| signature.signer == key.to_string();
        matches!(self.origin, Origin::Store(..)) && self.origin.signature().is_ok_and(is_signer)
    }
}
