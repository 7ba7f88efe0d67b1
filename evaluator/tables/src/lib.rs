//! Data files: CSV as people and spreadsheets write it, and Kernaut's JSON.
//!
//! A [`Dataset`] is small enough to fit whole. A [`Sheet`] is larger, and is sampled or predicted.

mod dataset;
mod number;
mod sheet;
mod table;
pub mod time;

pub use dataset::Dataset;
pub use sheet::{Columns, Inputs, Sheet};
pub use table::{LARGEST, Table, label};
