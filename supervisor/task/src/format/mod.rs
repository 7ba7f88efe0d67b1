//! A task's directory: loading it, and what an evaluator may see of it.

mod fingerprint;
mod load;
pub(crate) mod public_artifacts;
pub(crate) mod requirements;
mod settings;
mod simple;
mod view;

pub use load::Task;
pub(crate) use load::{RESOURCE_LIMITS, RESOURCE_MANIFEST, UNDECLARABLE, read_contract};
pub(crate) use settings::SETTINGS_FILE;
pub(crate) use view::classify_undeclared;
pub use view::view;
