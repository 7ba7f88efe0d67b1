//! `serve` over real sockets, with the test playing both the evaluator and the worker.

mod connections;
mod endings;
mod faults;
mod frames;
mod harness;
mod protocol;
mod time;
