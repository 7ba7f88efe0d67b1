//! Tests a task as its author should before anyone searches on it.

mod files;
mod limits;
mod probe;
mod result;
mod runs;

pub use files::check_files;
pub use result::CheckResult;
pub use runs::RunChecks;
