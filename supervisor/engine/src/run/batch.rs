//! Does the runs of a batch side by side.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Mutex;
use std::thread;

/// Gives each item to `work`, `jobs` at a time, and each result to `finish` as soon as it is there.
///
/// Once `finish` breaks, no further item is begun. Those under way still come to it.
pub fn as_finished<T, R>(
    items: impl ExactSizeIterator<Item = T> + Send,
    jobs: usize,
    work: impl Fn(T) -> R + Sync,
    finish: impl FnMut(R) -> ControlFlow<()> + Send,
) {
    const POISONED: &str = "no other job has panicked";
    let helpers = jobs.min(items.len()).saturating_sub(1);
    let (items, finish) = (Mutex::new(Some(items)), Mutex::new(finish));
    let next = || items.lock().expect(POISONED).as_mut()?.next();
    let job = || {
        while let Some(item) = next() {
            let result = work(item);
            let mut finish = finish.lock().expect(POISONED);
            if finish(result).is_break() {
                *items.lock().expect(POISONED) = None;
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..helpers {
            // A host that is out of threads gets fewer jobs.
            _ = thread::Builder::new().spawn_scoped(scope, job);
        }
        job();
    });
}

/// The same, but a result waits for those of the items before it.
pub fn in_order<T, R: Send>(
    items: impl ExactSizeIterator<Item = T> + Send,
    jobs: usize,
    work: impl Fn(T) -> R + Sync,
    mut finish: impl FnMut(R) -> ControlFlow<()> + Send,
) {
    let (mut waiting, mut turn) = (BTreeMap::new(), 0);
    let work = |(index, item)| (index, work(item));
    as_finished(items.enumerate(), jobs, work, |(index, result)| {
        waiting.insert(index, result);
        let mut flow = ControlFlow::Continue(());
        while let Some(result) = waiting.remove(&turn) {
            turn += 1;
            if finish(result).is_break() {
                flow = ControlFlow::Break(());
            }
        }
        flow
    });
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[test]
    fn a_result_waits_for_a_slower_one_before_it() {
        let (third_began, first_may_end) = mpsc::channel();
        let first_may_end = Mutex::new(first_may_end);
        let work = |item| {
            match item {
                0 => first_may_end.lock().unwrap().recv().unwrap(),
                2 => third_began.send(()).unwrap(),
                _ => {}
            }
            item
        };
        let mut seen = Vec::new();
        in_order(0..5, 2, work, |item| {
            seen.push(item);
            ControlFlow::Continue(())
        });
        assert_eq!(seen, [0, 1, 2, 3, 4]);
    }

    #[test]
    fn nothing_begins_after_a_break() {
        let mut seen = Vec::new();
        as_finished(
            0..5,
            1,
            |item| item,
            |item| {
                seen.push(item);
                match item {
                    1 => ControlFlow::Break(()),
                    _ => ControlFlow::Continue(()),
                }
            },
        );
        assert_eq!(seen, [0, 1]);
    }
}
