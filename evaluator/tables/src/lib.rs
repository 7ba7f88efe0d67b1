//! Data files: CSV as people and spreadsheets write it, and Kernaut's JSON.
//!
//! A [`Dataset`] is small enough to fit whole. A [`CsvFile`] is larger, and is sampled or predicted.

mod csv_file;
mod dataset;
mod number;
mod table;
pub mod time;

pub use csv_file::{Columns, CsvFile, Inputs};
pub use dataset::Dataset;
pub use table::{LARGEST, Table, label};
