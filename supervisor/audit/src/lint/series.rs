//! Values in a row, read in the same way from a private file and from requests.
//!
//! Each value joins up to three series: all values, those of its field, and those of its column.
//! The series last from one request to the next, so that a label sent with each call makes a run.

use std::collections::{HashMap, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::json_walk;
use crate::json_walk::{Step, Token};

/// The lengths of the runs that are compared. Repetitive values need a long one to rule out chance.
pub const LENGTHS: [usize; 5] = [8, 16, 32, 64, 128];
/// What a run must hold for a match to be no accident.
pub const MIN_ENTROPY_BITS: f64 = 56.0;
/// What a measurement is taken to hold, beyond what a class's number does.
const MEASUREMENT_BITS: f64 = 8.0;
/// Steps that differ by less than this share are those of a grid, rounded.
pub const GRID_TOLERANCE: f32 = 0.025;
/// Only so many of a row's first values count as columns.
const MAX_COLUMNS: usize = 64;
/// Past so many series, as when keys are ids, all start again but that of all values.
const MAX_SERIES: usize = 1 << 13;
/// Any large odd number.
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

#[derive(Clone, Copy)]
pub struct Value {
    hash: u64,
    /// In single precision, so that a cast on the way hides nothing.
    number: Option<f32>,
}

impl Value {
    pub fn number(number: f64) -> Self {
        let number = number as f32 + 0.0;
        Self { hash: hash(number.to_bits()), number: Some(number) }
    }

    /// The numbers and words in a scalar of JSON, or a cell of a table.
    pub fn each_in(text: &str) -> impl Iterator<Item = Self> {
        let pieces = text.split(|c: char| c.is_whitespace() || ",;\"[]()".contains(c));
        pieces.filter(|piece| !piece.is_empty()).map(|piece| match piece {
            "true" | "True" | "TRUE" => Self::number(1.0),
            "false" | "False" | "FALSE" => Self::number(0.0),
            _ => piece
                .parse()
                .map(Self::number)
                .unwrap_or_else(|_| Self { hash: hash(piece), number: None }),
        })
    }

    fn measurement(&self) -> Option<f32> {
        self.number.filter(|number| number.fract() != 0.0 || number.abs() >= 1000.0)
    }
}

/// Which series a value joins.
#[derive(Clone, Copy)]
pub struct SeriesKey {
    pub field: u64,
    pub column: Option<usize>,
}

impl SeriesKey {
    pub fn of(path: &[Step<'_>]) -> Self {
        let column = match path {
            [.., Step::Index(_), Step::Index(column)] => Some(*column),
            _ => None,
        };
        let field = field(path);
        Self { field, column }
    }
}

/// Names a path without its indices.
pub fn field(path: &[Step<'_>]) -> u64 {
    let keys = path.iter().filter_map(|step| match step {
        Step::Key(key) => Some(key),
        Step::Index(_) => None,
    });
    keys.fold(0, |field, key| hash((field, key)))
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// The latest values of a series, each with a rolling hash of all those before it.
#[derive(Default)]
pub struct Series {
    latest: VecDeque<(u64, Value)>,
    hash: u64,
    pub count: usize,
    /// Whether it is of one field or column, and not of all values.
    is_part: bool,
}

impl Series {
    fn push(&mut self, value: Value) -> &Self {
        if self.latest.len() == LENGTHS[LENGTHS.len() - 1] {
            self.latest.pop_back();
        }
        self.latest.push_front((self.hash, value));
        self.hash = self.hash.wrapping_mul(BASE).wrapping_add(value.hash);
        self.count += 1;
        self
    }

    /// The hash of the last `length` values, if there are so many.
    pub fn run(&self, length: usize) -> Option<u64> {
        let (before, _) = self.latest.get(length - 1)?;
        let shift = BASE.wrapping_pow(length as u32);
        Some(self.hash.wrapping_sub(before.wrapping_mul(shift)))
    }

    /// Those of a field or a column, from the newest, if that is one.
    pub fn last_measurements(&self) -> impl Iterator<Item = f32> {
        let all = self.latest.iter().map(|(_, value)| value.measurement());
        let is_due = self.is_part && all.clone().next().flatten().is_some();
        all.take_while(move |_| is_due).flatten()
    }

    /// Whether the last `length` values could not have been guessed. A grid, such as of times, could.
    pub fn is_distinctive(&self, length: usize) -> bool {
        let mut values: Vec<_> = self.latest.range(..length).map(|&(_, value)| value).collect();
        let step = |pair: &[Value]| Some(pair[0].number? - pair[1].number?);
        let is_grid = step(&values).is_some_and(|first| {
            let like = |step: f32| (step - first).abs() <= GRID_TOLERANCE * first.abs();
            values.windows(2).all(|pair| step(pair).is_some_and(like))
        });
        values.sort_unstable_by_key(|value| value.hash);
        let bits = values.chunk_by(|a, b| a.hash == b.hash).map(|same| {
            let entropy = same.len() as f64 * (length as f64 / same.len() as f64).log2();
            entropy + f64::from(same[0].measurement().is_some()) * MEASUREMENT_BITS
        });
        !is_grid && bits.sum::<f64>() >= MIN_ENTROPY_BITS
    }
}

/// A field, or one of its columns.
type Part = (u64, Option<usize>);

/// Every series of one source.
#[derive(Default)]
pub struct SeriesSet {
    whole: Series,
    parts: HashMap<Part, Series>,
    /// Every measurement of each column, if they are wanted.
    pub columns: Option<HashMap<Part, Vec<f32>>>,
}

impl SeriesSet {
    /// Adds a value, and shows `visit` each series that it has joined.
    pub fn push(&mut self, place: SeriesKey, value: Value, visit: &mut impl FnMut(&Series)) {
        if self.parts.len() > MAX_SERIES {
            self.parts.clear();
        }
        let part = || Series { is_part: true, ..Series::default() };
        visit(self.parts.entry((place.field, None)).or_insert_with(part).push(value));
        let column = place.column.filter(|it| *it < MAX_COLUMNS);
        if column.is_some() {
            visit(self.parts.entry((place.field, column)).or_insert_with(part).push(value));
        }
        if let (Some(columns), Some(number)) = (&mut self.columns, value.measurement()) {
            let is_room =
                columns.len() < MAX_SERIES || columns.contains_key(&(place.field, column));
            let key = if is_room { (place.field, column) } else { (0, None) };
            columns.entry(key).or_default().push(number);
        }
        visit(self.whole.push(value));
    }

    /// Adds the values of a JSON scalar.
    pub fn push_token(
        &mut self,
        path: &[Step<'_>],
        token: Token<'_>,
        visit: &mut impl FnMut(&Series),
    ) {
        if let Token::Text(text) | Token::Number(text) | Token::Word(text) = token {
            let place = SeriesKey::of(path);
            Value::each_in(&json_walk::unquote(text))
                .for_each(|value| self.push(place, value, visit));
        }
    }

    /// Adds the numbers of an array of this shape, in row-major order.
    pub fn push_array(
        &mut self,
        field: u64,
        shape: &[u64],
        numbers: impl Iterator<Item = f64>,
        visit: &mut impl FnMut(&Series),
    ) {
        let width = shape.get(1..).and_then(<[u64]>::last);
        for (index, number) in numbers.enumerate() {
            let column = width.and_then(|&width| index.checked_rem(width as usize));
            self.push(SeriesKey { field, column }, Value::number(number), visit);
        }
    }
}
