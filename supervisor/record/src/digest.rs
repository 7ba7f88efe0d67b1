//! Digests, in the forms that records use.

use sha2::{Digest, Sha256};

/// The BLAKE3 digest of `bytes`.
pub fn digest(bytes: &[u8]) -> String {
    label(blake3::hash(bytes))
}

/// A hash with the name of its function before it.
pub fn label(hash: blake3::Hash) -> String {
    format!("blake3:{hash}")
}

/// Reads exactly `N` bytes from lower-case hex digits, so that each value has one spelling.
pub fn unhex<const N: usize>(text: &str) -> Option<[u8; N]> {
    let mut bytes = [0; N];
    hex::decode_to_slice(text, &mut bytes).ok()?;
    (!text.bytes().any(|digit| digit.is_ascii_uppercase())).then_some(bytes)
}

/// AI-Scientist-v3's digest of a tree of files.
///
/// It is SHA-256 over a stream of records. The caller gives them in the order of their whole paths.
#[derive(Default)]
pub struct TreeDigest(Sha256);

impl TreeDigest {
    pub fn directory(&mut self, path: &str) {
        self.0.update(format!("dir\0{path}\0"));
    }

    /// Starts a file's record. Exactly `size` bytes of [`content`](Self::content) follow.
    pub fn file(&mut self, path: &str, size: u64) {
        self.0.update(format!("file\0{path}\0{size}\0"));
    }

    pub fn content(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub fn finish(self) -> String {
        Self::label(self.hash())
    }

    pub fn hash(self) -> [u8; 32] {
        self.0.finalize().into()
    }

    pub fn label(hash: [u8; 32]) -> String {
        format!("sha256:{}", hex::encode(hash))
    }
}
