//! Splits a file's text into lines of cells.

use csv::{ReaderBuilder, StringRecord, Trim};
use parlatory_evaluator_base::{InputError, Result};

use crate::time::Format;

/// The most cells in one line. The reader takes memory for each before we see any of them.
const MAX_LINE_CELLS: usize = 100_000;

/// A line that is not blank.
pub struct Row {
    pub line: usize,
    pub cells: StringRecord,
    pub starts_with_quote: bool,
}

/// The size at which reading a table stops.
pub struct TableLimits {
    pub lines: usize,
    pub cells: usize,
    pub too_long: fn() -> InputError,
}

pub struct Records {
    pub rows: Vec<Row>,
    pub delimiter: u8,
    /// The last of the comments at the top, without its `#`. It may be the header.
    pub last_comment: Option<Row>,
    /// The lines of the comments below those.
    pub later_comments: Vec<usize>,
}

impl Row {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
    }

    pub fn filled(&self) -> impl Iterator<Item = &str> + Clone {
        self.cells.iter().filter(|cell| !cell.is_empty())
    }
}

impl Records {
    /// `is_name` recognises the name of a column that the file should have.
    pub fn parse(text: &str, is_name: &dyn Fn(&str) -> bool, bounds: &TableLimits) -> Result<Self> {
        // The csv crate's line numbers count only `\n`.
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut kept = String::with_capacity(text.len());
        let (mut last_comment, mut later_comments, mut is_at_top) = (None, Vec::new(), true);
        for (line, number) in text.split('\n').zip(1..) {
            match line.strip_prefix('#').filter(|rest| !rest.starts_with("N/A")) {
                Some(rest) if is_at_top => last_comment = Some((number, rest)),
                // Further down, `#12` may be a name.
                Some(rest) if rest.is_empty() || rest.starts_with([' ', '#']) => {
                    later_comments.push(number);
                }
                _ => {
                    is_at_top &= line.trim().is_empty();
                    kept.push_str(line);
                }
            }
            kept.push('\n');
        }
        let delimiter = delimiter(&kept, is_name);
        let last_comment = last_comment.and_then(|(line, text)| {
            Some(Row { line, ..split(text, delimiter, bounds).ok()?.pop()? })
        });
        Ok(Self { rows: split(&kept, delimiter, bounds)?, delimiter, last_comment, later_comments })
    }
}

/// The first of a semicolon, a tab, a comma and a space that most lines have.
fn delimiter(text: &str, is_name: &dyn Fn(&str) -> bool) -> u8 {
    let lines = || text.split('\n').map(str::trim).filter(|line| !line.is_empty());
    let count = lines().count();
    let is_common = |&delimiter: &u8| {
        2 * lines().filter(|line| line.contains(char::from(delimiter))).count() > count
    };
    // A single column may have spaces in its name or its dates.
    let is_date = |line: &str| Format::of([line].into_iter(), false) != Ok(None);
    let is_whole = |line: &str| line.len() < 200 && (is_name(line) || is_date(line));
    match [b';', b'\t', b',', b' '].into_iter().find(is_common) {
        Some(b' ') if lines().take(2).any(is_whole) => b',',
        found => found.unwrap_or(b','),
    }
}

/// Refuses a quote that is left open, and a line of too many cells.
fn check_shape(text: &str, delimiter: u8) -> Result<()> {
    let at = |line, message: String| InputError::new(message).at(format_args!("line {line}"));
    let unclosed =
        |line| at(line, "a quote opens here and is not closed; close or delete it".into());
    let mut bytes = text.bytes().peekable();
    let (mut line, mut cells, mut is_cell_start) = (1, 1, true);
    // The line on which the current cell's quote opened.
    let mut opened = None;
    while let Some(byte) = bytes.next() {
        match (byte, opened) {
            (b'"', None) if is_cell_start => opened = Some(line),
            (b'"', Some(_)) if bytes.next_if_eq(&b'"').is_some() => {}
            (b'"', Some(first)) => {
                // If text follows, this quote was meant to open a cell of its own line.
                let ends_cell = |next: &u8| [delimiter, b'\n', b' '].contains(next);
                if first < line && !bytes.peek().is_none_or(ends_cell) {
                    return Err(unclosed(first));
                }
                opened = None;
            }
            (b'\n', None) => (line, cells) = (line + 1, 1),
            (b'\n', Some(_)) => line += 1,
            (_, None) if byte == delimiter => cells += 1,
            _ => {}
        }
        if cells > MAX_LINE_CELLS {
            return Err(at(line, format!("it has more than {MAX_LINE_CELLS} columns; use fewer")));
        }
        is_cell_start = byte == delimiter || byte == b'\n';
    }
    opened.map_or(Ok(()), |line| Err(unclosed(line)))
}

fn split(text: &str, delimiter: u8, bounds: &TableLimits) -> Result<Vec<Row>> {
    check_shape(text, delimiter)?;
    let mut reader = ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes());

    let mut rows = Vec::new();
    let mut width = 0;
    for record in reader.records() {
        let cells = record.map_err(|error| InputError::new(error.to_string()))?;
        let start = cells.position().expect("a reader gives each record its position");
        // That position is before any blank lines.
        let rest = &text.as_bytes()[start.byte() as usize..];
        let blank = rest.iter().take_while(|&&byte| byte == b'\n').count();
        let mut row = Row {
            line: start.line() as usize + blank,
            starts_with_quote: rest.get(blank) == Some(&b'"'),
            cells,
        };
        if row.filled().next().is_none() {
            continue;
        }
        if delimiter == b' ' {
            row.cells = row.filled().collect();
        }
        width = row.cells.len().max(width);
        rows.push(row);
        if rows.len() > bounds.lines {
            return Err((bounds.too_long)());
        }
        if rows.len() * width > bounds.cells {
            let limit = bounds.cells;
            return Err(InputError::new(format!("it has more than {limit} cells; use fewer")));
        }
    }
    Ok(rows)
}
