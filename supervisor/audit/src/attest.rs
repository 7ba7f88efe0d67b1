//! A score as an in-toto statement in a DSSE envelope, which other tools can check.

use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parlatory_common::{Error, Result};
use parlatory_store::Signers;
use parlatory_store::key::{Keys, PublicKey};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{StoredRun, Verifier};

pub const PREDICATE_TYPE: &str = "urn:parlatory:score:v1";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";

impl StoredRun {
    /// The envelope and the key that signed it, if the run verifies and its signer is trusted.
    /// `subject` is the snapshot's file that the user knows as the program.
    pub fn attest(
        &self,
        subject: &str,
        keys: &Keys,
        signers: &Signers,
    ) -> Result<(Value, PublicKey)> {
        let verified = Verifier::without_directories(signers.clone()).verify(self)?;
        let record = &verified.run.record;
        let signer = verified.signer;
        let name = format!("run {}", record.run_id);
        if !verified.trust.is_trusted() {
            return Err(self.origin.damaged(format!(
                "{name} is intact, but is signed by {signer}, which is not trusted. If its holder \
                 confirms this key, run `parlatory audit trust {signer}`"
            )));
        }
        if record.score().is_none() {
            let message = "has no score to attest; name a run that completed with one";
            return Err(Error::invalid(Path::new(&name), message));
        }
        let statement = json!({
            "_type": STATEMENT_TYPE,
            // The file comes first, since some tools look no further.
            "subject": [
                {"name": subject, "digest": {"sha256": self.sha256_of(subject)?}},
                {"name": "program", "digest": {"sha256": record.digests.program.strip_prefix("sha256:")}},
            ],
            "predicateType": PREDICATE_TYPE,
            "predicate": {
                "run_id": record.run_id,
                "kind": record.kind(),
                "task": record.task,
                "plane": record.plane,
                "mode": record.mode,
                "finished_at": record.finished_at,
                "outcome": record.outcome,
                "score": record.score(),
                "metrics": record.metrics,
                "correct": record.correct,
                "attempt": record.attempt,
                "publication": self.trust_status(signers)?.publication,
                "selection": record.selection,
                "digests": record.digests,
                "conditions": record.conditions,
                "separated": record.separated,
                "enforced": record.enforced,
                "transcript_head": record.transcript_head,
                "signer": signer.to_string(),
                "parlatory_version": record.parlatory_version,
            },
        });
        let payload = statement.to_string();
        let key = keys.resume(&self.header.policy, Some(signer)).runs;
        let signature = key.sign_envelope(PAYLOAD_TYPE, payload.as_bytes());
        let envelope = json!({
            "payloadType": PAYLOAD_TYPE,
            "payload": BASE64_STANDARD.encode(payload),
            "signatures": [{"keyid": key.public().to_string(), "sig": BASE64_STANDARD.encode(signature)}],
        });
        Ok((envelope, key.public()))
    }

    fn sha256_of(&self, path: &str) -> Result<String> {
        let file = self.program_tree()?.into_iter().find(|file| file.path == path);
        let file = file.ok_or_else(|| self.origin.damaged(format!("the program has no {path}")))?;
        let mut hasher = Sha256::new();
        self.stream(&file, &mut |chunk| {
            hasher.update(chunk);
            Ok(())
        })?;
        Ok(hex::encode(hasher.finalize()))
    }
}
