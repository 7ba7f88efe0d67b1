//! What the broker needs from whoever runs the candidate.

use std::fs::File;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use crate::{Body, Channel, Clock, Cost, FaultKind, ProcessRequest, Seed, WallClock};

/// Why an episode ended early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Death {
    pub kind: FaultKind,
    /// One line, for the evaluator.
    pub summary: String,
    /// The full description, for the [`Fault`](crate::Fault).
    pub detail: String,
}

impl Death {
    /// A death that one line describes in full.
    pub(crate) fn new(kind: FaultKind, summary: impl Into<String>) -> Self {
        let summary = summary.into();
        Self { kind, detail: summary.clone(), summary }
    }
}

/// Starts, watches and ends episodes and executions. Every error is the host's.
#[expect(async_fn_in_trait, reason = "the broker runs on one thread")]
pub trait Candidate {
    /// Starts an episode and gives the channel to its process.
    ///
    /// Called only when no episode is live, and never cancelled. Timers start after it.
    async fn start(&mut self, seed: &Seed) -> io::Result<Channel>;

    /// Resolves once the live episode's process has ended, by itself or by a limit.
    ///
    /// Must be cancel-safe. Not called again in an episode once it has resolved.
    async fn died(&mut self) -> io::Result<Death>;

    /// The limit that the live episode has passed, if any. It replaces whatever the call would
    /// have ended in. Asked once a call, so it must be cheap.
    fn over_limit(&mut self) -> Option<Death>;

    /// What its time limits are measured by, in every episode.
    fn clock(&self) -> Rc<dyn Clock> {
        Rc::new(WallClock)
    }

    /// The memory of the live episode's worker, if it can be opened and nothing but the jail's
    /// threads can change it.
    fn worker_memory(&mut self) -> Option<File> {
        None
    }

    /// Ends the live episode and waits for it. Called once for each `start` that succeeded.
    async fn stop(&mut self) -> io::Result<()>;

    /// Serves call `index`, which starts a process or takes a turn with the last one, and gives its
    /// result. A new process has `limit` for its whole life, and ends the one before it.
    ///
    /// If this future is dropped, `kill_process` follows.
    async fn serve_process(
        &mut self,
        index: u64,
        request: ProcessRequest,
        limit: Option<Duration>,
    ) -> io::Result<Body>;

    /// What the last process has cost since this was last asked.
    fn process_cost(&mut self) -> Cost;

    /// Ends the last process, if it still runs.
    fn kill_process(&mut self) -> io::Result<()>;

    /// What the last call is said to have cost. A replay gives the recorded figures.
    fn reported_cost(&self, measured: Cost) -> Cost {
        measured
    }
}
