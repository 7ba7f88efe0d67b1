//! How one of the checks of a task or a benchmark came out.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Warning,
    Failed,
    /// It does not apply, or something else must be fixed first.
    Skipped,
}
