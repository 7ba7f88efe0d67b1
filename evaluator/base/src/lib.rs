//! What the kernel evaluator's crates share: bundles, Python's JSON, numpy's arrays and random
//! numbers, and the errors of input that cannot be used.

pub mod array;
pub mod bundle;
mod contract;
mod error;
pub mod file;
pub mod json;
pub mod limits;
mod points;
pub mod rng;
mod secret;
pub mod stats;

pub use bundle::{Bundle, Origin, PythonOptions};
pub use contract::Contract;
pub use error::{InputError, Result, quote, shorten};
pub use file::FileError;
pub use points::{Points, places};
pub use secret::Secret;

/// A proptest configuration that tries the same cases on every run, so that a failure reproduces.
#[macro_export]
macro_rules! seeded {
    () => {
        proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        }
    };
}
