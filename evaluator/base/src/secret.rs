//! A private key, and the random streams that come from it.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::rng::Generator;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(key: impl Into<String>) -> Self {
        Self(key.into())
    }

    /// A seed for `purpose`. It reveals nothing about the key or about other seeds.
    pub fn seed(&self, purpose: &str) -> u128 {
        let hash = Sha256::new().chain_update(Sha256::digest(&self.0)).chain_update(purpose);
        u128::from_be_bytes(hash.finalize().as_chunks().0[0])
    }

    pub fn generator(&self, purpose: &str) -> Generator {
        Generator::new(self.seed(purpose))
    }
}
