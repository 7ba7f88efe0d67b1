//! A task's directory: loading it, writing one, and what an evaluator may see of it.

pub mod draft;
mod fingerprint;
mod load;
pub(crate) mod pins;
pub(crate) mod public_artifacts;
mod view;

pub use load::Task;
pub use view::view;
