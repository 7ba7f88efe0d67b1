//! Tells the user how fast the store grows, before the disk is full.

use std::sync::Mutex;
use std::time::Instant;

use parlatory_common::Result;
use parlatory_store::Store;

use crate::grader::lock;

/// The first notice comes after this many samples, and the next ones at each doubling.
const FIRST_NOTICE: u64 = 1000;

pub struct StoreGrowth {
    store: Store,
    began: (Instant, u64),
    /// How many samples there were, and whether any has lost a payload.
    seen: Mutex<(u64, bool)>,
}

impl StoreGrowth {
    pub fn watch(store: &Store) -> Result<Self> {
        let began = (Instant::now(), store.database_bytes()?);
        Ok(Self { store: store.clone(), began, seen: Mutex::default() })
    }

    /// Counts a run, and gives what the user should now be told, if anything.
    pub fn count(&self, dropped_payloads: u64) -> Option<String> {
        let (samples, is_first_drop) = {
            let (samples, has_dropped) = &mut *lock(&self.seen);
            *samples += 1;
            (*samples, dropped_payloads > 0 && !std::mem::replace(has_dropped, true))
        };
        if is_first_drop {
            return Some(format!(
                "warning: past the policy's `payloads` budget, the store keeps only the digests of \
                 requests and replies, so these runs verify but do not replay. Their chains and code \
                 still take room. {}",
                self.summary()?
            ));
        }
        (samples % FIRST_NOTICE == 0 && (samples / FIRST_NOTICE).is_power_of_two())
            .then(|| self.summary())?
    }

    pub fn summary(&self) -> Option<String> {
        let samples = Some(lock(&self.seen).0).filter(|it| *it > 0)?;
        let now = self.store.database_bytes().ok()?;
        let grown = now.saturating_sub(self.began.1) as f64;
        Some(format!(
            "The store {} has grown to {}: by {} a sample, or {} an hour at this pace.",
            self.store.dir().display(),
            size(now as f64),
            size(grown / samples as f64),
            size(grown / self.began.0.elapsed().as_secs_f64() * 3600.0),
        ))
    }
}

fn size(bytes: f64) -> String {
    let (unit, name) =
        [(1e9, "GB"), (1e6, "MB")].into_iter().find(|it| bytes >= it.0).unwrap_or((1e3, "KB"));
    format!("{:.1} {name}", bytes / unit)
}
