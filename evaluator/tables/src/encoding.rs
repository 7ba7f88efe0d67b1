//! Turns columns of numbers, dates and categories into points.

use std::collections::BTreeSet;

use parlatory_evaluator_base::{InputError, Points, Result, limits, quote};

use crate::number::DecimalMark;
use crate::table::{Table, label};
use crate::{Columns, time};

/// A column of text with more values than this names things rather than sorts them.
const MAX_CATEGORIES: usize = 100;

/// How the inputs of one table were read, so that another table's can be read alike.
#[derive(Clone, Debug, PartialEq)]
pub struct Encoding {
    inputs: Vec<(String, Kind)>,
    time: Option<(String, Kind)>,
    mark: DecimalMark,
}

#[derive(Clone, Debug, PartialEq)]
enum Kind {
    Number,
    /// As days since 1970.
    Date(time::Format),
    /// A coordinate of 0 or 1 for each of `coded`, or a single one if there are two.
    Category {
        coded: Vec<String>,
        known: BTreeSet<String>,
    },
}

/// Rows with their targets.
#[derive(Clone, Debug, PartialEq)]
pub struct Observations {
    pub x: Points,
    pub y: Vec<f64>,
    /// Each is empty unless there is such a column.
    pub groups: Vec<String>,
    pub times: Vec<f64>,
}

impl Encoding {
    pub fn of(table: &Table, inputs: &[String], time: Option<&str>) -> Result<Self> {
        let time_column = time.map(|name| table.named(name)).transpose()?;
        let kind = |name: &str| {
            let column = table.named(name)?;
            Ok((name.to_owned(), Kind::of(table, column, Some(column) == time_column)?))
        };
        let encoding = Self {
            inputs: inputs.iter().map(|name| kind(name)).collect::<Result<_>>()?,
            time: time.map(kind).transpose()?,
            mark: table.mark,
        };
        let dimension = encoding.coordinates().len();
        if dimension > limits::COLUMNS || dimension * table.places().len() > limits::CSV_CELLS {
            return Err(InputError::new(format!(
                "its inputs make more than {} columns or {} cells; name fewer with --inputs",
                limits::COLUMNS,
                limits::CSV_CELLS
            )));
        }
        Ok(encoding)
    }

    /// Gives coordinates only to the categories that occur in `rows` of the same table.
    pub fn restrict(&mut self, table: &Table, rows: &[usize]) -> Result<()> {
        for (name, kind) in &mut self.inputs {
            if let Kind::Category { coded, .. } = kind {
                let labels = table.labels(table.named(name)?)?;
                let seen: BTreeSet<_> = rows.iter().map(|&row| &labels[row]).collect();
                coded.retain(|category| seen.contains(category));
            }
        }
        Ok(())
    }

    /// Refuses a set of rows with two categories of one input that both lack a coordinate, since
    /// a model would take them for the same.
    pub fn check_distinct(&self, table: &Table, sets: &[&[usize]]) -> Result<()> {
        for (name, kind) in &self.inputs {
            let Kind::Category { coded, known } = kind else { continue };
            if known.len() < coded.len() + 2 {
                continue;
            }
            let labels = table.labels(table.named(name)?)?;
            for rows in sets {
                let all = rows.iter().map(|&row| &labels[row]);
                let mut uncoded = all.filter(|it| coded.binary_search(it).is_err());
                if let Some(first) = uncoded.next()
                    && let Some(second) = uncoded.find(|it| *it != first)
                {
                    return Err(InputError::new(format!(
                        "train has neither {} nor {} in {}, so a score would take them for one \
                         category. Give such categories one name in the file, name the other \
                         inputs with --inputs, or split so that train has them",
                        quote(first),
                        quote(second),
                        quote(name)
                    )));
                }
            }
        }
        Ok(())
    }

    /// Makes another table read numbers such as `1.050` as this one did, unless its own cells
    /// prove a decimal mark.
    pub fn share_decimal_mark(&self, table: &mut Table) {
        table.mark = table.mark.or(self.mark);
    }

    /// The inputs in which `point` has a category without a coordinate, or an axis that `is_new`.
    pub fn unseen_in<'a>(
        &'a self,
        point: &'a [f64],
        is_new: impl Fn(usize) -> bool,
    ) -> impl Iterator<Item = &'a str> {
        let mut end = 0;
        self.inputs.iter().filter_map(move |(name, kind)| {
            let start = end;
            let is_unseen = if let Kind::Category { coded, .. } = kind {
                end += indicated(coded).len();
                point[start..end].iter().all(|&value| value == uncoded(coded))
            } else {
                end += 1;
                is_new(start)
            };
            is_unseen.then_some(name.as_str())
        })
    }

    /// Refuses the first of a table's points `x` that is unseen in some input, and says `why`.
    pub fn check_seen(
        &self,
        table: &Table,
        x: &Points,
        is_new: impl Fn(usize, f64) -> bool,
        why: &str,
    ) -> Result<()> {
        for (row, point) in x.iter().enumerate() {
            if let Some(name) = self.unseen_in(point, |axis| is_new(axis, point[axis])).next() {
                return Err(InputError::new(why).at(table.place(row, table.named(name)?)));
            }
        }
        Ok(())
    }

    /// What each coordinate of a point is.
    pub fn coordinates(&self) -> Vec<String> {
        let names = |(name, kind): &(String, Kind)| match kind {
            Kind::Category { coded, .. } => {
                indicated(coded).iter().map(|category| format!("{name}={category}")).collect()
            }
            _ => vec![name.clone()],
        };
        self.inputs.iter().flat_map(names).collect()
    }

    /// The coordinate that is the time, if that is an input.
    pub fn time_axis(&self) -> Option<usize> {
        let (time, _) = self.time.as_ref()?;
        self.coordinates().iter().position(|name| name.eq_ignore_ascii_case(time))
    }

    /// The format of the column of times, if it holds dates.
    pub fn time_format(&self) -> Option<time::Format> {
        self.time.as_ref().and_then(|(_, kind)| kind.format())
    }

    /// The inputs that hold dates.
    pub fn dates(&self) -> impl Iterator<Item = &str> {
        let dates = self.inputs.iter().filter(|(_, kind)| kind.format().is_some());
        dates.map(|(name, _)| name.as_str())
    }

    pub fn points(&self, table: &Table) -> Result<Points> {
        let mut axes = Vec::new();
        for (name, kind) in &self.inputs {
            axes.extend(kind.read(table, table.named(name)?)?);
        }
        let rows = 0..table.places().len();
        let values = rows.flat_map(|row| axes.iter().map(move |axis| axis[row]));
        Ok(Points::new(axes.len(), values.collect()))
    }

    /// Empty without a column of times.
    pub fn times(&self, table: &Table) -> Result<Vec<f64>> {
        let read = |(name, kind): &(String, Kind)| kind.read(table, table.named(name)?);
        Ok(self.time.as_ref().map(read).transpose()?.unwrap_or_default().concat())
    }

    pub fn observations(&self, table: &Table, columns: &Columns) -> Result<Observations> {
        let target = table.named(&columns.target)?;
        if table.holds_text(target) {
            let advice = "write it as numbers, or name the column to predict with --target";
            return Err(holds_text(table, target, advice));
        }
        let groups = columns.group.as_ref().map(|name| table.labels(table.named(name)?));
        Ok(Observations {
            x: self.points(table)?,
            y: table.numbers(target)?,
            groups: groups.transpose()?.unwrap_or_default(),
            times: if columns.time.is_some() { self.times(table)? } else { Vec::new() },
        })
    }
}

impl Observations {
    pub fn select(&self, rows: &[usize]) -> Self {
        fn select<T: Clone>(all: &[T], rows: &[usize]) -> Vec<T> {
            rows.iter().filter_map(|&row| all.get(row).cloned()).collect()
        }
        Self {
            x: self.x.select(rows),
            y: select(&self.y, rows),
            groups: select(&self.groups, rows),
            times: select(&self.times, rows),
        }
    }
}

impl Kind {
    fn of(table: &Table, column: usize, is_time: bool) -> Result<Self> {
        if let Some(format) = table.dates(column, is_time)? {
            return Ok(Self::Date(format));
        }
        if !table.holds_text(column) {
            return Ok(Self::Number);
        }
        if is_time {
            let advice = "write times as numbers, or as dates like 2024-01-31";
            return Err(holds_text(table, column, advice));
        }
        let known: BTreeSet<_> = table.labels(column)?.into_iter().collect();
        let (count, rows) = (known.len(), table.places().len());
        if count > MAX_CATEGORIES.min(rows / 2).max(2) {
            let advice = format!(
                "{count} values in {rows} rows are too many to be categories. Write it as numbers, \
                 split by it with --group, or name the other inputs with --inputs"
            );
            return Err(holds_text(table, column, &advice));
        }
        Ok(Self::Category { coded: known.iter().cloned().collect(), known })
    }

    fn format(&self) -> Option<time::Format> {
        match self {
            Self::Date(format) => Some(*format),
            _ => None,
        }
    }

    /// The values of each coordinate that the column makes.
    fn read(&self, table: &Table, column: usize) -> Result<Vec<Vec<f64>>> {
        let refuse = |message| Err(InputError::new(message).at(table.place(0, column)));
        match self {
            Self::Number if table.dates(column, false)?.is_some() => {
                refuse("the fitted rows have numbers here, not dates; use their units")
            }
            Self::Number => Ok(vec![table.numbers(column)?]),
            Self::Date(format) => {
                // A few new dates may not show whether the day comes first, so ours is tried first.
                let reads_all = table.values(column).all(|cell| format.read(cell).is_some());
                let format = if reads_all { Some(*format) } else { table.dates(column, true)? };
                let Some(format) = format else {
                    return refuse("the fitted rows have dates here; write them like 2024-01-31");
                };
                Ok(vec![table.read(column, |it| format.days(it), |it| Some(time::refuse(it)))?])
            }
            Self::Category { coded, known } => {
                let unknown = |cell: &str| {
                    let known: Vec<_> = known.iter().map(|category| quote(category)).collect();
                    let (cell, known) = (quote(cell), known.join(", "));
                    Some(InputError::new(format!("{cell} is a new category; choose from {known}")))
                };
                let labels = table.read(column, |cell| known.get(&label(cell)), unknown)?;
                let indicator = |category: &String| {
                    let value = |&label: &&String| match coded.binary_search(label) {
                        Ok(_) => f64::from(label == category),
                        Err(_) => uncoded(coded),
                    };
                    labels.iter().map(value).collect()
                };
                Ok(indicated(coded).iter().map(indicator).collect())
            }
        }
    }
}

/// The categories that have a coordinate of their own.
fn indicated(coded: &[String]) -> &[String] {
    if coded.len() == 2 { &coded[1..] } else { coded }
}

/// Every coordinate of a category that has none of its own. It is equally far from all that have.
fn uncoded(coded: &[String]) -> f64 {
    if coded.len() == 2 { 0.5 } else { 0.0 }
}

fn holds_text(table: &Table, column: usize, advice: &str) -> InputError {
    let mut cells = table.cells(column).enumerate();
    let (row, cell) = cells.find(|(_, cell)| !cell.is_empty()).unwrap_or_default();
    let message = format!("the column holds text, such as {}; {advice}", quote(cell));
    InputError::new(message).at(table.place(row, column))
}
