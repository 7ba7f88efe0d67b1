//! Reads runs back from a store or a pack: to verify, pack, merge, attest, lint, replay and report.
//!
//! Everything is built on `read`. `pack`, `merge` and `attest` pass on only what `verify` accepts.

mod attest;
mod format_1;
mod index;
mod json_walk;
pub mod lint;
mod merge;
mod pack;
mod prune;
mod read;
pub mod replay;
pub mod report;
mod verify;

pub use attest::PREDICATE_TYPE;
pub use format_1::Format1;
pub use index::{ProgramDigests, RunIndex};
pub use merge::{MergeSummary, Merger};
pub use pack::{PackContents, Secrets};
pub use prune::{PruneSummary, prune};
pub use read::{
    Pack, RunReader, RunSummary, StoredCall, StoredFile, StoredRun, TrustStatus, plain_text,
};
pub use verify::{Caveat, Verification, VerifiedRun, Verifier};
