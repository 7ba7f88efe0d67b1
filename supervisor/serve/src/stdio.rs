//! Serves the parent process, with a line of JSON for each request and each answer.

use std::collections::HashMap;
use std::io::{self, BufRead, Write};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread;

use parlatory_common::{Error, Result, Step, signals};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{PidfdFlags, getppid, pidfd_open};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::Pool;
use crate::service::{Job, invalid, parse};

#[derive(Deserialize)]
pub(crate) struct Request {
    id: u64,
    method: String,
    pub params: Option<Box<RawValue>>,
}

/// Returns at the end of standard input, at a signal, or when the parent has exited. A process that
/// the parent forked may keep the input open.
pub fn serve(pool: &Arc<Pool<Job>>) -> Result<()> {
    let step = "wait for requests";
    let parent = getppid().map(|it| pidfd_open(it, PidfdFlags::empty())).transpose().step(step)?;
    let ((ended, alive), pool) = (io::pipe().step(step)?, Arc::clone(pool));
    let reader = move || {
        read(&pool);
        drop(alive);
    };
    thread::Builder::new().name("requests".into()).spawn(reader).step(step)?;
    let mut events =
        vec![PollFd::new(&ended, PollFlags::IN), PollFd::new(signals::catch()?, PollFlags::IN)];
    events.extend(parent.iter().map(|it| PollFd::new(it, PollFlags::IN)));
    print(&json!({"ready": true}));
    rustix::io::retry_on_intr(|| poll(&mut events, None)).map(drop).step(step)
}

fn read(pool: &Pool<Job>) {
    // The ticket of each request that has no answer yet.
    let tickets = Arc::new(Mutex::new(HashMap::new()));
    let lock = |it| Mutex::lock(it).unwrap_or_else(PoisonError::into_inner);
    for line in io::stdin().lock().split(b'\n').map_while(Result::ok) {
        let Request { id, method, params } = match parse(&line) {
            Ok(request) => request,
            Err(error) => {
                answer(None, Err(error));
                continue;
            }
        };
        let params = params.as_ref().map_or("null", |it| it.get()).as_bytes();
        let job = match &*method {
            "grade" => parse(params).map(Job::Grade),
            "command" => parse(params).map(Job::Command),
            "cancel" => {
                let ticket = lock(&tickets).get(&id).copied();
                ticket.into_iter().for_each(|it| pool.cancel(it));
                continue;
            }
            _ => Err(invalid("method: it must be grade, command or cancel")),
        };
        let shared = Arc::clone(&tickets);
        let reply = move |result| {
            shared.lock().unwrap_or_else(PoisonError::into_inner).remove(&id);
            answer(Some(id), result);
        };
        // Held meanwhile, so that a quick answer finds the ticket.
        let mut tickets = lock(&tickets);
        let full = || Error::host("take a request", "the queue is full");
        match job.and_then(|job| pool.submit(job, reply).ok_or_else(full)) {
            Ok(ticket) => _ = tickets.insert(id, ticket),
            Err(error) => answer(Some(id), Err(error)),
        }
    }
}

/// An error's `status` is the exit status that a command would have had.
fn answer(id: Option<u64>, result: Result<Value>) {
    print(&match result {
        Ok(result) => json!({"id": id, "result": result}),
        Err(error) => {
            let status = match error {
                Error::Interrupted => 1,
                Error::Invalid(_) | Error::Damaged(_) => 2,
                Error::Host { .. } | Error::Jail(_) => 4,
            };
            json!({"id": id, "error": {"message": error.to_string(), "status": status}})
        }
    });
}

/// If the parent has gone, the input ends too.
fn print(line: &Value) {
    _ = io::stdout().lock().write_all(format!("{line}\n").as_bytes());
}
