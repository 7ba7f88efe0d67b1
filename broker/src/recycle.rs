//! Keeps a few large buffers for reuse. Faulting their pages in again costs more than filling them.

use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;

/// The allocator reuses smaller blocks by itself.
const MIN_BYTES: usize = 128 << 10;
/// For the whole process.
const MAX_KEPT_BYTES: usize = 32 << 20;

static KEPT: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// A buffer with room for `length` bytes, and not for twice that. It may hold anything.
pub(crate) fn buffer(length: usize) -> Vec<u8> {
    let mut kept = lock();
    let fits = kept.iter().rposition(|it| (length..2 * length).contains(&it.capacity()));
    fits.map_or_else(|| Vec::with_capacity(length), |index| kept.remove(index))
}

/// Bytes whose buffer is kept once they are dropped, in whatever thread.
pub(crate) fn share(buffer: Vec<u8>) -> Bytes {
    if (MIN_BYTES..=MAX_KEPT_BYTES).contains(&buffer.capacity()) {
        Bytes::from_owner(Lent(buffer))
    } else {
        buffer.into_boxed_slice().into()
    }
}

struct Lent(Vec<u8>);

impl AsRef<[u8]> for Lent {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let mut kept = lock();
        kept.push(std::mem::take(&mut self.0));
        while kept.iter().map(Vec::capacity).sum::<usize>() > MAX_KEPT_BYTES {
            kept.remove(0);
        }
    }
}

fn lock() -> MutexGuard<'static, Vec<Vec<u8>>> {
    KEPT.lock().unwrap_or_else(PoisonError::into_inner)
}
