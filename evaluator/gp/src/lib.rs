//! Kernel matrices, and Gaussian-process regression on them.
//!
//! [`kernel`] builds a matrix from a kernel's description, at a bounded cost. [`fit()`] chooses an
//! amplitude and a noise for that matrix, and predicts.

mod band;
mod error;
mod fit;
pub mod kernel;
pub mod matrix;
mod normal;
mod reduce;
mod simd;

pub use error::Error;
pub use fit::{Fit, Grid, fit};
pub use matrix::GramBlocks;
pub use normal::Normal;
