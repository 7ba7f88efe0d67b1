//! CSV as people and spreadsheets write it. What could be read in two ways is refused.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::number::{DecimalMark, looks_numeric};
use super::{Dataset, too_many_rows};
use crate::problem::quote;
use crate::{Points, Problem, limits};

/// A line that has something in it.
struct Row {
    line: usize,
    cells: StringRecord,
}

impl Row {
    fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
    }

    fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }

    /// One cell of text cannot be a row or a header, since a table has two columns or more.
    fn is_title(&self) -> bool {
        self.filled().count() == 1 && !self.filled().any(looks_numeric)
    }

    fn is_header(&self, target: Option<&str>) -> bool {
        !self.filled().any(looks_numeric) || self.filled().any(|cell| Some(cell) == target)
    }
}

struct Table<'a> {
    header: Option<&'a Row>,
    rows: &'a [Row],
    mark: DecimalMark,
}

pub fn read(text: &str, target: Option<&str>) -> Result<Dataset, Problem> {
    let lines = split(text)?;
    let table = Table::new(&lines, target)?;
    let columns = table.columns()?;
    let target = table.target(&columns, target)?;

    let (mut x, mut y) = (Vec::new(), Vec::new());
    for row in table.rows {
        table.check_width(row, &columns)?;
        for &column in &columns {
            let values = if column == target { &mut y } else { &mut x };
            values.push(table.number(row, column)?);
        }
    }
    Ok(Dataset {
        x: Points::new(columns.len() - 1, x),
        y,
        target: table.header.map(|header| header.cell(target).to_owned()),
    })
}

/// A tab or a semicolon, if most lines have one; otherwise a comma. No number contains either.
fn delimiter(text: &str) -> u8 {
    let lines = || {
        text.split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty())
    };
    let is_common = |&delimiter: &u8| {
        2 * lines()
            .filter(|line| line.contains(char::from(delimiter)))
            .count()
            > lines().count()
    };
    [b';', b'\t'].into_iter().find(is_common).unwrap_or(b',')
}

fn split(text: &str) -> Result<Vec<Row>, Problem> {
    // The csv crate's line numbers count only `\n`, and leave out the blank lines before a record.
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter(&text))
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());

    let mut rows = Vec::new();
    let mut values = 0;
    for record in reader.records() {
        let cells = record.map_err(|error| Problem::new(error.to_string()))?;
        let start = cells
            .position()
            .expect("a reader gives each record its position");
        let blank = text
            .bytes()
            .skip(start.byte() as usize)
            .take_while(|&byte| byte == b'\n');
        let row = Row {
            line: start.line() as usize + blank.count(),
            cells,
        };
        if row.filled().next().is_none() {
            continue;
        }
        values += row.cells.len();
        rows.push(row);
        // This only stops the reading early, with room for titles. The exact count comes later.
        if rows.len() > 2 * limits::ROWS {
            return Err(too_many_rows());
        }
        if values > limits::VALUES {
            let limit = limits::VALUES;
            return Err(Problem::new(format!(
                "it has more than {limit} cells; use fewer"
            )));
        }
    }
    Ok(rows)
}

impl<'a> Table<'a> {
    fn new(lines: &'a [Row], target: Option<&str>) -> Result<Self, Problem> {
        let titles = lines.iter().take_while(|row| row.is_title()).count();
        let (header, rows) = match &lines[titles..] {
            [first, rest @ ..] if first.is_header(target) => (Some(first), rest),
            rows => (None, rows),
        };
        if rows.is_empty() {
            return Err(Problem::new(
                "it has no rows of numbers; write one row a line, \
                 with commas between the inputs and the target",
            ));
        }
        let mark = DecimalMark::of(rows.iter().flat_map(Row::filled));
        Ok(Self { header, rows, mark })
    }

    /// The columns that the first line reaches, but for those that are empty from top to bottom.
    fn columns(&self) -> Result<Vec<usize>, Problem> {
        let first = self.header.unwrap_or(&self.rows[0]);
        let is_used = |&column: &usize| {
            self.header
                .into_iter()
                .chain(self.rows)
                .any(|row| !row.cell(column).is_empty())
        };
        let columns: Vec<_> = (0..first.cells.len()).filter(is_used).collect();
        if columns.len() < 2 {
            let message = "there is only one column; give an input and a target, \
                           with a comma, a semicolon or a tab between them";
            return Err(Problem::new(message).at(format_args!("line {}", first.line)));
        }
        if let Some(header) = self.header
            && let Some(&column) = columns
                .iter()
                .find(|&&column| header.cell(column).is_empty())
        {
            let message = "the column has no name; name it, or delete it if it numbers the rows";
            return Err(Problem::new(message).at(self.place(header, column)));
        }
        Ok(columns)
    }

    fn target(&self, columns: &[usize], name: Option<&str>) -> Result<usize, Problem> {
        let Some(name) = name else {
            return Ok(columns[columns.len() - 1]);
        };
        let Some(header) = self.header else {
            return Err(Problem::new(format!(
                "no header names a column {}; add a header line, \
                 or leave out --target to use the last column",
                quote(name)
            )));
        };

        let mut named = columns
            .iter()
            .filter(|&&column| header.cell(column) == name);
        let message = match (named.next(), named.next()) {
            (Some(&column), None) => return Ok(column),
            (Some(_), Some(_)) => format!("two columns are named {}; rename one", quote(name)),
            (None, _) => {
                let names: Vec<_> = header.filled().map(quote).collect();
                format!(
                    "no column is named {}; choose from {}",
                    quote(name),
                    names.join(", ")
                )
            }
        };
        Err(Problem::new(message).at(format_args!("line {}", header.line)))
    }

    fn check_width(&self, row: &Row, columns: &[usize]) -> Result<(), Problem> {
        let end = columns[columns.len() - 1] + 1;
        match (end..row.cells.len()).find(|&column| !row.cell(column).is_empty()) {
            Some(column) => Err(Problem::new(format!(
                "{} lies beyond the last column of line {}; give every line the same columns, \
                 and write numbers without commas",
                quote(row.cell(column)),
                self.header.unwrap_or(&self.rows[0]).line,
            ))
            .at(self.place(row, column))),
            None => Ok(()),
        }
    }

    fn number(&self, row: &Row, column: usize) -> Result<f64, Problem> {
        let cell = row.cell(column);
        self.mark.read(cell).ok_or_else(|| {
            let text = quote(cell);
            let message = if cell.is_empty() {
                "the value is missing; fill it in, or delete the line".to_owned()
            } else if cell.contains(',') && looks_numeric(cell) {
                format!(
                    "the comma in {text} may mark decimals or thousands; \
                     write the number like 1234.5"
                )
            } else if self.header.is_none() && row.line == self.rows[0].line {
                format!(
                    "{text} is not a finite number; write one like 1234.5, or if this line is \
                     the header, give every column a name with a letter in it"
                )
            } else {
                format!(
                    "{text} is not a finite number; write one like 1234.5, \
                     or delete the line or the column"
                )
            };
            Problem::new(message).at(self.place(row, column))
        })
    }

    fn place(&self, row: &Row, column: usize) -> String {
        let place = format!("line {}, column {}", row.line, column + 1);
        match self.header.map_or("", |header| header.cell(column)) {
            "" => place,
            name => format!("{place} ({})", quote(name)),
        }
    }
}
