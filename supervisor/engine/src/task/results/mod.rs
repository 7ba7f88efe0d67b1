//! What an evaluator leaves in `/results`.

mod evidence;
mod files;
mod rules;

pub use files::{ResultFile, collect, digest};
pub use rules::{Results, validate};
