//! Prepares the points of `kernel predict` and `kernel gram`.

use std::collections::BTreeMap;
use std::path::Path;

use parlatory_benchmarks::custom::Rows;
use parlatory_benchmarks::{InputRanges, Protocol, Split, custom};
use parlatory_evaluator::computation::{Computation, Prediction};
use parlatory_evaluator_base::{FileError, Points};
use parlatory_tables::{ColumnChoice, Columns, CsvFile, Encoding, Observations};

/// The lower triangle of a larger matrix does not fit into a run's results.
const GRAM_ROWS: usize = 4_000;

/// The rows that a prediction may fit, and how they were read.
pub struct FitRows {
    pub columns: Columns,
    pub encoding: Encoding,
    /// Those of each group are in the order of time.
    pub rows: Observations,
}

/// The rows to predict.
pub struct Queries {
    pub x: Points,
    /// Empty unless the fit rows have groups, and the file has their column.
    pub groups: Vec<String>,
}

impl FitRows {
    pub fn of_splits(rows: &Rows, splits: &[Split]) -> Self {
        Self {
            columns: rows.columns.clone(),
            encoding: rows.encoding.clone(),
            rows: rows.all.select(&rows.of(splits)),
        }
    }

    /// Reads a file as a benchmark's own is read. It may lack the group, and a time that is no input.
    pub fn like(rows: &Rows, file: &mut CsvFile) -> Result<Self, FileError> {
        let mut columns = rows.columns.clone();
        file.change(|table| {
            for name in [&mut columns.group, &mut columns.time] {
                name.take_if(|name| table.named(name).is_err());
            }
            table.keep_complete(&columns)
        })?;
        Self::read(file, columns, rows.encoding.clone())
    }

    pub fn of_file(file: &mut CsvFile, choice: ColumnChoice<'_>) -> Result<Self, FileError> {
        let columns = file.columns(choice)?;
        let encoding = file.change(|table| {
            table.keep_complete(&columns)?;
            Encoding::of(table, &columns.inputs, columns.time.as_deref())
        })?;
        Self::read(file, columns, encoding)
    }

    fn read(file: &CsvFile, columns: Columns, encoding: Encoding) -> Result<Self, FileError> {
        let rows = file.read(|table| encoding.observations(table, &columns))?;
        let mut order: Vec<_> = (0..rows.y.len()).collect();
        if !rows.times.is_empty() {
            order.sort_by(|&a, &b| rows.times[a].total_cmp(&rows.times[b]));
        }
        Ok(Self { columns, encoding, rows: rows.select(&order) })
    }

    pub fn queries(&self, file: &CsvFile) -> Result<Queries, FileError> {
        file.read(|table| {
            let group = self.columns.group.as_ref().and_then(|name| table.named(name).ok());
            let groups = group.map(|column| table.labels(column)).transpose()?;
            Ok(Queries { x: self.encoding.points(table)?, groups: groups.unwrap_or_default() })
        })
    }

    /// Keeps a fixed sample of at most `most` rows.
    pub fn sample(&mut self, most: usize) {
        let all: Vec<_> = (0..self.rows.y.len()).collect();
        if most < all.len() {
            let generator = &mut custom::generator(0, "predict");
            self.rows = self.rows.select(&custom::sample(&all, most, generator));
        }
    }

    /// A user's benchmark decides whether the inputs are scaled, and otherwise `scales` does.
    pub fn ranges(&self, protocol: Option<&Protocol>, scales: bool) -> Option<InputRanges> {
        match protocol.and_then(Protocol::custom) {
            Some(custom) => custom.input_ranges(&self.rows.x),
            None => scales.then(|| InputRanges::of(&self.rows.x)),
        }
    }

    /// Queries without a group count as one new group.
    pub fn predict(&self, queries: &Queries, ranges: Option<&InputRanges>) -> Computation {
        let mut groups = Vec::new();
        if !self.rows.groups.is_empty() {
            let mut numbers = BTreeMap::new();
            let asked = (0..queries.x.count()).map(|row| queries.groups.get(row));
            for name in self.rows.groups.iter().map(Some).chain(asked) {
                let next = numbers.len();
                groups.push(*numbers.entry(name).or_insert(next));
            }
        }
        let [fit_x, at] = [&self.rows.x, &queries.x].map(|x| scaled(x.clone(), ranges));
        Computation::Predict(Prediction { fit_x, fit_y: self.rows.y.clone(), at, groups })
    }
}

/// The rows of `file` are scaled only if a benchmark with a CSV file says how.
pub fn gram(protocol: Option<&Protocol>, x: Points, file: &Path) -> Result<Computation, FileError> {
    if x.count() > GRAM_ROWS {
        let message = format!("it has more than {GRAM_ROWS} rows; use a sample of them");
        return Err(FileError::with_message(file, message));
    }
    let custom = protocol.and_then(Protocol::custom);
    let ranges = custom.and_then(|custom| custom.columns().and(custom.input_ranges(&x)));
    Ok(Computation::Gram(scaled(x, ranges.as_ref())))
}

fn scaled(x: Points, ranges: Option<&InputRanges>) -> Points {
    match ranges {
        Some(ranges) => ranges.scale(x),
        None => x,
    }
}
