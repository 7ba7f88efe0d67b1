//! What a run's transcript lacks, in words.

use parlatory_common::Result;
use parlatory_record::policy::Payloads;

use crate::StoredRun;

impl StoredRun {
    /// Why some payloads have only a digest, as the rest of a sentence that starts with them.
    pub fn why_absent(&self) -> Result<String> {
        if self.pruned()? {
            return Ok("have been pruned, and only their digests are left".into());
        }
        let Payloads { run_mib, store_mib } = self.header.policy.payloads;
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
}
