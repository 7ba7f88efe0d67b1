//! The digests of a run's logs, which its verdict records.

use std::collections::BTreeMap;
use std::path::Path;

use parlatory_common::safe_dir::SafeDir;
use parlatory_record::Plane;
use rusqlite::Connection;

use crate::chain::Payload;
use crate::directory::{CANDIDATE_LOG, EVALUATOR_LOG};
use crate::payload;

pub const NAMES: [&str; 2] = [CANDIDATE_LOG, EVALUATOR_LOG];
pub const MAX_BYTES: u64 = 1 << 30;

/// Hashes the logs in `directory`. Those of the final plane are stored too.
pub(crate) fn digest(
    database: &Connection,
    directory: &Path,
    plane: Plane,
) -> rusqlite::Result<BTreeMap<String, Payload>> {
    let read = |name| SafeDir::open(directory, directory)?.file(name)?.read(MAX_BYTES);
    let mut logs = BTreeMap::new();
    for name in NAMES {
        let Ok(bytes) = read(name) else { continue };
        let payload = match plane {
            Plane::Final => payload::put_unlimited(database, &bytes)?,
            Plane::Search => Payload { kept: false, ..Payload::of(&bytes) },
        };
        logs.insert(name.to_owned(), payload);
    }
    Ok(logs)
}
