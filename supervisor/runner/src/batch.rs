//! The one driver of batches. A kind of run is a [`Batch`], and a place to run is an [`Executor`].

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::thread;

use parlatory_common::Result;

/// Runs that do not depend on each other, each known by its index.
pub trait Batch: Sync {
    type Output: Send;

    fn count(&self) -> usize;

    /// What an earlier command found for this item under the same conditions, if anything.
    fn earlier(&self, index: usize) -> Result<Option<Self::Output>>;

    /// Runs the item in this process.
    fn run(&self, index: usize) -> Result<Self::Output>;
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
}

impl<B: Batch> Executor<B> for Local {
    fn execute(&self, batch: &B, resume: bool, finish: &mut Finish<'_, B::Output>) -> Result<()> {
        const POISONED: &str = "no other job has panicked";
        let indices = Mutex::new(0..batch.count());
        let finish = Mutex::new(finish);
        let next = || indices.lock().expect(POISONED).next();
        let job = || {
            while let Some(index) = next() {
                let earlier = resume.then(|| batch.earlier(index).transpose()).flatten();
                let resumed = matches!(earlier, Some(Ok(_)));
                let result = earlier.unwrap_or_else(|| batch.run(index));
                let mut finish = finish.lock().expect(POISONED);
                if finish(Done { index, result, resumed }).is_break() {
                    *indices.lock().expect(POISONED) = 0..0;
                }
            }
        };
        thread::scope(|scope| {
            for _ in 1..self.jobs.min(batch.count()) {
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
        run(batch, &Local { jobs }, Order::ByIndex, resume, finish).unwrap();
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
