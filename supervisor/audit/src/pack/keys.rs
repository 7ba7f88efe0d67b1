//! Searches what a pack would hold for keys. They cannot be cut out, since all of it is signed.

use std::path::Path;

use parlatory_common::{Error, Result};
use parlatory_store::program::line_of_known_key;

use crate::read::{FileKind, StoredRun};

/// Only a program's file can be larger, and the rest of it is taken for data.
const SEARCHED_BYTES: usize = 64 << 20;
const PLACES_SHOWN: usize = 10;

pub(super) fn refuse(run: &StoredRun, path: &Path) -> Result<()> {
    let mut places = run.places_with_keys()?;
    if places.is_empty() {
        return Ok(());
    }
    if let more @ 1.. = places.len().saturating_sub(PLACES_SHOWN) {
        places.splice(PLACES_SHOWN.., [format!("and {more} more")]);
    }
    let message = format!(
        "cannot be made: run {} seems to hold an API key or a private key ({}); take it out and \
         run again, or if it is made up or revoked, add --allow-keys",
        run.record.run_id,
        places.join(", "),
    );
    Err(Error::invalid(path, message))
}

impl StoredRun {
    /// Each file that has the key of a well-known service, and the first such part of a call and of
    /// the chain.
    fn places_with_keys(&self) -> Result<Vec<String>> {
        let mut places = Vec::new();
        for file in [self.program_tree()?, self.hashed_files()?].concat() {
            if !matches!(file.kind, FileKind::Directory)
                && let Some(bytes) = self.read(&file, SEARCHED_BYTES)?
                && let Some(line) = line_of_known_key(&file.path, &bytes)
            {
                places.push(format!("line {line} of {}", file.name()));
            }
        }
        places.extend(self.call_with_key()?);
        for row in self.origin.rows() {
            let row = row?;
            if line_of_known_key("", row.text.as_bytes()).is_some() {
                places.push(row.name());
                break;
            }
        }
        Ok(places)
    }

    fn call_with_key(&self) -> Result<Option<String>> {
        let mut place = None;
        self.each_payload(
            |_, _| true,
            |(call, part), _, bytes| {
                if place.is_none() && line_of_known_key("", bytes).is_some() {
                    place = Some(format!("the {part} of call {call}"));
                }
                Ok(())
            },
        )?;
        Ok(place)
    }
}
