//! The cells of a CSV file, by column. Anything ambiguous is refused.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use parlatory_evaluator_base::{InputError, Result, quote};

use crate::layout::Layout;
use crate::number::{DecimalMark, boolean, is_missing, looks_numeric};
use crate::records::{Records, Row, TableLimits};
use crate::{time, totals};

/// Beyond this, a difference or a square overflows.
pub const LARGEST: f64 = 1e140;

/// The name of a first column that the header leaves blank, as pandas and R do.
pub(crate) const INDEX: &str = "index";
/// What else a user may call that column.
const INDEX_ALIASES: [&str; 3] = ["", "1", "unnamed: 0"];

/// How many names an error offers.
const NAMES_SHOWN: usize = 50;

/// Where a row is in its file. Both count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub row: usize,
    pub line: usize,
}

pub struct Table {
    header: Option<Row>,
    rows: Vec<Row>,
    places: Vec<Place>,
    /// The columns of the first line, except those that are entirely empty.
    columns: Vec<usize>,
    /// One for each column of the first line.
    names: Vec<String>,
    by_key: HashMap<String, Vec<usize>>,
    pub(crate) mark: DecimalMark,
    /// The rows that were left out for a missing value.
    pub dropped: Vec<Place>,
    /// What was left out or is doubtful, in words.
    pub notes: Vec<String>,
}

/// A name without its invisible characters, which would split one group into two.
pub fn label(text: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || c.is_control();
    let text = text.replace(['\u{200b}', '\u{feff}'], "");
    text.split(is_gap).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// What is equal in two spellings of a column's name. A header may be written as a comment.
fn key(name: &str) -> String {
    label(name.trim_start_matches('#')).to_lowercase()
}

impl Table {
    /// A first line with one of the `names` in it is the header, whatever else it holds.
    pub(crate) fn parse(text: &str, names: &[&str], bounds: &TableLimits) -> Result<Self> {
        let names: HashSet<_> = names.iter().copied().collect();
        let is_name = |cell: &str| names.contains(cell);
        let records = Records::parse(text, &is_name, bounds)?;
        let delimiter = records.delimiter;
        let layout = Layout::of(records, &is_name)?;
        let width = layout.first().cells.len();
        let Layout { header, mut rows, mut notes } = layout;

        let is_used =
            |&column: &usize| header.iter().chain(&rows).any(|row| !row.cell(column).is_empty());
        let columns: Vec<_> = (0..width).filter(is_used).collect();
        let name = |column: usize| match header.as_ref().map(|header| header.cell(column)) {
            Some("") if column == 0 && !has_own_index(&header) => INDEX.to_owned(),
            Some("") | None => format!("column {}", column + 1),
            Some(name) => name.to_owned(),
        };
        let names: Vec<_> = (0..width).map(name).collect();
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for &column in &columns {
            by_key.entry(key(&names[column])).or_default().push(column);
        }
        let has_commas_between = delimiter == b',' && width > 1;
        let mark = DecimalMark::of(rows.iter().flat_map(Row::filled), has_commas_between, || {
            delimiter == b';' || columns.iter().any(|&column| crosses_a_thousand(&rows, column))
        });
        notes.extend(totals::remove(&mut rows, mark)?);
        let places = rows.iter().zip(1..).map(|(it, row)| Place { row, line: it.line }).collect();
        Ok(Self { header, rows, places, columns, names, by_key, mark, dropped: Vec::new(), notes })
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// One for each row.
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// A column without a heading is called `index`, or by its number.
    pub fn name(&self, column: usize) -> &str {
        &self.names[column]
    }

    /// What the header has for a column. It may be empty.
    pub(crate) fn heading(&self, column: usize) -> &str {
        self.header.as_ref().map_or("", |header| header.cell(column))
    }

    pub fn named(&self, name: &str) -> Result<usize> {
        let is_index = INDEX_ALIASES.contains(&key(name).as_str())
            && self.has_header()
            && self.heading(0).is_empty();
        let found = self.by_key.get(&key(name));
        let found = found.or_else(|| self.by_key.get(&key(self.name(0))).filter(|_| is_index));
        let mut named = found.cloned().unwrap_or_default();
        if named.len() > 1 && named.iter().any(|&column| self.name(column) == name) {
            named.retain(|&column| self.name(column) == name);
        }
        let name = quote(name);
        let message = match named[..] {
            [column] => return Ok(column),
            [_, _, ..] => format!("two columns are named {name}; rename one"),
            [] if self.header.is_none() => {
                let message = format!("no header names a column {name}; add a header line");
                return Err(InputError::new(message));
            }
            [] => {
                let shown = self.columns.iter().take(NAMES_SHOWN);
                let names: Vec<_> = shown.map(|&column| quote(self.name(column))).collect();
                format!("no column is named {name}; choose from {}", names.join(", "))
            }
        };
        Err(self.on_first_line(message))
    }

    pub(crate) fn cells(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.rows.iter().map(move |row| row.cell(column))
    }

    /// The cells that are not missing.
    pub(crate) fn values(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.cells(column).filter(|cell| !is_missing(cell))
    }

    /// Whether a column has words, and nothing that was meant as a number.
    pub(crate) fn holds_text(&self, column: usize) -> bool {
        // A range such as `18-25` is a category.
        let is_range = |cell: &str| cell.trim_matches('-').contains(['-', '\u{2013}']);
        // So are `#1`, and among ranges `<18` and `65+`.
        let is_open = |cell: &str| cell.starts_with(['<', '>', '≤', '≥']) || cell.ends_with('+');
        let has_range = LazyCell::new(|| self.values(column).any(is_range));
        let is_code =
            |cell: &str| is_range(cell) || cell.starts_with('#') || (is_open(cell) && *has_range);
        let is_text = |cell| self.number(cell).is_none() && (!looks_numeric(cell) || is_code(cell));
        self.values(column).next().is_some() && self.values(column).all(is_text)
    }

    /// `None` if the column does not hold dates. Only in the column of times is `20240131` one.
    pub fn dates(&self, column: usize, is_time: bool) -> Result<Option<time::Format>> {
        time::Format::of(self.values(column), is_time).map_err(|it| it.at(self.place(0, column)))
    }

    /// Leaves out the rows that lack a value in one of the `columns`, or a name in `group`.
    pub(crate) fn drop_incomplete(
        &mut self,
        columns: &[usize],
        group: Option<usize>,
    ) -> Result<()> {
        let mut lacks = vec![None; self.rows.len()];
        for &column in columns.iter().chain(&group) {
            if self.values(column).next().is_none() {
                let message = "the column is empty; fill it in, or delete it";
                return Err(InputError::new(message).at(self.place(0, column)));
            }
            // A group may be called NA, and a category may be called `-`.
            let is_text = self.holds_text(column);
            let is_gap = |cell: &str| match cell {
                _ if Some(column) == group => label(cell).is_empty(),
                "-" if is_text => false,
                _ => is_missing(cell),
            };
            for (lack, cell) in lacks.iter_mut().zip(self.cells(column)) {
                *lack = lack.or(is_gap(cell).then_some(column));
            }
        }
        let Some((row, column)) =
            lacks.iter().enumerate().find_map(|(row, it)| Some((row, (*it)?)))
        else {
            return Ok(());
        };
        let (first, count) = (self.place(row, column), self.rows.len());
        let incomplete = lacks.iter().flatten().count();
        if incomplete == count {
            let message = "every row lacks a value, as here; name fewer columns with --inputs";
            return Err(InputError::new(message).at(first));
        }
        self.notes.push(format!(
            "{incomplete} of {count} rows are dropped for a missing value, the first at {first}"
        ));
        let rows = std::mem::take(&mut self.rows).into_iter();
        for ((row, place), lack) in rows.zip(std::mem::take(&mut self.places)).zip(lacks) {
            if lack.is_some() {
                self.dropped.push(place);
            } else {
                self.rows.push(row);
                self.places.push(place);
            }
        }
        Ok(())
    }

    /// The cells of a column that names things.
    pub fn labels(&self, column: usize) -> Result<Vec<String>> {
        self.read(column, |cell| Some(label(cell)).filter(|it| !it.is_empty()), |_| None)
    }

    pub(crate) fn number(&self, cell: &str) -> Option<f64> {
        self.mark.read(cell).or_else(|| boolean(cell))
    }

    pub(crate) fn numbers(&self, column: usize) -> Result<Vec<f64>> {
        let read = |cell: &str| self.number(cell).filter(|number| number.abs() <= LARGEST);
        self.read(column, read, |cell| {
            let text = quote(cell);
            let may_be = |mark: DecimalMark| mark.read(cell).is_some();
            Some(InputError::new(if self.number(cell).is_some() {
                "the number is too large; scale the column down".to_owned()
            } else if cell.contains('\n') {
                "a quote opens here and is not closed on its line; close or delete it".to_owned()
            } else if cell.contains(',') && looks_numeric(cell) {
                format!(
                    "the comma in {text} may mark decimals or thousands; \
                     write the number like 1234.5"
                )
            } else if may_be(DecimalMark::Point) {
                format!(
                    "the point in {text} may mark decimals or thousands; write thousands without \
                     it, or give a number a fourth decimal"
                )
            } else {
                format!(
                    "{text} is not a finite number; write one like 1234.5, \
                     or leave the cell empty if its value is missing. \
                     If the column holds categories, start each with a letter"
                )
            }))
        })
    }

    /// Reads each cell of a column. `refuse` says what is wrong with one that is not missing.
    pub(crate) fn read<T>(
        &self,
        column: usize,
        read: impl Fn(&str) -> Option<T>,
        refuse: impl Fn(&str) -> Option<InputError>,
    ) -> Result<Vec<T>> {
        let each = |(row, cell)| {
            read(cell).ok_or_else(|| {
                let missing =
                    InputError::new("the value is missing; fill it in, or delete the line");
                let problem = refuse(cell).filter(|_| !is_missing(cell));
                problem.unwrap_or(missing).at(self.place(row, column))
            })
        };
        self.cells(column).enumerate().map(each).collect()
    }

    /// Every row's cells as they would be in a plain file, with points for decimal commas.
    pub(crate) fn plain_rows(&self) -> impl Iterator<Item = Vec<String>> {
        let plain = |cell: &str| {
            self.mark.read(cell).and(self.mark.plain(cell)).unwrap_or_else(|| cell.to_owned())
        };
        let cells = move |row: &Row| self.columns.iter().map(|&c| plain(row.cell(c))).collect();
        self.rows.iter().map(cells)
    }

    pub(crate) fn on_first_line(&self, message: impl Into<String>) -> InputError {
        let first = self.header.as_ref().unwrap_or(&self.rows[0]);
        InputError::new(message).at(format_args!("line {}", first.line))
    }

    /// The line and the column of a cell, for an error.
    pub fn place(&self, row: usize, column: usize) -> String {
        let place = format!("line {}, column {}", self.rows[row].line, column + 1);
        match self.heading(column) {
            "" => place,
            name => format!("{place} ({})", quote(name)),
        }
    }
}

fn has_own_index(header: &Option<Row>) -> bool {
    header.iter().flat_map(Row::filled).any(|name| key(name) == INDEX)
}

/// Whether a column has cells like `990` and cells like `1.050`.
fn crosses_a_thousand(rows: &[Row], column: usize) -> bool {
    let cells = || rows.iter().map(|row| row.cell(column));
    let is_hundreds = |cell: &str| cell.len() == 3 && cell.parse::<u16>().is_ok();
    cells().any(is_hundreds) && cells().any(|cell| cell.find('.') == Some(1))
}
