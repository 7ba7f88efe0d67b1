//! Tells the header from the titles above it, the units below it, and the data.

use parlatory_evaluator_base::{InputError, Result, quote};

use crate::number::{DecimalMark, is_missing, looks_numeric};
use crate::records::{Records, Row};
use crate::time::Format;

/// How many rows show what a column holds.
const SAMPLE_ROWS: usize = 20;

pub struct Layout {
    pub header: Option<Row>,
    /// At least one.
    pub rows: Vec<Row>,
    /// What was skipped that could have been data.
    pub notes: Vec<String>,
}

impl Layout {
    /// A first line with a cell that `is_name` is the header, whatever else it holds.
    pub fn of(records: Records, is_name: &dyn Fn(&str) -> bool) -> Result<Self> {
        let Records { mut rows, delimiter, last_comment, later_comments } = records;
        let above = take_titles(&mut rows, is_name);
        let header = match &rows[..] {
            [first, rest @ ..] if is_header(first, rest, is_name) => Some(rows.remove(0)),
            [first, ..] => {
                // pandas writes a series under a line such as `,y`.
                let series = above.filter(|title| title.cell(0).is_empty());
                let series = series.filter(|_| first.cells.len() == 2);
                series.or(last_comment).filter(|it| it.cells.len() == first.cells.len())
            }
            [] => None,
        };
        let mut notes = Vec::new();
        if let [first, ..] = later_comments[..] {
            let count = later_comments.len();
            notes.push(format!("{count} comment(s) are skipped, the first on line {first}"));
        }
        if header.is_some() && is_units(&rows) {
            notes.push(format!("line {} is taken for units, and skipped", rows.remove(0).line));
        }
        if rows.is_empty() {
            return Err(InputError::new(
                "it has no rows of numbers; write one row a line, \
                 with commas between the inputs and the target",
            ));
        }
        let mut layout = Self { header, rows, notes };
        layout.make_room_for_row_names(delimiter);
        layout.check_first_row()?;
        layout.check_widths(delimiter)?;
        Ok(layout)
    }

    pub fn first(&self) -> &Row {
        self.header.as_ref().unwrap_or(&self.rows[0])
    }

    /// R leaves the column of row names out of the header.
    fn make_room_for_row_names(&mut self, delimiter: u8) {
        let Some(header) = &mut self.header else {
            return;
        };
        let width = header.cells.len();
        // Between commas, the extra cell could be the fraction of a number.
        let is_name =
            |row: &Row| delimiter != b',' || row.starts_with_quote || !looks_numeric(row.cell(0));
        let has_name = |row: &Row| row.cells.len() == width + 1 && !row.cell(width).is_empty();
        if !header.cell(0).is_empty() && self.rows.iter().all(|it| has_name(it) && is_name(it)) {
            header.cells = [""].into_iter().chain(&header.cells).collect();
        }
    }

    /// Refuses a first row that may be a header of numbers: years, wavelengths or pandas' 0, 1, 2.
    fn check_first_row(&self) -> Result<()> {
        let (None, [first, rest @ ..]) = (&self.header, &self.rows[..]) else {
            return Ok(());
        };
        let read = |cell| DecimalMark::Point.read(cell).or(DecimalMark::Comma.read(cell));
        let Some(values) = first.cells.iter().map(read).collect::<Option<Vec<_>>>() else {
            return Ok(());
        };
        if values.len() < 2 || rest.len() < 3 {
            return Ok(());
        }
        let below = |column| rest.iter().filter_map(move |row| read(row.cell(column)));
        let is_outlier = |column: usize| {
            let low = below(column).fold(f64::INFINITY, f64::min);
            let high = below(column).fold(f64::NEG_INFINITY, f64::max);
            !(2.0 * low - high..=2.0 * high - low).contains(&values[column])
        };
        let is_whole_alone = |column: usize| {
            first.cell(column).parse::<u32>().is_ok()
                && 2 * below(column).filter(|value| value.fract() != 0.0).count() > rest.len()
        };
        let steps: Vec<_> = values.windows(2).map(|pair| pair[1] - pair[0]).collect();
        let is_ordered = steps.iter().all(|step| step * steps[0] > 0.0);
        let counts = steps.iter().all(|&step| step == 1.0);
        let columns = || 0..values.len();
        if (is_ordered && columns().all(is_outlier))
            || (counts && (values.len() > 3 || columns().any(is_whole_alone)))
        {
            return Err(InputError::new(format!(
                "these numbers may be the names of the columns, or a row of data. If they are \
                 names, say which to predict, as in --target {}. If not, add a header above them",
                first.cell(values.len() - 1)
            ))
            .at(format_args!("line {}", first.line)));
        }
        Ok(())
    }

    fn check_widths(&self, delimiter: u8) -> Result<()> {
        let (width, first) = (self.first().cells.len(), self.first().line);
        for row in &self.rows {
            if let Some(column) = (width..row.cells.len()).find(|&it| !row.cell(it).is_empty()) {
                return Err(InputError::new(format!(
                    "{} lies beyond the last column of line {first}; give every line the same \
                     columns, and write numbers without commas",
                    quote(row.cell(column)),
                ))
                .at(format_args!("line {}, column {}", row.line, column + 1)));
            }
            if delimiter == b' ' && row.cells.len() < width {
                return Err(InputError::new(format!(
                    "it has fewer cells than line {first}, and spaces do not show which is \
                     missing; write NA in its place, or put commas between the columns"
                ))
                .at(format_args!("line {}", row.line)));
            }
        }
        Ok(())
    }
}

/// Removes the lines of one word or phrase at the top, and gives the last of them.
fn take_titles(rows: &mut Vec<Row>, is_name: &dyn Fn(&str) -> bool) -> Option<Row> {
    let is_single = |row: &Row| row.filled().count() == 1;
    let is_title = |row: &&Row| is_single(row) && !row.filled().any(looks_numeric);
    let mut titles = rows.iter().take_while(is_title).count();
    if rows.iter().all(is_single) {
        // In a table of one column, one of them is the header.
        let named = rows[..titles].iter().position(|row| row.filled().any(is_name));
        titles = named.unwrap_or(titles.saturating_sub(1));
    }
    rows.drain(..titles).next_back()
}

fn is_header(first: &Row, rest: &[Row], is_name: &dyn Fn(&str) -> bool) -> bool {
    let names_numbers = |(column, cell): (usize, &str)| {
        cell.starts_with(char::is_alphabetic) && is_word(cell) && holds_numbers(rest, column)
    };
    let counts = |(row, number): (&Row, usize)| row.cell(0) == number.to_string();
    let is_over_index =
        first.cell(0).is_empty() && rest.len() > 1 && rest.iter().zip(0..).all(counts);
    (!first.filled().any(looks_numeric) && !first.filled().all(is_missing))
        || first.filled().any(is_name)
        || first.cells.iter().enumerate().any(names_numbers)
        || is_over_index
}

/// Whether the first of `rows` has no value, but words such as `kg` above numbers.
fn is_units(rows: &[Row]) -> bool {
    let [first, rest @ ..] = rows else {
        return false;
    };
    let is_value = |cell| {
        (looks_numeric(cell) && !is_missing(cell))
            || Format::of([cell].into_iter(), false) != Ok(None)
    };
    let is_unit = |(column, cell)| is_word(cell) && holds_numbers(rest, column);
    first.cells.iter().enumerate().any(is_unit) && !first.filled().any(is_value)
}

fn is_word(cell: &str) -> bool {
    !is_missing(cell) && !looks_numeric(cell)
}

fn holds_numbers(rows: &[Row], column: usize) -> bool {
    let cells = rows.iter().take(SAMPLE_ROWS).map(|row| row.cell(column));
    let mut cells = cells.filter(|cell| !is_missing(cell)).peekable();
    cells.peek().is_some() && cells.all(looks_numeric)
}
