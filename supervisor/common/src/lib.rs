//! What the supervisor's crates share: one error type, signals, and careful file access.

pub mod data_file;
mod error;
pub mod files;
mod problem;
pub mod safe_dir;
pub mod signals;
mod verdict;

pub use error::{Error, Result, Step};
pub use problem::{Invalid, Problem, excerpt, name_some, position, shell_word, unreadable, utf8};
pub use verdict::Verdict;
