//! Lets the items of a batch run in order, a few at a time, while others are prepared or recorded.

use std::cell::Cell;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use parlatory_common::{Error, Result};

/// A run that takes longer gains little from being prepared early, and might be disturbed by it.
const BRIEF: Duration = Duration::from_millis(250);

pub(crate) struct Turns {
    at_once: usize,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    /// The index of the item that begins next.
    next: usize,
    free: usize,
    is_stopped: bool,
    last_was_brief: bool,
}

/// One item's right to run. Every index needs one, since later items wait for it.
pub struct Turn<'a> {
    turns: &'a Turns,
    index: usize,
    phase: Cell<Phase>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Waiting,
    Since(Instant),
    Over,
    Refused,
}

impl Turns {
    pub fn new(at_once: usize) -> Self {
        let state = State { next: 0, free: at_once, is_stopped: false, last_was_brief: false };
        Self { at_once, state: state.into(), changed: Condvar::new() }
    }

    pub fn of(&self, index: usize) -> Turn<'_> {
        Turn { turns: self, index, phase: Phase::Waiting.into() }
    }

    /// Refuses every turn that has not begun.
    pub fn stop(&self) {
        self.lock().is_stopped = true;
        self.changed.notify_all();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Turn<'_> {
    /// Waits until it is among the next to begin, and unless runs are brief, until it has begun.
    pub(crate) fn wait_to_prepare(&self) -> Result<()> {
        let must_wait = |it: &mut State| match it.last_was_brief {
            _ if it.is_stopped => false,
            true => self.index >= it.next + self.turns.at_once,
            false => self.index != it.next || it.free == 0,
        };
        let state = self.turns.changed.wait_while(self.turns.lock(), must_wait);
        let is_early = state.is_ok_and(|it| it.last_was_brief && !it.is_stopped);
        if is_early { Ok(()) } else { self.begin().map(drop) }
    }

    /// Waits for it, unless it has begun. Returns whether it began just now.
    pub fn begin(&self) -> Result<bool> {
        match self.phase.get() {
            Phase::Waiting => {}
            Phase::Refused => return Err(Error::Interrupted),
            Phase::Since(_) | Phase::Over => return Ok(false),
        }
        let must_wait = |it: &mut State| !it.is_stopped && (it.next != self.index || it.free == 0);
        let state = self.turns.changed.wait_while(self.turns.lock(), must_wait);
        let mut state = state.unwrap_or_else(PoisonError::into_inner);
        if state.is_stopped {
            self.phase.set(Phase::Refused);
            return Err(Error::Interrupted);
        }
        (state.next, state.free) = (state.next + 1, state.free - 1);
        self.phase.set(Phase::Since(Instant::now()));
        self.turns.changed.notify_all();
        Ok(true)
    }

    /// Lets another item begin.
    pub(crate) fn end(&self) {
        if let Phase::Since(began) = self.phase.get() {
            self.phase.set(Phase::Over);
            let mut state = self.turns.lock();
            (state.free, state.last_was_brief) = (state.free + 1, began.elapsed() < BRIEF);
            self.turns.changed.notify_all();
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        _ = self.begin();
        self.end();
    }
}
