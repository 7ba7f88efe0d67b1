//! `parlatory audit key` and `parlatory audit trust`

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use parlatory_store::key::{Keys, PublicKey};
use serde_json::json;

use crate::exit::Result;
use crate::options::Common;
use crate::text;

/// The keys that this command signs with.
pub fn own(common: &Common) -> Result<Keys> {
    let named = common.policy()?.signing_key;
    Ok(common.store()?.keys(named.as_deref())?)
}

pub fn print(pem: bool, common: &Common) -> Result<()> {
    let key = own(common)?.runs.public();
    let key = if pem { key.pem() } else { key.to_string() };
    if common.json {
        return Ok(text::print_json(&json!({"public_key": key}))?);
    }
    Ok(writeln!(io::stdout(), "{}", key.trim_end())?)
}

pub fn trust(key: PublicKey, common: &Common) -> Result<()> {
    common.store()?.trust(key)?;
    if common.json {
        return Ok(text::print_json(&json!({"trusted": key.to_string()}))?);
    }
    Ok(writeln!(io::stdout(), "The store trusts {key}.")?)
}

/// Reads a key as `audit key` prints it, from the argument or from the file that it names.
pub fn public(argument: &str) -> Result<PublicKey, String> {
    let mut text = argument.to_owned();
    if Path::new(argument).exists() {
        text.clear();
        File::open(argument)
            .and_then(|file| file.take(4096).read_to_string(&mut text))
            .map_err(|error| format!("cannot read it: {error}"))?;
    }
    let text = text.trim_start_matches('\u{feff}').trim();
    if let Some(key) = PublicKey::from_pem(text) {
        return Ok(key);
    }
    let text = text.to_ascii_lowercase();
    let digits = text.strip_prefix("ed25519:").unwrap_or(&text);
    Ok(format!("ed25519:{digits}").parse()?)
}
