//! The upstream harness's digest of a tree of files.

use sha2::{Digest, Sha256};

/// SHA-256 over a stream of records. The caller gives them in the order of their whole paths.
#[derive(Default)]
pub(crate) struct TreeDigest(Sha256);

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
