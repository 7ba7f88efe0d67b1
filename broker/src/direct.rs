//! Copies large attachments straight into and out of the worker's own memory.
//!
//! A copy that the worker makes counts in a call's time. One that we make while it sleeps does not.
//! The worker chooses the addresses, and so can only read or damage what is its own. Any failure
//! leaves the shared buffer to do the job.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// A shorter request takes the worker less time to copy than to make room for.
pub(crate) const MIN_PLACED_BYTES: usize = 1 << 20;
/// The kernel takes a lock for each page, which a hostile worker can keep busy. So the time is
/// checked between chunks. One chunk can still wait for a stalled file system, as any read can.
const CHUNK_BYTES: usize = 64 << 10;
const PATIENCE: Duration = Duration::from_millis(500);

/// The worker's `/proc/PID/mem`.
pub(crate) struct WorkerMemory(pub File);

impl WorkerMemory {
    /// Whether it wrote each part to its address.
    pub fn write<'a>(&self, parts: impl Iterator<Item = (u64, &'a [u8])>) -> bool {
        let began = Instant::now();
        let mut chunks = parts.flat_map(|(at, part)| addresses(at).zip(part.chunks(CHUNK_BYTES)));
        chunks.all(|(at, it)| began.elapsed() < PATIENCE && self.0.write_all_at(it, at).is_ok())
    }

    /// Whether it filled each part from its address.
    pub fn read<'a>(&self, parts: impl Iterator<Item = (u64, &'a mut [u8])>) -> bool {
        let began = Instant::now();
        let mut chunks =
            parts.flat_map(|(at, part)| addresses(at).zip(part.chunks_mut(CHUNK_BYTES)));
        chunks.all(|(at, it)| began.elapsed() < PATIENCE && self.0.read_exact_at(it, at).is_ok())
    }
}

/// Those of a part's chunks. No process has memory where they saturate.
fn addresses(start: u64) -> impl Iterator<Item = u64> {
    (0..).map(move |chunk: u64| start.saturating_add(chunk * CHUNK_BYTES as u64).min(1 << 62))
}
