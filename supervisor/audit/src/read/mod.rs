//! Reads runs from a store or a pack. Nothing here checks a whole run: `verify` does that.

pub mod archive;
mod calls;
mod files;
mod origin;
pub mod pack;
mod reader;
mod related;
mod run;
mod summary;
mod trust;

pub(crate) use calls::{PayloadReader, check_size};
pub use calls::{StoredCall, plain_text};
pub(crate) use files::FileKind;
pub use files::StoredFile;
pub(crate) use origin::Origin;
pub use pack::Pack;
pub use reader::{DELETED, RunReader};
pub use run::StoredRun;
pub use summary::RunSummary;
pub use trust::TrustStatus;
