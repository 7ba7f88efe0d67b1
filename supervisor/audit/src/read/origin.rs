//! Where a run is stored: in a database or in a pack.

use std::fmt::Display;
use std::sync::Arc;

use parlatory_common::{Error, Result};
use parlatory_store::chain::{ChainRow, Entry};
use parlatory_store::key::Signature;
use parlatory_store::{Database, chain, ledger};

use super::pack::PackedRun;

#[derive(Clone)]
pub(crate) enum Origin {
    /// With the run's number.
    Store(Arc<Database>, i64),
    Pack(PackedRun),
}

impl Origin {
    pub fn damaged(&self, what: impl Display) -> Error {
        match self {
            Self::Store(database, _) => database.damaged(what),
            Self::Pack(packed) => packed.archive().damaged(what),
        }
    }

    pub fn parse(&self, row: &ChainRow) -> Result<Entry> {
        serde_json::from_str(&row.text).map_err(|error| {
            let error = parlatory_common::excerpt(&error.to_string());
            self.damaged(format!("{} cannot be read: {error}", row.name()))
        })
    }

    /// The chain's rows, in order.
    pub fn rows(&self) -> Box<dyn Iterator<Item = Result<ChainRow>> + '_> {
        match self {
            Self::Store(database, run) => Box::new(database.rows(*run, i64::MIN)),
            Self::Pack(packed) => packed.rows(),
        }
    }

    /// The same, with an error for a row whose link does not follow from the one before it.
    pub fn linked_rows(&self) -> impl Iterator<Item = Result<ChainRow>> + '_ {
        let mut link = [0; 32];
        (0..).zip(self.rows()).map(move |(position, row)| {
            let row = row?;
            link = chain::link(&link, &row.text);
            if row.position > position {
                return Err(self.damaged(format!("{} is missing", ChainRow::name_at(position))));
            }
            if (row.position, row.link) != (position, link) {
                let what = "does not match its link: it was changed or moved, or follows a gap";
                return Err(self.damaged(format!("{} {what}", row.name())));
            }
            Ok(row)
        })
    }

    /// The id that the run is filed under.
    pub fn id(&self) -> Result<String> {
        match self {
            Self::Store(database, run) => database.id(*run),
            Self::Pack(packed) => Ok(packed.listed().run_id.clone()),
        }
    }

    pub fn signature(&self) -> Result<Signature> {
        match self {
            Self::Store(database, run) => database.signature(*run),
            Self::Pack(packed) => Ok(packed.listed().signed.clone()),
        }
    }

    pub fn pruned(&self) -> Result<bool> {
        match self {
            Self::Store(database, _) => Ok(database.event(ledger::PRUNED, &self.id()?)?.is_some()),
            Self::Pack(packed) => Ok(packed.listed().pruned),
        }
    }
}
