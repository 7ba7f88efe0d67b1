//! The engine: loads tasks, runs them and keeps the record.

pub mod task;
