//! Adds a run that was recorded elsewhere, with its own chain and signature.

use parlatory_common::Result;

use super::{ChainTip, Database};
use crate::chain::Header;
use crate::key::Signature;
use crate::{StoreSession, Trust, ledger, payload};

/// Use it within [`Database::writing`], so that a failure leaves nothing behind.
pub struct RunImport<'a> {
    database: &'a Database,
    session: &'a StoreSession,
    header: &'a Header,
    tip: Option<ChainTip>,
}

impl<'a> RunImport<'a> {
    pub fn new(database: &'a Database, session: &'a StoreSession, header: &'a Header) -> Self {
        Self { database, session, header, tip: None }
    }

    pub fn add_payload(&self, bytes: &[u8]) -> Result<()> {
        self.database.with(|connection| payload::put_unlimited(connection, bytes).map(drop))
    }

    /// Appends the next entry as it was stored. The header comes first.
    pub fn add_entry(&mut self, text: &str) -> Result<()> {
        self.database.with(|connection| {
            match &mut self.tip {
                Some(tip) => tip.append_text(connection, text)?,
                None => {
                    self.tip = Some(ChainTip::begin(connection, self.session, self.header, text)?)
                }
            }
            Ok(())
        })
    }

    /// Ends the run. False if its entries do not lead to `head`.
    pub fn finish(
        self,
        head: Option<&str>,
        signature: &Signature,
        trust: Trust,
        pruned: bool,
    ) -> Result<bool> {
        let is_head = |tip: &ChainTip| head == Some(&parlatory_record::label(tip.link.into()));
        let Some(tip) = self.tip.filter(is_head) else {
            return Ok(false);
        };
        let id = &self.header.run_id;
        let key = &self.session.keys.ledger;
        self.database.with(|connection| {
            tip.end(connection, key, id, signature)?;
            if trust == Trust::Given {
                ledger::append(connection, key, ledger::ACCEPTED, id, &signature.signer)?;
            }
            if pruned {
                ledger::append(connection, key, ledger::PRUNED, id, "")?;
            }
            Ok(true)
        })
    }
}
