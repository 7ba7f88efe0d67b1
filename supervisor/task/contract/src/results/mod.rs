//! What an evaluator leaves in `/results`.

mod evidence;
mod rules;

pub use rules::validate;
