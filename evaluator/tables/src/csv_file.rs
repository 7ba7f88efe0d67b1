//! A large CSV file, whose errors name it.

use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};

use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::{FileError, InputError, file, limits};

use crate::records::TableLimits;
use crate::{ColumnChoice, Columns, Table};

pub struct CsvFile {
    path: PathBuf,
    table: Table,
}

impl CsvFile {
    /// `names` are columns that it should have. They help to recognise the header.
    pub fn load(path: &Path, names: &[&str]) -> Result<Self, FileError> {
        Self::parse(path, &file::read_text(path, limits::DATA_BYTES)?, names)
    }

    pub fn parse(path: &Path, text: &str, names: &[&str]) -> Result<Self, FileError> {
        let bounds = TableLimits {
            lines: limits::CSV_LINES,
            cells: limits::CSV_CELLS,
            too_long: || {
                let limit = limits::CSV_LINES;
                InputError::new(format!("it has more than {limit} lines; use a sample"))
            },
        };
        match Table::parse(text, names, &bounds) {
            Ok(table) => Ok(Self { path: path.to_owned(), table }),
            Err(problem) => Err(FileError::new(path, [problem])),
        }
    }

    /// Runs `read`, and adds the file's name to its error.
    pub fn read<'a, T>(
        &'a self,
        read: impl FnOnce(&'a Table) -> Result<T>,
    ) -> Result<T, FileError> {
        read(&self.table).map_err(|problem| FileError::new(&self.path, [problem]))
    }

    /// The same, for what changes the table.
    pub fn change<T>(
        &mut self,
        change: impl FnOnce(&mut Table) -> Result<T>,
    ) -> Result<T, FileError> {
        change(&mut self.table).map_err(|problem| FileError::new(&self.path, [problem]))
    }

    /// The roles of the columns of a file that must have a header.
    pub fn columns(&mut self, choice: ColumnChoice<'_>) -> Result<Columns, FileError> {
        self.change(|table| {
            if !table.has_header() {
                let message = "it has no header; add a first line that names the columns";
                return Err(InputError::new(message));
            }
            table.choose(choice)
        })
    }

    /// What has been left out so far, in words.
    pub fn notes(&self) -> &[String] {
        &self.table.notes
    }

    /// Refuses a file that already has a column with one of these names.
    pub fn check_names_unused(&self, names: &[&str]) -> Result<(), FileError> {
        let mut own = self.table.columns().iter().map(|&c| self.table.name(c));
        match own.find(|name| names.contains(name)) {
            Some(name) => Err(FileError::with_message(
                &self.path,
                format!("it has a column {name:?}, as the output will; rename it"),
            )),
            None => Ok(()),
        }
    }

    /// Writes it as plain CSV, with more columns on the right.
    pub fn write_with<const N: usize>(
        &self,
        out: impl Write,
        names: [&str; N],
        values: &[[f64; N]],
    ) -> io::Result<()> {
        let header = self.table.columns().iter().map(|&c| self.table.heading(c)).chain(names);
        let rows = self.table.plain_rows().zip(values).map(|(mut cells, values)| {
            cells.extend(values.map(|value| format!("{value:?}")));
            cells
        });
        write_csv(out, &header.collect::<Vec<_>>(), rows)
    }
}

/// # Panics
/// Unless each row has as many cells as the header.
pub fn write_csv(
    out: impl Write,
    header: &[&str],
    mut rows: impl Iterator<Item = Vec<String>>,
) -> io::Result<()> {
    let unwrap = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        _ => unreachable!("every row has the same columns"),
    };
    let mut out = csv::Writer::from_writer(out);
    out.write_record(header).map_err(unwrap)?;
    rows.try_for_each(|cells| out.write_record(cells)).map_err(unwrap)?;
    out.flush()
}
