//! Prepares the points of `kernel predict` and `kernel gram`.

use std::collections::{BTreeMap, BTreeSet};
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
            rows.encoding.share_decimal_mark(table);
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

    pub fn queries(&self, file: &mut CsvFile) -> Result<Queries, FileError> {
        file.change(|table| {
            self.encoding.share_decimal_mark(table);
            let group = self.columns.group.as_ref().and_then(|name| table.named(name).ok());
            let groups = group.map(|column| table.labels(column)).transpose()?;
            let groups = self.as_fitted(groups.unwrap_or_default());
            Ok(Queries { x: self.encoding.points(table)?, groups })
        })
    }

    /// Spells each group as the fit rows do, since programs save `3` as `3.0`, and `003` as `3`.
    fn as_fitted(&self, mut groups: Vec<String>) -> Vec<String> {
        let mut spellings = BTreeMap::<_, BTreeSet<_>>::new();
        for group in &self.rows.groups {
            if let Some(number) = whole_number(group) {
                spellings.entry(number).or_default().insert(group);
            }
        }
        for group in &mut groups {
            let known = whole_number(group).and_then(|number| spellings.get(&number));
            if let Some(known) = known.filter(|it| it.len() == 1).and_then(BTreeSet::first) {
                group.clone_from(known);
            }
        }
        groups
    }

    /// Refuses a query with a value whose effect the kernel cannot know. `ranges` are those of the
    /// benchmark's train rows, or without a benchmark of the fit rows.
    pub fn check_queries(
        &self,
        file: &CsvFile,
        queries: &Queries,
        ranges: &InputRanges,
        is_benchmark: bool,
    ) -> Result<(), FileError> {
        let why = if is_benchmark {
            "the benchmark's train rows lack this category, or are constant in this column, so its \
             kernels cannot tell the effect. Name a bundle and give --fit instead of --benchmark, \
             or change the manifest's [splits] so that train has such rows"
        } else {
            "the fitted rows all have one other value in this column, so they cannot show its \
             effect; fit rows in which it varies, or name the other columns with --inputs"
        };
        let is_new = |axis, value| ranges.leaves_constant(axis, value);
        file.read(|table| self.encoding.check_seen(table, &queries.x, is_new, why))
    }

    /// Leaves out the rows that would be refused as queries, whose effects would pass for those of
    /// other inputs. Gives their number, and an input that is the cause.
    pub fn drop_unseen(&mut self, benchmark: &Rows) -> Option<(usize, String)> {
        let cause = |row: &usize| benchmark.unseen_in(self.rows.x.point(*row)).next();
        let (kept, dropped): (Vec<_>, Vec<_>) =
            (0..self.rows.y.len()).partition(|row| cause(row).is_none());
        let name = cause(dropped.first()?)?.to_owned();
        self.rows = self.rows.select(&kept);
        Some((dropped.len(), name))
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

fn whole_number(label: &str) -> Option<i128> {
    let (whole, fraction) = label.split_once(['.', ',']).unwrap_or((label, ""));
    // Three zeros may be thousands.
    whole.parse().ok().filter(|_| fraction.len() != 3 && fraction.bytes().all(|it| it == b'0'))
}

fn scaled(x: Points, ranges: Option<&InputRanges>) -> Points {
    match ranges {
        Some(ranges) => ranges.scale(x),
        None => x,
    }
}
