//! Values that Kernaut and numpy produced, which are kept outside the repository.
//!
//! Without them the tests say that they were skipped, or fail if `PARLATORY_REQUIRE_VECTORS` is set.

/// The contents of a vector file. Without it, the test returns.
macro_rules! vectors {
    ($($name:tt)+) => {
        match crate::support::load(&format!($($name)+)) {
            Some(vectors) => vectors,
            None => return,
        }
    };
}

/// A Python that has numpy. Without one, the test returns.
macro_rules! python {
    () => {
        match crate::support::Python::find() {
            Some(python) => python,
            None => return,
        }
    };
}

mod basics;
mod benchmarks;
mod support;
mod verification;
