//! Searches what a pack would hold for keys. They cannot be cut out, since all of it is signed.

use parlatory_common::Result;
use parlatory_store::program::line_of_known_key;

use crate::read::{FileKind, PayloadReader, StoredRun};

/// Only a program's file can be larger, and the rest of it is taken for data.
const SEARCHED_BYTES: usize = 64 << 20;

impl StoredRun {
    /// Each file that has the key of a well-known service, and the first such part of a call and of
    /// the chain.
    pub(super) fn places_with_keys(&self) -> Result<Vec<String>> {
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
        let mut payloads = PayloadReader::of(&self.origin);
        for entry in self.call_entries() {
            let entry = entry?;
            for (part, payload) in entry.payloads() {
                let bytes = payloads.next(entry.index, part, payload)?;
                if bytes.is_some_and(|it| line_of_known_key("", &it).is_some()) {
                    return Ok(Some(format!("the {part} of call {}", entry.index)));
                }
            }
        }
        Ok(None)
    }
}
