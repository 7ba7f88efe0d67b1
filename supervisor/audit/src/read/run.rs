//! A recorded run. Every command reads runs through this.

use std::sync::Arc;

use parlatory_common::Result;
use parlatory_record::Record;
use parlatory_store::chain::{ChainRow, Entry, Header, Verdict};
use parlatory_store::key::{PublicKey, Purpose, Signature};
use parlatory_store::{Database, Partition};

use super::Origin;
use super::pack::{Pack, PackedRun};

/// A run in a store or a pack. Its text is untrusted. Each payload and file that it gives has been
/// compared with its digest; whether those digests are the signer's is for `verify` to say.
#[derive(Clone)]
pub struct StoredRun {
    /// While it runs, this holds only its header and its count of calls so far.
    pub record: Record,
    pub header: Header,
    pub running: bool,
    pub partition: Partition,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) origin: Origin,
}

impl StoredRun {
    /// The run with this number.
    pub(crate) fn load(database: &Arc<Database>, number: i64) -> Result<Self> {
        let ends = database.first_and_last_rows(number)?;
        Self::new(Origin::Store(database.clone(), number), ends)
    }

    /// `ends` are the first row and the last.
    pub(crate) fn new(origin: Origin, ends: Option<(ChainRow, ChainRow)>) -> Result<Self> {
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

impl Pack {
    /// The run that was packed. [`StoredRun::attempts`] gives the others.
    pub fn run(&self) -> Result<StoredRun> {
        let main = self.runs().find(PackedRun::is_main);
        main.expect("it was there when the pack was opened").run()
    }
}

impl PackedRun {
    /// Refuses a chain that nobody has signed, so that no command shows one.
    pub fn run(self) -> Result<StoredRun> {
        let origin = Origin::Pack(self);
        let mut ends = None;
        for row in origin.linked_rows() {
            let row = row?;
            let first = ends.map_or_else(|| row.clone(), |(first, _)| first);
            ends = Some((first, row));
        }
        let signature = origin.signature()?;
        match &ends {
            Some((_, last)) if signature.check(Purpose::Run, &last.link).is_none() => {
                Err(origin.damaged("a chain does not match its signature"))
            }
            _ => StoredRun::new(origin, ends),
        }
    }
}
