//! Ed25519 keys, and what they sign.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use ed25519_dalek::pkcs8::spki::der::pem::LineEnding;
use ed25519_dalek::pkcs8::{
    DecodePrivateKey, DecodePublicKey, EncodePrivateKey, EncodePublicKey, KeypairBytes,
};
use ed25519_dalek::{Signer, SigningKey, VerifyingKey};
use parlatory_common::{Error, Result};
use parlatory_record::Policy;
use rusqlite::Connection;
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::chain::Link;

const PREFIX: &str = "ed25519:";
const MAX_FILE_BYTES: u64 = 4096;

/// What a signature is for. Its text goes before the digest, so that it cannot be reused for another.
#[derive(Clone, Copy)]
pub enum Purpose {
    /// A run's header, until the run has a verdict.
    Header,
    Run,
    Ledger,
    /// The list of a pack's runs.
    Pack,
}

impl Purpose {
    fn message(self, digest: &Link) -> Vec<u8> {
        let text = match self {
            Self::Header => "parlatory header 1\n",
            Self::Pack => "parlatory pack 1\n",
            Self::Run => "parlatory run 1\n",
            Self::Ledger => "parlatory ledger 1\n",
        };
        [text.as_bytes(), digest].concat()
    }
}

/// A private key.
#[derive(Clone)]
pub struct Key(SigningKey);

impl Key {
    /// Reads a PKCS #8 file, as OpenSSL writes them.
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        // Opening a FIFO would wait for a writer.
        let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path);
        let read = file.and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        let key = SigningKey::from_pkcs8_pem(text.trim_start_matches('\u{feff}').trim());
        let problem = match (read, key) {
            (Ok(_), Ok(key)) => return Ok(Self(key)),
            (Err(error), _) => format!("cannot be read as the signing key: {error}"),
            _ => "is not an Ed25519 private key in PEM form, without a passphrase".into(),
        };
        let advice = "restore it, or make one with `openssl genpkey -algorithm ed25519 -out FILE`";
        Err(Error::invalid(path, format!("{problem}; {advice}")))
    }

    pub fn public(&self) -> PublicKey {
        PublicKey(self.0.verifying_key())
    }

    /// Signs DSSE's pre-authentication encoding, with which no message of a [`Purpose`] starts.
    pub fn sign_envelope(&self, payload_type: &str, payload: &[u8]) -> [u8; 64] {
        let start = format!("DSSEv1 {} {payload_type} {} ", payload_type.len(), payload.len());
        self.0.sign(&[start.as_bytes(), payload].concat()).to_bytes()
    }

    pub fn sign(&self, purpose: Purpose, digest: &Link) -> Signature {
        Signature {
            signer: self.public().to_string(),
            signature: hex::encode(self.0.sign(&purpose.message(digest)).to_bytes()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(VerifyingKey);

impl PublicKey {
    pub(crate) fn hex(self) -> String {
        hex::encode(self.0)
    }

    pub(crate) fn from_hex(digits: &str) -> Option<Self> {
        VerifyingKey::from_bytes(&parlatory_record::unhex(digits)?).ok().map(Self)
    }

    /// As SubjectPublicKeyInfo, which OpenSSL and cosign read.
    pub fn pem(self) -> String {
        self.0.to_public_key_pem(LineEnding::LF).expect("any Ed25519 key has that form")
    }

    pub fn from_pem(text: &str) -> Option<Self> {
        VerifyingKey::from_public_key_pem(text).ok().map(Self)
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{PREFIX}{}", self.hex())
    }
}

impl FromStr for PublicKey {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.strip_prefix(PREFIX)
            .and_then(Self::from_hex)
            .ok_or("a public key is ed25519: and 64 hex digits, as `parlatory audit key` prints it")
    }
}

/// A signature as it is stored, and not yet checked.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Signature {
    pub signer: String,
    pub signature: String,
}

impl Signature {
    /// The signature of the run with this number.
    pub(crate) fn of_run(database: &Connection, run: i64) -> rusqlite::Result<Self> {
        let query = "SELECT signer, signature FROM runs WHERE number = ?";
        let (signer, signature) =
            database.prepare_cached(query)?.query_one([run], |row| row.try_into())?;
        Ok(Self { signer, signature })
    }

    /// Who signed `digest`, if this is a signature of it.
    pub fn check(&self, purpose: Purpose, digest: &Link) -> Option<PublicKey> {
        let key: PublicKey = self.signer.parse().ok()?;
        let signature =
            ed25519_dalek::Signature::from_bytes(&parlatory_record::unhex(&self.signature)?);
        let checked = key.0.verify_strict(&purpose.message(digest), &signature);
        checked.ok().map(|()| key)
    }
}

/// The keys that a command writes with.
#[derive(Clone)]
pub struct Keys {
    /// The store's own.
    pub(crate) ledger: Key,
    /// The policy's, or else the store's own.
    pub runs: Key,
}

impl Keys {
    /// These keys, but with the one that a stored run's `policy` names, if it still exists and is
    /// the run's `signer`. A forged header therefore cannot get anything signed with that key.
    pub fn resume(&self, policy: &Policy, signer: Option<PublicKey>) -> Self {
        let named = policy
            .signing_key
            .as_deref()
            .filter(|path| path.is_file())
            .and_then(|path| Key::load(path).ok())
            .filter(|key| Some(key.public()) == signer);
        Self { ledger: self.ledger.clone(), runs: named.unwrap_or_else(|| self.runs.clone()) }
    }
}

impl Store {
    /// The store's own public key, unless the key file is missing.
    pub fn own_key(&self) -> Result<Option<PublicKey>> {
        let path = self.key_path();
        path.exists().then(|| Ok(Key::load(&path)?.public())).transpose()
    }

    pub fn key_path(&self) -> PathBuf {
        self.dir.join("signing-key.pem")
    }
}

pub(crate) fn generate(path: &Path) -> io::Result<()> {
    // OpenSSL cannot read the form that has the public key too.
    let mut pair = KeypairBytes { secret_key: [0; 32], public_key: None };
    getrandom::fill(&mut pair.secret_key).map_err(|error| io::Error::other(error.to_string()))?;
    let text = pair.to_pkcs8_pem(LineEnding::LF).expect("any 32 bytes are a key");
    parlatory_common::files::write_if_absent(path, text.as_bytes()).map(drop)
}
