//! A large CSV file whose columns are taken by name.

use std::io;
use std::io::Write;
use std::path::{Path, PathBuf};

use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::{FileError, InputError, Points, file, limits};

use crate::table::{Table, TableLimits};

pub struct CsvFile {
    path: PathBuf,
    table: Table,
}

/// The role of each column.
#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    pub inputs: Vec<String>,
    pub target: String,
    pub group: Option<String>,
    /// It may hold dates, and may be an input too.
    pub time: Option<String>,
    /// Whether the benchmark's own file has dates in `time`. Set once that file has been read.
    pub has_dates: bool,
}

/// Which columns are the inputs.
pub enum Inputs<'a> {
    All,
    /// All except this column, or by default the last.
    ExceptTarget(Option<&'a str>),
    Named(&'a [String]),
    Of(&'a Columns),
}

impl Columns {
    pub fn names(&self) -> Vec<&str> {
        let others = self.group.iter().chain(&self.time);
        let all = self.inputs.iter().chain([&self.target]).chain(others);
        all.map(String::as_str).collect()
    }
}

impl Inputs<'_> {
    pub(super) fn names(&self) -> Vec<&str> {
        match self {
            Self::All => Vec::new(),
            Self::ExceptTarget(target) => target.as_slice().to_vec(),
            Self::Named(names) => names.iter().map(String::as_str).collect(),
            Self::Of(columns) => columns.names(),
        }
    }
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

    /// Fills in the defaults: the target is the last column other than the group and the time, and
    /// the inputs are all except the target and the group.
    pub fn columns(
        &self,
        inputs: Option<&[String]>,
        target: Option<&str>,
        group: Option<&str>,
        time: Option<&str>,
    ) -> Result<Columns, FileError> {
        self.read(|table| {
            if !table.has_header() {
                return Err(InputError::new(
                    "it has no header; add a first line that names the columns",
                ));
            }
            let find = |name: Option<&str>| name.map(|name| table.named(name)).transpose();
            let (group, time) = (find(group)?, find(time)?);
            let apart: Vec<_> = group.into_iter().chain(time).collect();
            let name = |column| table.name(column).to_owned();
            // Time may be the only input.
            let alone = time.filter(|_| table.columns().len() == apart.len() + 1);
            let alone = alone.map(|time| [name(time)]);
            let given = inputs.or(alone.as_ref().map(|names| &names[..]));
            let (mut chosen, target) = table.inputs_and_target(given, target, &apart)?;
            if given.is_none() {
                chosen.extend(time);
                chosen.sort();
            }
            Ok(Columns {
                inputs: chosen.into_iter().map(name).collect(),
                target: name(target),
                group: group.map(name),
                time: time.map(name),
                has_dates: false,
            })
        })
    }

    /// The inputs, and what they are called.
    pub fn inputs(&self, which: &Inputs<'_>) -> Result<(Points, Vec<String>), FileError> {
        self.read(|table| {
            let (columns, time) = match *which {
                Inputs::ExceptTarget(None) if table.columns().len() == 1 => {
                    (table.columns().to_vec(), None)
                }
                Inputs::All => (table.columns().to_vec(), None),
                Inputs::ExceptTarget(target) => {
                    (table.inputs_and_target(None, target, &[])?.0, None)
                }
                Inputs::Named(names) => (table.all_named(names)?, None),
                Inputs::Of(columns) => {
                    let inputs = table.all_named(&columns.inputs)?;
                    let time = columns.time.as_ref().and_then(|time| table.named(time).ok());
                    let time = time.filter(|time| inputs.contains(time));
                    (inputs, time)
                }
            };
            table.check_named(&columns)?;
            let x = table.numbers(&columns, time)?;
            if let (Inputs::Of(own), Some(time)) = (which, time) {
                table.check_times(time, own.has_dates)?;
            }
            table.check_sizes(x.values(), &columns)?;
            let name = |column: usize| match table.name(column) {
                "" => format!("column {}", column + 1),
                name => name.to_owned(),
            };
            Ok((x, columns.into_iter().map(name).collect()))
        })
    }

    pub fn inputs_and_targets(&self, columns: &Columns) -> Result<(Points, Vec<f64>), FileError> {
        let (x, _) = self.inputs(&Inputs::Of(columns))?;
        let (y, _) = self.inputs(&Inputs::Named(std::slice::from_ref(&columns.target)))?;
        Ok((x, y.values().to_vec()))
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
        let unwrap = |error: csv::Error| match error.into_kind() {
            csv::ErrorKind::Io(error) => error,
            _ => unreachable!("every row has the same columns"),
        };
        let mut out = csv::Writer::from_writer(out);
        let header = self.table.columns().iter().map(|&c| self.table.name(c));
        out.write_record(header.chain(names)).map_err(unwrap)?;
        for (mut cells, values) in self.table.plain_rows().zip(values) {
            cells.extend(values.map(|value| format!("{value:?}")));
            out.write_record(cells).map_err(unwrap)?;
        }
        out.flush()
    }
}
