//! Who signed a run, and what follows for its result. Every command that shows a run uses this.

use parlatory_common::Result;
use parlatory_record::{Publication, Record};
use parlatory_store::key::{PublicKey, Purpose};
use parlatory_store::{Signers, Trust, ledger};

use super::{Origin, StoredRun};

pub struct TrustStatus {
    /// `None` if the chain does not match its signature.
    pub signer: Option<PublicKey>,
    pub trust: Trust,
    /// If it is a final attempt: whether it may be published, given its signer and the attempts
    /// beside it.
    pub publication: Option<Publication>,
}

impl TrustStatus {
    /// A sentence without its subject.
    pub fn signed_by(&self) -> String {
        match self.signer {
            Some(key) => format!("{key}, {}", self.trust.words()),
            None => "nobody: the chain does not match its signature; see `parlatory audit verify`"
                .into(),
        }
    }

    /// `record` as it may be shown: an untrusted signer's claim that it is eligible is replaced.
    pub fn shown(&self, record: &Record) -> Record {
        let mut record = record.clone();
        if !self.trust.is_trusted() {
            record.publication.clone_from(&self.publication);
        }
        record
    }
}

impl StoredRun {
    pub fn trust_status(&self, signers: &Signers) -> Result<TrustStatus> {
        let signer = self.signer()?;
        let trust = signer.map_or(Ok(Trust::Untrusted), |key| self.trust(key, signers))?;
        Ok(TrustStatus {
            publication: self.publication(signer, trust, &self.attempts()?),
            signer,
            trust,
        })
    }

    pub(crate) fn trust(&self, signer: PublicKey, signers: &Signers) -> Result<Trust> {
        if let Some(trust) = signers.trust(signer) {
            return Ok(trust);
        }
        let is_ours = |store: &std::path::Path| signers.store.as_deref() == Some(store);
        let database = match &self.origin {
            Origin::Store(database, _) if is_ours(database.store.dir()) => database,
            _ => return Ok(Trust::Untrusted),
        };
        // Without the store's key, anybody could have written its ledger.
        let accepted = database.event(ledger::ACCEPTED, &self.header.run_id)?;
        Ok(if accepted == Some(signer.to_string()) && database.store.own_key()?.is_some() {
            Trust::Merged
        } else if self.header.schema_version == 1 {
            Trust::Unchecked
        } else {
            Trust::Untrusted
        })
    }

    pub(crate) fn publication(
        &self,
        signer: Option<PublicKey>,
        trust: Trust,
        attempts: &[Self],
    ) -> Option<Publication> {
        let mut reasons = self.publication_among(attempts)?.reasons;
        match signer {
            _ if trust.is_trusted() => {}
            Some(key) => reasons.push(format!(
                "its signer is not trusted. If the holder confirms the key, run `parlatory audit trust {key}`"
            )),
            None => reasons.push("its chain does not match its signature".into()),
        }
        Some(Publication::unless(reasons))
    }

    /// Recomputes the links, since a stored link does not prove that its entry is unchanged.
    fn signer(&self) -> Result<Option<PublicKey>> {
        let check = || {
            let mut first = None;
            let mut last = None;
            for row in self.origin.linked_rows() {
                let Ok(row) = row else { return Ok(None) };
                last = Some(row.link);
                first = first.or(last);
            }
            let signature = self.origin.signature()?;
            // A run that was running when it was read may have ended since.
            let of_header = first.filter(|_| self.running);
            Ok(last
                .and_then(|head| signature.check(Purpose::Run, &head))
                .or_else(|| signature.check(Purpose::Header, &of_header?)))
        };
        match &self.origin {
            Origin::Store(database, _) => database.reading(check),
            Origin::Pack(_) => check(),
        }
    }
}
