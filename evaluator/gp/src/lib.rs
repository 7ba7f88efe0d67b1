//! Kernel matrices, and Gaussian-process regression on them.
//!
//! [`kernel`] builds a matrix from a kernel's description, at a bounded cost. [`fit()`] chooses an
//! amplitude and a noise for that matrix from a grid, as Kernaut does, and predicts. [`regression`]
//! does the same for a user's table, which may have groups, any units and any number of rows.

mod band;
mod cholesky;
mod entries;
mod error;
mod fit;
pub mod kernel;
pub mod matrix;
mod normal;
mod reduce;
pub mod regression;
mod simd;

pub use entries::Entries;
pub use error::Error;
pub use fit::{Fit, Grid, fit};
pub use matrix::GramBlocks;
pub use normal::Normal;
