//! Whose signatures a store accepts. Anybody can sign a chain, so being intact proves nothing alone.

use std::fs;
use std::path::{Path, PathBuf};

use parlatory_common::{Result, Step, files};
use serde::Serialize;

use crate::Store;
use crate::key::{Key, Keys, PublicKey, generate};

const DIRECTORY: &str = "signers";
/// A policy's key that has signed for this store.
const OWN: &str = "own-";
const TRUSTED: &str = "trusted-";

/// Why a signer is trusted, if it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Trust {
    /// It is one of the keys that the user gave.
    Given,
    /// It is the store's key, or a policy's `signing_key`.
    Store,
    /// It was added with `audit trust`.
    Trusted,
    /// It was given with `--key` when the run was merged.
    Merged,
    /// The store took the run in format 1, when a merge accepted any signer.
    Unchecked,
    Untrusted,
}

impl Trust {
    /// Whether the user has a reason to believe what it signed.
    pub fn is_trusted(self) -> bool {
        self < Self::Unchecked
    }

    /// What follows the key in a sentence.
    pub fn words(self) -> &'static str {
        match self {
            Self::Given => "which you gave",
            Self::Store => "the store's own key",
            Self::Trusted => "which the store trusts",
            Self::Merged => "which was given when the run was merged",
            Self::Unchecked => "which was not checked when the store took the run",
            Self::Untrusted => "which is NOT trusted",
        }
    }
}

/// The default trusts nobody.
#[derive(Clone, Default)]
pub struct Signers {
    /// The store whose ledger is trusted to say which signers its merges accepted.
    pub store: Option<PathBuf>,
    /// A key's first entry counts.
    keys: Vec<(PublicKey, Trust)>,
}

impl Signers {
    /// Those of the store at `path`, which need not exist. `named` is a policy's `signing_key`.
    pub fn of(path: &Path, named: Option<&Path>) -> Result<Self> {
        let store = Store::unopened(path).ok();
        let own = store.as_ref().map(Store::own_key).transpose()?.flatten();
        let named = named.map(Key::load).transpose()?.map(|key| key.public());
        let mut keys: Vec<_> = own.into_iter().chain(named).map(|it| (it, Trust::Store)).collect();
        let listed = store.iter().flat_map(|it| fs::read_dir(it.dir.join(DIRECTORY)));
        for entry in listed.flatten().flatten() {
            let name = entry.file_name().to_string_lossy().into_owned();
            for (role, trust) in [(OWN, Trust::Store), (TRUSTED, Trust::Trusted)] {
                let key = name.strip_prefix(role).and_then(PublicKey::from_hex);
                keys.extend(key.map(|key| (key, trust)));
            }
        }
        keys.sort_by_key(|(_, trust)| *trust);
        Ok(Self { store: store.map(|store| store.dir), keys })
    }

    /// These, and the keys that the user gave.
    pub fn with(mut self, given: &[PublicKey]) -> Self {
        self.keys.splice(..0, given.iter().map(|key| (*key, Trust::Given)));
        self
    }

    pub fn trust(&self, key: PublicKey) -> Option<Trust> {
        let found = self.keys.iter().find(|(known, _)| *known == key);
        found.map(|(_, trust)| *trust)
    }

    /// Whether the user has named the keys that may sign, so that no others may.
    pub fn are_given(&self) -> bool {
        self.keys.iter().any(|(_, trust)| *trust == Trust::Given)
    }

    /// What to do about a signer who is not among them.
    pub fn advice(key: PublicKey) -> String {
        format!(
            "If its holder confirms this key, give it with --key, or run `parlatory audit trust {key}`"
        )
    }
}

impl Store {
    /// `named` is a policy's `signing_key`. The store's own key is made on first use.
    pub fn keys(&self, named: Option<&Path>) -> Result<Keys> {
        let named = named.map(Key::load).transpose()?;
        let path = self.key_path();
        if !path.exists() {
            generate(&path).step_on("make the key", &path)?;
        }
        let ledger = Key::load(&path)?;
        if let Some(key) = &named {
            // So that its runs verify here without the policy that named it.
            self.add_signer(OWN, key.public())?;
        }
        Ok(Keys { runs: named.unwrap_or_else(|| ledger.clone()), ledger })
    }

    /// From now on, accepts what `key` signs.
    pub fn trust(&self, key: PublicKey) -> Result<()> {
        self.add_signer(TRUSTED, key)
    }

    fn add_signer(&self, role: &str, key: PublicKey) -> Result<()> {
        let directory = self.dir.join(DIRECTORY);
        let path = directory.join(format!("{role}{}", key.hex()));
        if path.exists() {
            return Ok(());
        }
        files::make_directory(&directory)
            .and_then(|()| files::write_if_absent(&path, "").map(drop))
            .step_on("write", &path)
    }
}
