//! CSV as people and spreadsheets write it. Anything ambiguous is refused.

use csv::{ReaderBuilder, StringRecord, Trim};
use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::{InputError, Points, quote};

use crate::number::{DecimalMark, looks_numeric};
use crate::time;

/// Beyond this, a difference or a square overflows.
pub const LARGEST: f64 = 1e140;

/// A line that is not blank.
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

    fn is_title(&self) -> bool {
        self.filled().count() == 1 && !self.filled().any(looks_numeric)
    }

    fn is_header(&self, names: &[&str]) -> bool {
        !self.filled().any(looks_numeric) || self.filled().any(|cell| names.contains(&cell))
    }
}

/// The size at which reading a table stops.
pub struct TableLimits {
    pub lines: usize,
    pub cells: usize,
    pub too_long: fn() -> InputError,
}

pub struct Table {
    header: Option<Row>,
    rows: Vec<Row>,
    /// The columns of the first line, except those that are entirely empty.
    columns: Vec<usize>,
}

/// A name without its invisible characters, which would split one group into two.
pub fn label(text: &str) -> String {
    let is_gap = |c: char| c.is_whitespace() || c.is_control();
    let text = text.replace(['\u{200b}', '\u{feff}'], "");
    text.split(is_gap).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

fn has_unclear_comma(cell: &str) -> bool {
    cell.contains(',') && looks_numeric(cell)
}

/// A tab or a semicolon, if most lines have one; otherwise a comma. No number contains either.
fn delimiter(text: &str) -> u8 {
    let lines = || text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let is_common = |&delimiter: &u8| {
        2 * lines().filter(|line| line.contains(char::from(delimiter))).count() > lines().count()
    };
    [b';', b'\t'].into_iter().find(is_common).unwrap_or(b',')
}

fn split(text: &str, bounds: &TableLimits) -> Result<Vec<Row>> {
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
        let cells = record.map_err(|error| InputError::new(error.to_string()))?;
        let start = cells.position().expect("a reader gives each record its position");
        let blank =
            text.as_bytes()[start.byte() as usize..].iter().take_while(|&&byte| byte == b'\n');
        let row = Row { line: start.line() as usize + blank.count(), cells };
        if row.filled().next().is_none() {
            continue;
        }
        values += row.cells.len();
        rows.push(row);
        if rows.len() > bounds.lines {
            return Err((bounds.too_long)());
        }
        if values > bounds.cells {
            let limit = bounds.cells;
            return Err(InputError::new(format!("it has more than {limit} cells; use fewer")));
        }
    }
    Ok(rows)
}

impl Table {
    /// A first line with one of the `names` in it is the header, whatever else it holds.
    pub fn parse(text: &str, names: &[&str], bounds: &TableLimits) -> Result<Self> {
        let mut rows = split(text, bounds)?;
        let mut titles = rows.iter().take_while(|row| row.is_title()).count();
        if rows.iter().all(|row| row.filled().count() == 1) {
            // In a table of one column, the last of them is the header.
            titles = titles.saturating_sub(1);
        }
        rows.drain(..titles);
        let has_header = rows.first().is_some_and(|first| first.is_header(names));
        let header = has_header.then(|| rows.remove(0));
        let Some(first) = rows.first() else {
            return Err(InputError::new(
                "it has no rows of numbers; write one row a line, \
                 with commas between the inputs and the target",
            ));
        };
        let is_used =
            |&column: &usize| header.iter().chain(&rows).any(|row| !row.cell(column).is_empty());
        let columns = (0..header.as_ref().unwrap_or(first).cells.len()).filter(is_used);
        Ok(Self { columns: columns.collect(), header, rows })
    }

    fn first(&self) -> &Row {
        self.header.as_ref().unwrap_or(&self.rows[0])
    }

    pub fn has_header(&self) -> bool {
        self.header.is_some()
    }

    pub fn columns(&self) -> &[usize] {
        &self.columns
    }

    /// Empty if there is no header.
    pub fn name(&self, column: usize) -> &str {
        self.header.as_ref().map_or("", |header| header.cell(column))
    }

    /// By default the target is the last column not in `apart`, and the inputs are the others.
    pub fn inputs_and_target(
        &self,
        inputs: Option<&[String]>,
        target: Option<&str>,
        apart: &[usize],
    ) -> Result<(Vec<usize>, usize)> {
        let on_first_line =
            |message| InputError::new(message).at(format_args!("line {}", self.first().line));
        let inputs = inputs.map(|names| self.all_named(names)).transpose()?;
        let mut rest = self.columns.clone();
        rest.retain(|column| !apart.contains(column));
        if rest.len() < 2 && inputs.is_none() {
            return Err(on_first_line(
                "there is only one column to use; give an input and a target, \
                 with a comma, a semicolon or a tab between them",
            ));
        }
        let target = match (target, rest.last()) {
            (Some(name), _) => self.named(name)?,
            (None, Some(&last)) => last,
            (None, None) => return Err(on_first_line("no column is left to be the target")),
        };
        rest.retain(|&column| column != target);
        let inputs = inputs.unwrap_or(rest);
        if inputs.contains(&target) || apart.contains(&target) {
            return Err(InputError::new(format!(
                "the target {} is an input, the group or the time too; name another target",
                quote(self.name(target))
            )));
        }
        self.check_named(&[&inputs[..], &[target]].concat())?;
        Ok((inputs, target))
    }

    /// Refuses a column that the header leaves blank.
    pub fn check_named(&self, columns: &[usize]) -> Result<()> {
        match columns.iter().find(|&&column| self.name(column).is_empty()) {
            Some(&column) if self.has_header() => {
                let message =
                    "the column has no name; name it, or delete it if it numbers the rows";
                Err(InputError::new(message).at(self.place(self.first(), column)))
            }
            _ => Ok(()),
        }
    }

    pub fn all_named(&self, names: &[String]) -> Result<Vec<usize>> {
        names.iter().map(|name| self.named(name)).collect()
    }

    pub fn named(&self, name: &str) -> Result<usize> {
        let Some(header) = &self.header else {
            return Err(InputError::new(format!(
                "no header names a column {}; add a header line",
                quote(name)
            )));
        };
        let mut named = self.columns.clone();
        named.retain(|&column| {
            label(header.cell(column)).to_lowercase() == label(name).to_lowercase()
        });
        if named.len() > 1 && named.iter().any(|&column| header.cell(column) == name) {
            named.retain(|&column| header.cell(column) == name);
        }
        let message = match named[..] {
            [column] => return Ok(column),
            [_, _, ..] => format!("two columns are named {}; rename one", quote(name)),
            [] => {
                let names: Vec<_> = header.filled().map(quote).collect();
                format!("no column is named {}; choose from {}", quote(name), names.join(", "))
            }
        };
        Err(InputError::new(message).at(format_args!("line {}", header.line)))
    }

    /// The cells of a column that names things.
    pub fn labels(&self, column: usize) -> Result<Vec<String>> {
        let labels = self.rows.iter().map(|row| match label(row.cell(column)) {
            label if label.is_empty() => Err(self.refuse(row, column)),
            label => Ok(label),
        });
        labels.collect()
    }

    pub fn cell(&self, row: usize, column: usize) -> &str {
        self.rows[row].cell(column)
    }

    pub fn line(&self, row: usize) -> usize {
        self.rows[row].line
    }

    /// Every row's values in `columns`. The column `time` may hold dates instead of numbers.
    pub fn numbers(&self, columns: &[usize], time: Option<usize>) -> Result<Points> {
        let dates = time.map(|column| self.dates(column)).transpose()?.flatten();
        let mark = self.mark();
        let mut values = Vec::with_capacity(self.rows.len() * columns.len());
        for row in &self.rows {
            self.check_width(row)?;
            for &column in columns {
                let cell = row.cell(column);
                let value = match dates.filter(|_| time == Some(column)) {
                    Some(format) => format.days(cell),
                    None => mark.read(cell),
                };
                values.push(value.ok_or_else(|| {
                    if time == Some(column) && !cell.is_empty() {
                        time::refuse(cell).at(self.place(row, column))
                    } else {
                        self.refuse(row, column)
                    }
                })?);
            }
        }
        Ok(Points::new(columns.len(), values))
    }

    /// `None` if the column does not hold dates.
    pub fn dates(&self, column: usize) -> Result<Option<time::Format>> {
        time::Format::of(self.rows.iter().map(|row| row.cell(column)))
            .map_err(|problem| problem.at(self.place(&self.rows[0], column)))
    }

    /// Refuses the first of `numbers`, which are those of `columns`, that is too large to scale.
    pub fn check_sizes(&self, numbers: &[f64], columns: &[usize]) -> Result<()> {
        let Some(at) = numbers.iter().position(|value| value.abs() > LARGEST) else {
            return Ok(());
        };
        let place = self.place(&self.rows[at / columns.len()], columns[at % columns.len()]);
        Err(InputError::new("the number is too large; scale the column down").at(place))
    }

    /// The table's decimal mark. Names and dates are ignored.
    fn mark(&self) -> DecimalMark {
        let is_number = |cell: &&str| cell.replace(',', ".").parse::<f64>().is_ok();
        DecimalMark::of(self.rows.iter().flat_map(Row::filled).filter(is_number))
    }

    /// Every row's cells as they would be in a plain file, with points for decimal commas.
    pub fn plain_rows(&self) -> impl Iterator<Item = Vec<String>> {
        let mark = self.mark();
        let plain = move |cell: &str| match mark.read(cell) {
            Some(_) => cell.replace(',', ".").replace('\u{2212}', "-"),
            None => cell.to_owned(),
        };
        let cells = move |row: &Row| self.columns.iter().map(|&c| plain(row.cell(c))).collect();
        self.rows.iter().map(cells)
    }

    fn check_width(&self, row: &Row) -> Result<()> {
        let end = self.columns.last().map_or(0, |last| last + 1);
        match (end..row.cells.len()).find(|&column| !row.cell(column).is_empty()) {
            Some(column) => Err(InputError::new(format!(
                "{} lies beyond the last column of line {}; give every line the same columns, \
                 and write numbers without commas",
                quote(row.cell(column)),
                self.first().line,
            ))
            .at(self.place(row, column))),
            None => Ok(()),
        }
    }

    /// Refuses a column that has text and no number. `otherwise` ends the advice in the message.
    pub fn check_numeric(&self, column: usize, otherwise: &str) -> Result<()> {
        let is_text = |cell| DecimalMark::Comma.read(cell).is_none() && !has_unclear_comma(cell);
        match self.rows.iter().find(|row| !row.cell(column).is_empty()) {
            Some(first) if self.rows.iter().all(|row| is_text(row.cell(column))) => {
                let message = format!(
                    "the column holds text, such as {}; write it as plain numbers (categories as \
                     columns of 0 and 1), {otherwise}",
                    quote(first.cell(column))
                );
                Err(InputError::new(message).at(self.place(first, column)))
            }
            _ => Ok(()),
        }
    }

    /// Refuses times that are numbers where the benchmark has dates, or the other way round.
    pub fn check_times(&self, column: usize, are_dates: bool) -> Result<()> {
        let message = match (are_dates, self.dates(column)?) {
            (true, None) => "the benchmark has dates here; write them like 2024-01-31",
            (false, Some(_)) => "the benchmark has numbers here, not dates; use its units",
            _ => return Ok(()),
        };
        Err(InputError::new(message).at(self.place(&self.rows[0], column)))
    }

    /// The error for a cell that is not a number.
    fn refuse(&self, row: &Row, column: usize) -> InputError {
        let cell = row.cell(column);
        let text = quote(cell);
        let message = if self.rows.iter().all(|row| row.cell(column).is_empty()) {
            "the column is empty; fill it in, or delete it".to_owned()
        } else if cell.is_empty() {
            "the value is missing; fill it in, or delete the line".to_owned()
        } else if has_unclear_comma(cell) {
            format!(
                "the comma in {text} may mark decimals or thousands; write the number like 1234.5"
            )
        } else if self.header.is_none() && row.line == self.rows[0].line {
            format!(
                "{text} is not a finite number; write one like 1234.5, or if this line is \
                 the header, give every column a name with a letter in it"
            )
        } else if let Err(problem) =
            self.check_numeric(column, "delete it, or where there is --inputs, name the others")
        {
            return problem;
        } else {
            format!(
                "{text} is not a finite number; write one like 1234.5, \
                 or delete the line or the column"
            )
        };
        InputError::new(message).at(self.place(row, column))
    }

    fn place(&self, row: &Row, column: usize) -> String {
        let place = format!("line {}, column {}", row.line, column + 1);
        match self.name(column) {
            "" => place,
            name => format!("{place} ({})", quote(name)),
        }
    }
}
