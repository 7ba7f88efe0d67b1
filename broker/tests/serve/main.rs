//! `serve` over real sockets, with the test playing both the evaluator and the worker.

mod attachments;
mod connections;
mod endings;
mod executions;
mod faults;
mod frames;
mod harness;
mod protocol;
mod time;
