//! Data files: CSV as people and spreadsheets write it, and Kernaut's JSON.
//!
//! A [`Table`] holds a file's cells. [`Columns`] says which of them have which role, and an
//! [`Encoding`] turns the inputs into numbers. A [`CsvFile`] is a table whose errors name its file,
//! and a [`Dataset`] is one that is small enough to score whole.

mod columns;
mod csv_file;
mod dataset;
mod encoding;
mod layout;
mod number;
mod records;
mod table;
pub mod time;
mod totals;

pub use columns::{ColumnChoice, Columns};
pub use csv_file::{CsvFile, write_csv};
pub use dataset::{CsvSource, Dataset, Inputs};
pub use encoding::{Encoding, Observations};
pub use table::{LARGEST, Place, Table, label};
