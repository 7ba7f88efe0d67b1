//! Where a run's bytes are.

use std::fmt::Display;
use std::sync::Arc;

use parlatory_common::{Error, Result};
use parlatory_store::chain::{Entry, Link};
use parlatory_store::key::Signature;
use parlatory_store::{chain, ledger};

use crate::database::Database;
use crate::pack::Packed;

#[derive(Clone)]
pub(super) enum Origin {
    /// With the run's number.
    Store(Arc<Database>, i64),
    Pack(Packed),
}

/// An entry of a chain, as it is stored.
#[derive(Clone)]
pub(super) struct Row {
    pub position: i64,
    pub text: String,
    pub link: Link,
}

impl Row {
    /// What a message calls it.
    pub fn name(&self) -> String {
        if self.position > 0 && self.text.starts_with(r#"{"verdict""#) {
            format!("entry {} (the verdict)", self.position)
        } else {
            name(self.position)
        }
    }
}

/// What a message calls the entry at `position`, unless that is a verdict.
pub(super) fn name(position: i64) -> String {
    match position {
        ..=0 => format!("entry {position} (the header)"),
        _ => format!("entry {position} (call {})", position - 1),
    }
}

impl Origin {
    pub fn damaged(&self, what: impl Display) -> Error {
        match self {
            Self::Store(database, _) => database.damaged(what),
            Self::Pack(packed) => packed.archive().damaged(what),
        }
    }

    pub fn parse(&self, row: &Row) -> Result<Entry> {
        serde_json::from_str(&row.text).map_err(|error| {
            let error = parlatory_common::excerpt(&error.to_string());
            self.damaged(format!("{} cannot be read: {error}", row.name()))
        })
    }

    /// The chain's rows, in order.
    pub fn rows(&self) -> Box<dyn Iterator<Item = Result<Row>> + '_> {
        match self {
            Self::Store(database, run) => Box::new(database.rows(*run, i64::MIN)),
            Self::Pack(packed) => packed.rows(),
        }
    }

    /// The same, as far as each follows from the one before it.
    pub fn linked_rows(&self) -> impl Iterator<Item = Result<Row>> + '_ {
        let mut link = [0; 32];
        (0..).zip(self.rows()).map(move |(position, row)| {
            let row = row?;
            link = chain::link(&link, &row.text);
            if row.position > position {
                return Err(self.damaged(format!("{} is missing", name(position))));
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
            Self::Store(database, run) => database.with(|it| Signature::of_run(it, *run)),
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
