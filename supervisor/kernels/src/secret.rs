//! Where secrets come from: the operating system's generator, or a user's key file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use parlatory_common::{Error, Step, files};
use parlatory_evaluator_base::Secret;

use crate::Result;
use crate::kernel_store::make_parent;

/// A shorter key could be found by trying them all against a protocol's digest.
const MIN_KEY_BYTES: usize = 16;
const MAX_KEY_BYTES: usize = 4_096;

pub(crate) fn random() -> Result<String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).step("draw a secret")?;
    Ok(hex::encode(bytes))
}

/// Writes a new key that only its owner can read, unless there is a file. Says whether it did.
pub fn create_if_missing(path: &Path) -> Result<bool> {
    if path.exists() {
        return Ok(false);
    }
    let key = random()?;
    // If another command makes it meanwhile, both must use that command's key.
    make_parent(path).and_then(|()| files::write_if_absent(path, format!("{key}\n"))).map_err(
        |error| {
            let message = format!("cannot be made: {error}; name another --secret");
            Error::invalid(path, message)
        },
    )
}

/// The key is the file's bytes, without the white space at either end.
pub fn load(path: &Path) -> Result<Secret> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_KEY_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::invalid(path, format!("cannot be read: {error}")))?;
    let key = bytes.trim_ascii();
    if key.len() < MIN_KEY_BYTES || bytes.len() > MAX_KEY_BYTES {
        let message = format!(
            "a key has {MIN_KEY_BYTES} to {MAX_KEY_BYTES} bytes; \
             name a file that does not exist, and one will be made"
        );
        return Err(Error::invalid(path, message));
    }
    Ok(Secret::new(hex::encode(key)))
}
