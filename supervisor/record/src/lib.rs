//! The plain types that are stored: a run's record, its policy and its digests. It does no I/O.

mod attempt;
mod compute;
mod conditions;
mod digest;
mod identity;
pub mod languages;
mod plane;
pub mod policy;
mod run;
mod sketch;

pub use attempt::{
    Attempt, EarlierTest, Finalist, Fingerprint, MAX_SMOKE_PROGRAMS, Publication, Selection,
};
pub use compute::Compute;
pub use conditions::ScoringLimits;
pub use digest::{TreeDigest, digest, label, unhex};
pub use identity::HeldOutIdentity;
pub use languages::Languages;
pub use plane::{Mode, Plane, withholds};
pub use policy::Policy;
pub use run::{
    Blame, Conditions, Digests, EpisodeUsed, Granted, Kind, Outcome, Python, Record, Roles,
    RunLimits, Runtime, SCHEMA_VERSION, Start, Toolchain, Usage, Used, score, yes,
};
pub use sketch::Sketch;
