//! Columns of text for people.

use std::io::{self, Write};

use crate::text;

/// Prints a row at a time, so that a long batch shows each result as it comes.
pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// Prints the headings. A column is as wide as its heading or its given width.
    pub fn start(columns: &[(&str, usize)]) -> io::Result<Self> {
        let widths = columns.iter().map(|(name, width)| name.len().max(*width));
        let table = Self { widths: widths.collect() };
        table.row(columns.iter().map(|(name, _)| name))?;
        Ok(table)
    }

    /// Prints a whole table, with each column as wide as its widest cell.
    pub fn print(headings: &[&str], rows: &[Vec<String>]) -> io::Result<()> {
        let width = |column| widest(rows.iter().map(|row: &Vec<String>| &row[column]));
        let columns = headings.iter().enumerate().map(|(column, &name)| (name, width(column)));
        let table = Self::start(&columns.collect::<Vec<_>>())?;
        rows.iter().try_for_each(|row| table.row(row))
    }

    pub fn row(&self, cells: impl IntoIterator<Item = impl AsRef<str>>) -> io::Result<()> {
        let padded = cells
            .into_iter()
            .zip(&self.widths)
            .map(|(cell, width)| format!("{:width$}  ", text::escaped(cell.as_ref())));
        writeln!(io::stdout(), "{}", padded.collect::<String>().trim_end())
    }
}

/// The width of a column that holds `cells`. One very long cell overflows, and spares the rest.
pub fn widest(cells: impl IntoIterator<Item = impl AsRef<str>>) -> usize {
    let widths = cells.into_iter().map(|cell| text::escaped(cell.as_ref()).chars().count());
    widths.max().unwrap_or(0).min(100)
}
