//! What an evaluator leaves in `/results`.

mod evidence;
mod files;
mod rules;

pub(crate) use files::LIMITS;
pub use files::{ResultFile, collect, digest};
pub(crate) use rules::EVIDENCE;
pub use rules::{Results, validate};
