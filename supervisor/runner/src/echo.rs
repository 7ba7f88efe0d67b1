//! Shows a role's output as it comes, without ever making a jail wait for the reader.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

/// Past this much that the reader has not taken, output is skipped.
const BACKLOG_BYTES: usize = 1 << 20;

/// Takes a role's name and a piece of its output, which is untrusted.
pub type Echo = fn(&'static str, &[u8]);

pub struct Follower {
    pieces: mpsc::Sender<Vec<u8>>,
    backlog: Arc<AtomicUsize>,
    skipped: usize,
    thread: JoinHandle<()>,
}

impl Follower {
    pub fn start(role: &'static str, echo: Echo) -> std::io::Result<Self> {
        let (pieces, queue) = mpsc::channel::<Vec<u8>>();
        let backlog = Arc::<AtomicUsize>::default();
        let shared = Arc::clone(&backlog);
        let thread = thread::Builder::new().name("follow".into()).spawn(move || {
            for piece in queue {
                echo(role, &piece);
                shared.fetch_sub(piece.len(), Ordering::Relaxed);
            }
        })?;
        Ok(Self { pieces, backlog, skipped: 0, thread })
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.backlog.load(Ordering::Relaxed) > BACKLOG_BYTES {
            self.skipped += bytes.len();
        } else {
            self.note_skipped();
            self.send(bytes.into());
        }
    }

    /// Waits until the reader has it all.
    pub fn finish(mut self) {
        self.note_skipped();
        drop(self.pieces);
        _ = self.thread.join();
    }

    fn note_skipped(&mut self) {
        if let skipped @ 1.. = std::mem::take(&mut self.skipped) {
            self.send(format!("\n[parlatory: {skipped} bytes not shown]\n").into());
        }
    }

    fn send(&self, piece: Vec<u8>) {
        self.backlog.fetch_add(piece.len(), Ordering::Relaxed);
        _ = self.pieces.send(piece);
    }
}
