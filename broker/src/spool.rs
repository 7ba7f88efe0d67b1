//! Where frames wait: in memory while a shared budget lasts, and on disk past it.
//!
//! Nobody waits for room, so connections that stall with large frames block no other.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use crate::{MAX_FRAME, recycle};

/// Enough that an evaluator that makes one call at a time never touches the disk.
const BUDGET_BYTES: usize = MAX_FRAME + (4 << 20);
/// Up to this size a frame is not worth a file, whatever the budget says.
const NEVER_SPILLED_BYTES: usize = 4 << 10;
/// Past this size a buffer is given room for a whole frame. The allocator maps that much directly,
/// so untouched pages cost nothing, growth copies nothing, and freeing returns it to the kernel.
const LARGE_BUFFER_BYTES: usize = 2 << 20;
/// How much of a spilled frame is read back for one write.
const CHUNK_BYTES: usize = 64 << 10;

/// The memory that waiting frames share, and the directory that they spill to.
#[derive(Debug)]
pub(crate) struct MemoryBudget {
    used: AtomicUsize,
    spill_dir: PathBuf,
}

impl MemoryBudget {
    pub fn new(spill_dir: &Path) -> Arc<Self> {
        Arc::new(Self { used: AtomicUsize::new(0), spill_dir: spill_dir.to_owned() })
    }

    fn spill(&self, bytes: &[u8]) -> io::Result<File> {
        let mut file = tempfile::tempfile_in(&self.spill_dir).map_err(|e| self.spill_error(e))?;
        file.write_all(bytes).map_err(|e| self.spill_error(e))?;
        Ok(file)
    }

    fn spill_error(&self, error: io::Error) -> io::Error {
        let dir = self.spill_dir.display();
        io::Error::new(error.kind(), format!("cannot keep a waiting frame in {dir}: {error}"))
    }
}

/// A share of the budget, returned on drop.
#[derive(Debug)]
pub(crate) struct MemoryLease {
    budget: Arc<MemoryBudget>,
    bytes: usize,
}

impl MemoryLease {
    fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self { budget: Arc::clone(budget), bytes: 0 }
    }

    fn grow(&mut self, more: usize) -> bool {
        let granted = self.bytes + more <= NEVER_SPILLED_BYTES
            || self.budget.used.load(Relaxed) + more <= BUDGET_BYTES;
        if granted {
            self.budget.used.fetch_add(more, Relaxed);
            self.bytes += more;
        }
        granted
    }

    fn release(&mut self) {
        self.budget.used.fetch_sub(std::mem::take(&mut self.bytes), Relaxed);
    }
}

impl Drop for MemoryLease {
    fn drop(&mut self) {
        self.release();
    }
}

/// A frame that is still arriving.
#[derive(Debug)]
pub(crate) struct Spool {
    memory: Vec<u8>,
    is_reserved: bool,
    lease: MemoryLease,
    /// Once there is a file, it has the whole frame.
    file: Option<File>,
    len: usize,
}

impl Spool {
    pub fn new(budget: &Arc<MemoryBudget>) -> Self {
        Self {
            memory: Vec::new(),
            is_reserved: false,
            lease: MemoryLease::new(budget),
            file: None,
            len: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    /// Makes room in an empty spool for all that will come, so that a buffer can be reused.
    pub fn reserve(&mut self, total: usize) {
        if self.lease.budget.used.load(Relaxed) + total <= BUDGET_BYTES {
            self.memory = recycle::buffer(total);
            self.memory.clear();
            self.is_reserved = true;
        }
    }

    /// Appends `bytes`. The total must not pass [`MAX_FRAME`].
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.len += bytes.len();
        if self.file.is_none() && !self.lease.grow(bytes.len()) {
            self.file = Some(self.lease.budget.spill(&std::mem::take(&mut self.memory))?);
            self.lease.release();
        }
        if let Some(file) = &mut self.file {
            return file.write_all(bytes).map_err(|error| self.lease.budget.spill_error(error));
        }
        if self.len > LARGE_BUFFER_BYTES && !self.is_reserved {
            self.memory.reserve_exact(MAX_FRAME - self.memory.len());
        }
        self.memory.extend_from_slice(bytes);
        Ok(())
    }

    /// Takes the frame, and leaves the spool empty for the next.
    pub fn finish(&mut self) -> SpooledBytes {
        let empty = Self::new(&self.lease.budget);
        let Self { memory, is_reserved, lease, file, len } = std::mem::replace(self, empty);
        match file {
            Some(file) => SpooledBytes::Disk { file, len },
            None => SpooledBytes::Memory {
                bytes: if is_reserved {
                    recycle::share(memory)
                } else {
                    memory.into_boxed_slice().into()
                },
                _lease: Some(lease),
            },
        }
    }
}

/// A complete frame, or part of a reply, in memory or on disk.
#[derive(Debug)]
pub(crate) enum SpooledBytes {
    Memory { bytes: Bytes, _lease: Option<MemoryLease> },
    Disk { file: File, len: usize },
}

impl SpooledBytes {
    pub fn new(bytes: Bytes, budget: &Arc<MemoryBudget>) -> io::Result<Self> {
        let mut lease = MemoryLease::new(budget);
        if lease.grow(bytes.len()) {
            Ok(Self::Memory { bytes, _lease: Some(lease) })
        } else {
            Ok(Self::Disk { file: budget.spill(&bytes)?, len: bytes.len() })
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Memory { bytes, .. } => bytes.len(),
            Self::Disk { len, .. } => *len,
        }
    }

    /// All the bytes.
    pub fn load(&self) -> io::Result<Bytes> {
        match self {
            Self::Memory { bytes, .. } => Ok(bytes.clone()),
            Self::Disk { file, len } => read(file, 0, *len).map(Bytes::from),
        }
    }

    /// From now on the bytes stay in memory, outside the budget.
    pub fn keep_in_memory(&mut self) -> io::Result<()> {
        *self = Self::Memory { bytes: self.load()?, _lease: None };
        Ok(())
    }

    /// Some of the bytes from `offset` on.
    pub fn chunk(&self, offset: usize) -> io::Result<Cow<'_, [u8]>> {
        match self {
            Self::Memory { bytes, .. } => Ok(Cow::Borrowed(&bytes[offset..])),
            Self::Disk { file, len } => {
                read(file, offset, CHUNK_BYTES.min(len - offset)).map(Cow::Owned)
            }
        }
    }
}

fn read(file: &File, offset: usize, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; len];
    file.read_exact_at(&mut bytes, offset as u64)?;
    Ok(bytes)
}
