//! The one driver of batches. A kind of run is a [`Batch`], and a place to run is an [`Executor`].

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::thread;

use parlatory_common::Result;

use crate::turns::{Turn, Turns};

/// Runs that do not depend on each other, each known by its index.
pub trait Batch: Sync {
    type Output: Send;

    fn count(&self) -> usize;

    /// What an earlier command found for this item under the same conditions, if anything.
    fn earlier(&self, index: usize) -> Result<Option<Self::Output>>;

    /// Runs the item in this process.
    fn run(&self, index: usize) -> Result<Self::Output>;

    /// The same, beside other items. An item that is one run can pass the `turn` on in its options.
    fn run_in_turn(&self, index: usize, turn: &Turn<'_>) -> Result<Self::Output> {
        turn.begin()?;
        self.run(index)
    }
}

/// An item that needs nothing more. An error is that item's alone.
pub struct Done<T> {
    pub index: usize,
    pub result: Result<T>,
    /// Whether the result is an earlier command's.
    pub resumed: bool,
}

/// Takes each item that is done. Once it breaks, no further item is begun.
pub type Finish<'a, T> = dyn FnMut(Done<T>) -> ControlFlow<()> + Send + 'a;

/// Where a batch's runs are made.
pub trait Executor<B: Batch> {
    /// Gives each item to `finish`, in any order. With `resume`, one that has an earlier result is
    /// not run. An error is the whole batch's.
    fn execute(&self, batch: &B, resume: bool, finish: &mut Finish<'_, B::Output>) -> Result<()>;
}

/// In which order items are reported.
#[derive(Clone, Copy)]
pub enum Order {
    AsFinished,
    /// An item waits for those before it.
    ByIndex,
}

/// Makes the runs of `batch` on `executor`.
pub fn run<B: Batch>(
    batch: &B,
    executor: &dyn Executor<B>,
    order: Order,
    resume: bool,
    mut finish: impl FnMut(Done<B::Output>) -> ControlFlow<()> + Send,
) -> Result<()> {
    tracing::info!(items = batch.count(), resume, "starting a batch");
    match order {
        Order::AsFinished => executor.execute(batch, resume, &mut finish),
        Order::ByIndex => executor.execute(batch, resume, &mut by_index(finish)),
    }
}

fn by_index<T>(
    mut finish: impl FnMut(Done<T>) -> ControlFlow<()>,
) -> impl FnMut(Done<T>) -> ControlFlow<()> {
    let mut waiting = BTreeMap::new();
    let mut next = 0;
    move |done| {
        waiting.insert(done.index, done);
        let mut flow = ControlFlow::Continue(());
        while let Some(done) = waiting.remove(&next) {
            next += 1;
            if finish(done).is_break() {
                flow = ControlFlow::Break(());
            }
        }
        flow
    }
}

/// Makes the runs in this process, `jobs` at a time. Those under way at a break are still reported.
pub struct Local {
    pub jobs: usize,
    /// Whether there is room for further runs, which are being prepared or recorded meanwhile.
    pub overlaps: bool,
}

impl<B: Batch> Executor<B> for Local {
    fn execute(&self, batch: &B, resume: bool, finish: &mut Finish<'_, B::Output>) -> Result<()> {
        const POISONED: &str = "no other job has panicked";
        let (indices, turns) = (Mutex::new(0..batch.count()), Turns::new(self.jobs.max(1)));
        let finish: Box<Finish<'_, B::Output>> = match self.jobs {
            // A run may be recorded sooner than the one before it.
            1 => Box::new(by_index(finish)),
            _ => Box::new(finish),
        };
        let finish = Mutex::new(finish);
        let next = || indices.lock().expect(POISONED).next();
        let job = || {
            while let Some(index) = next() {
                let turn = turns.of(index);
                if turn.wait_to_prepare().is_err() {
                    return;
                }
                let earlier = resume.then(|| batch.earlier(index).transpose()).flatten();
                let resumed = matches!(earlier, Some(Ok(_)));
                let result = earlier.unwrap_or_else(|| batch.run_in_turn(index, &turn));
                if turn.begin().is_err() {
                    return;
                }
                let mut finish = finish.lock().expect(POISONED);
                if finish(Done { index, result, resumed }).is_break() {
                    *indices.lock().expect(POISONED) = 0..0;
                    turns.stop();
                }
            }
        };
        let further = if self.overlaps { (self.jobs / 2).max(2) } else { 0 };
        thread::scope(|scope| {
            for _ in 1..batch.count().min(self.jobs + further) {
                // A host that is out of threads gets fewer jobs.
                _ = thread::Builder::new().spawn_scoped(scope, job);
            }
            job();
        });
        Ok(())
    }
}

/// A batch of this many calls of a function, with nothing to resume.
pub struct FromFn<F>(pub usize, pub F);

impl<T: Send, F: Fn(usize) -> Result<T> + Sync> Batch for FromFn<F> {
    type Output = T;

    fn count(&self) -> usize {
        self.0
    }

    fn earlier(&self, _: usize) -> Result<Option<T>> {
        Ok(None)
    }

    fn run(&self, index: usize) -> Result<T> {
        self.1(index)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    /// Each item's result, and whether it was resumed, until the item `last`.
    fn reported<B: Batch<Output = usize>>(
        batch: &B,
        jobs: usize,
        resume: bool,
        last: usize,
    ) -> Vec<(usize, bool)> {
        let mut seen = Vec::new();
        let finish = |done: Done<usize>| {
            seen.push((done.result.unwrap(), done.resumed));
            if done.index == last { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        run(batch, &Local { jobs, overlaps: true }, Order::ByIndex, resume, finish).unwrap();
        seen
    }

    #[test]
    fn a_result_waits_for_a_slower_one_before_it() {
        let (third_began, first_may_end) = mpsc::channel();
        let first_may_end = Mutex::new(first_may_end);
        let work = |index| {
            match index {
                0 => first_may_end.lock().unwrap().recv().unwrap(),
                2 => third_began.send(()).unwrap(),
                _ => {}
            }
            Ok(index)
        };
        assert_eq!(reported(&FromFn(5, work), 2, false, 4), [0, 1, 2, 3, 4].map(|it| (it, false)));
    }

    #[test]
    fn nothing_begins_after_a_break() {
        assert_eq!(reported(&FromFn(5, Ok), 1, false, 1), [(0, false), (1, false)]);
    }

    #[test]
    fn items_that_are_prepared_early_still_run_in_order_and_one_at_a_time() {
        struct Early(Mutex<Vec<usize>>);
        impl Batch for Early {
            type Output = usize;
            fn count(&self) -> usize {
                200
            }
            fn earlier(&self, index: usize) -> Result<Option<usize>> {
                Ok(index.is_multiple_of(7).then_some(index))
            }
            fn run(&self, _: usize) -> Result<usize> {
                unreachable!("a local batch gives each item a turn")
            }
            fn run_in_turn(&self, index: usize, turn: &Turn<'_>) -> Result<usize> {
                turn.begin()?;
                for _ in 0..2 {
                    self.0.lock().unwrap().push(index);
                    thread::yield_now();
                }
                turn.end();
                thread::yield_now();
                Ok(index)
            }
        }
        let (batch, mut seen) = (Early(Mutex::default()), Vec::new());
        let finish = |done: Done<usize>| {
            seen.push(done.result.unwrap());
            ControlFlow::Continue(())
        };
        run(&batch, &Local { jobs: 1, overlaps: true }, Order::AsFinished, true, finish).unwrap();
        assert_eq!(seen, Vec::from_iter(0..200));
        let ran = (0..200).filter(|it| it % 7 != 0).flat_map(|it| [it, it]);
        assert_eq!(*batch.0.lock().unwrap(), Vec::from_iter(ran));
    }

    #[test]
    fn an_earlier_result_is_taken_only_on_resuming() {
        struct HalfDone;
        impl Batch for HalfDone {
            type Output = usize;
            fn count(&self) -> usize {
                2
            }
            fn earlier(&self, index: usize) -> Result<Option<usize>> {
                Ok((index == 1).then_some(100))
            }
            fn run(&self, index: usize) -> Result<usize> {
                Ok(index)
            }
        }
        assert_eq!(reported(&HalfDone, 1, true, 1), [(0, false), (100, true)]);
        assert_eq!(reported(&HalfDone, 1, false, 1), [(0, false), (1, false)]);
    }
}
