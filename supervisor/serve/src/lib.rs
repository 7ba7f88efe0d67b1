//! A resident pool of workers, which keeps interpreters warm between requests.
//!
//! ```text
//! stdio ─┐
//!        ├─> Pool -> Service -> grade, run_code, or the binary's own commands
//! http ──┘
//! ```

#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod http;
mod pool;
mod run_code;
mod service;
pub mod stdio;

pub use pool::Pool;
pub use service::{Commands, Service};
