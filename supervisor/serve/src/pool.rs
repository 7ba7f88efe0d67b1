//! A bounded queue, and the threads that work it off.

use std::collections::{BTreeMap, HashMap};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

use parlatory_common::{Error, Result, Step};
use parlatory_runner::Cancel;
use serde_json::Value;

/// Takes a job's one answer.
type Reply = Box<dyn FnOnce(Result<Value>) + Send>;

pub struct Pool<J> {
    state: Mutex<State<J>>,
    has_work: Condvar,
    capacity: usize,
}

struct State<J> {
    /// By their tickets, which is in order of arrival.
    waiting: BTreeMap<u64, (J, Reply)>,
    running: HashMap<u64, Cancel>,
    tickets: u64,
    is_closed: bool,
}

impl<J: Send> Pool<J> {
    /// Has `jobs` threads give each job to `work`, for as long as `front` runs. Then all that is left
    /// is cancelled. At most `capacity` jobs wait.
    pub fn run(
        jobs: usize,
        capacity: usize,
        work: impl Fn(J, &Cancel) -> Result<Value> + Sync,
        front: impl FnOnce(&Arc<Self>) -> Result<()>,
    ) -> Result<()> {
        let state = State {
            waiting: BTreeMap::new(),
            running: HashMap::new(),
            tickets: 0,
            is_closed: false,
        };
        let pool = Arc::new(Self { state: state.into(), has_work: Condvar::new(), capacity });
        thread::scope(|scope| {
            let start =
                |_| thread::Builder::new().spawn_scoped(scope, || pool.work(&work)).map(drop);
            let served =
                (0..jobs).try_for_each(start).step("start a worker").and_then(|()| front(&pool));
            pool.close();
            served
        })
    }

    /// Gives a ticket, or `None` if there is no room.
    pub fn submit(
        &self,
        job: J,
        reply: impl FnOnce(Result<Value>) + Send + 'static,
    ) -> Option<u64> {
        let mut state = self.lock();
        if state.is_closed || state.waiting.len() >= self.capacity {
            return None;
        }
        state.tickets += 1;
        let ticket = state.tickets;
        state.waiting.insert(ticket, (job, Box::new(reply)));
        self.has_work.notify_one();
        Some(ticket)
    }

    /// Ends a job if it has not begun.
    pub fn withdraw(&self, ticket: u64) {
        let waiting = self.lock().waiting.remove(&ticket);
        waiting.into_iter().for_each(|(_, reply)| reply(Err(Error::Interrupted)));
    }

    /// Ends a job, and its jails if it has begun.
    pub fn cancel(&self, ticket: u64) {
        self.withdraw(ticket);
        self.lock().running.get(&ticket).into_iter().for_each(Cancel::cancel);
    }

    fn close(&self) {
        let mut state = self.lock();
        state.is_closed = true;
        state.running.values().for_each(Cancel::cancel);
        state.waiting.clear();
        self.has_work.notify_all();
    }

    fn work(&self, work: &impl Fn(J, &Cancel) -> Result<Value>) {
        loop {
            let is_idle = |state: &mut State<J>| state.waiting.is_empty() && !state.is_closed;
            let mut state = self
                .has_work
                .wait_while(self.lock(), is_idle)
                .unwrap_or_else(PoisonError::into_inner);
            let Some((ticket, (job, reply))) = state.waiting.pop_first() else {
                return;
            };
            let cancel = state.running.entry(ticket).or_default().clone();
            drop(state);
            let answer = catch_unwind(AssertUnwindSafe(|| work(job, &cancel)));
            self.lock().running.remove(&ticket);
            reply(
                answer
                    .unwrap_or_else(|_| Err(Error::host("finish a request", "its worker crashed"))),
            );
        }
    }

    fn lock(&self) -> MutexGuard<'_, State<J>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Barrier, mpsc};

    use super::*;

    #[test]
    fn a_crash_costs_one_job_and_a_full_queue_refuses_more() {
        let turns = Barrier::new(2);
        let work = |job: u64, _: &Cancel| {
            if job == 0 {
                turns.wait();
                turns.wait();
                panic!("a worker's crash");
            }
            Ok(job.into())
        };
        let (sender, answers) = mpsc::channel();
        let front = |pool: &Arc<Pool<u64>>| {
            let submit = |job| {
                let sender = sender.clone();
                pool.submit(job, move |answer| {
                    sender.send(answer.map_err(|it| it.to_string())).unwrap()
                })
            };
            submit(0);
            turns.wait();
            let tickets = [1, 2, 3].map(submit);
            assert_eq!(tickets.map(|it| it.is_some()), [true, true, false]);
            pool.cancel(tickets[0].unwrap());
            turns.wait();
            let crashed = Err("cannot finish a request: its worker crashed".into());
            let expected = [Err(Error::Interrupted.to_string()), crashed, Ok(2.into())];
            assert_eq!(answers.iter().take(3).collect::<Vec<_>>(), expected);
            Ok(())
        };
        Pool::run(1, 2, work, front).unwrap();
    }
}
