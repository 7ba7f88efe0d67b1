//! Data files: Kernaut's JSON, or a CSV table.

use std::path::Path;

use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::array::Array;
use parlatory_evaluator_base::{FileError, InputError, Points, file, json, limits};
use serde::{Deserialize, Serialize};

use crate::records::TableLimits;
use crate::table::{LARGEST, Table};
use crate::{ColumnChoice, CsvFile, Encoding};

/// Finite inputs, and one finite target for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    x: Points,
    y: Vec<f64>,
    /// Whether the inputs span 0 to 1, and the targets are standardised.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_scaled: bool,
    /// `None` unless it was read from a CSV file. No score depends on it.
    #[serde(skip)]
    pub source: Option<CsvSource>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CsvSource {
    pub target: String,
    /// What was left out, in words.
    pub notes: Vec<String>,
}

/// Which columns of a file without targets are the inputs.
pub enum Inputs<'a> {
    All,
    /// Those that would be, if its targets were read.
    Chosen(ColumnChoice<'a>),
    /// Those of another file, by their names.
    Of(&'a Encoding, &'a [String]),
}

impl Dataset {
    pub fn new(x: Points, y: Vec<f64>) -> Self {
        assert_eq!(x.count(), y.len(), "each row has a target");
        Self { x, y, is_scaled: false, source: None }
    }

    pub fn load(path: &Path, choice: ColumnChoice<'_>) -> Result<Self, FileError> {
        file::parse(path, limits::DATA_BYTES, |text| Self::read(text, is_json(path, text), choice))
    }

    /// The inputs alone, and what they are called. A JSON file needs no targets.
    pub fn load_inputs(
        path: &Path,
        which: &Inputs<'_>,
    ) -> Result<(Points, Vec<String>), FileError> {
        let text = file::read_text(path, limits::DATA_BYTES)?;
        if is_json(path, &text) {
            let x = json::parse(&text).and_then(|document| inputs_of(&document));
            return Ok((x.map_err(|p| FileError::new(path, [p]))?, vec!["x".into()]));
        }
        let names = match which {
            Inputs::All => Vec::new(),
            Inputs::Chosen(choice) => choice.names(),
            Inputs::Of(_, names) => names.iter().map(String::as_str).collect(),
        };
        CsvFile::parse(path, &text, &names)?.change(|table| {
            let all = table.columns().iter().map(|&column| table.name(column).to_owned());
            let all: Vec<_> = all.collect();
            let encoding = match *which {
                Inputs::Of(encoding, _) => {
                    encoding.share_decimal_mark(table);
                    encoding.clone()
                }
                Inputs::Chosen(ColumnChoice { inputs: Some(inputs), time, .. }) => {
                    Encoding::of(table, inputs, time)?
                }
                Inputs::Chosen(choice) if all.len() > 1 || choice.target.is_some() => {
                    let inputs = table.choose(choice)?.inputs;
                    Encoding::of(table, &inputs, choice.time)?
                }
                _ => Encoding::of(table, &all, None)?,
            };
            let x = encoding.points(table)?;
            let why = "train lacks this category, so it has no input; leave out --benchmark";
            encoding.check_seen(table, &x, |_, _| false, why)?;
            Ok((x, encoding.coordinates()))
        })
    }

    /// `target` names a CSV file's target column; by default it is the last.
    pub fn parse(text: &str, target: Option<&str>) -> Result<Self> {
        Self::read(text, opens_json(text), ColumnChoice { target, ..ColumnChoice::default() })
    }

    fn read(text: &str, is_json: bool, choice: ColumnChoice<'_>) -> Result<Self> {
        let dataset = match is_json {
            true if choice == ColumnChoice::default() => from_json(text)?,
            true => {
                return Err(InputError::new(
                    "in a JSON file the target is \"y\" and the inputs are \"x\"; \
                     leave out --target, --inputs and --time",
                ));
            }
            false => from_csv(text, choice)?,
        };
        if dataset.y.len() > limits::ROWS {
            return Err(too_many_rows());
        }
        if dataset.x.dimension() > limits::COLUMNS || dataset.x.values().len() > limits::VALUES {
            return Err(InputError::new(format!(
                "it has more than {} columns or {} cells; use fewer columns",
                limits::COLUMNS,
                limits::VALUES
            )));
        }
        match dataset.y.iter().find(|target| target.abs() > LARGEST) {
            Some(target) => Err(InputError::new(format!(
                "the target {target:e} is too large to fit; scale the targets down"
            ))),
            None => Ok(dataset),
        }
    }

    pub fn x(&self) -> &Points {
        &self.x
    }

    pub fn y(&self) -> &[f64] {
        &self.y
    }
}

fn is_json(path: &Path, text: &str) -> bool {
    path.extension().is_some_and(|name| name == "json") || opens_json(text)
}

fn opens_json(text: &str) -> bool {
    text.trim_start().starts_with(['{', '['])
}

fn inputs_of(document: &json::Value) -> Result<Points> {
    if document.object().is_err() {
        return Err(document.mismatch(r#"an object like {"x": [[0.1], [0.2]], "y": [1.5, 1.7]}"#));
    }
    document.required("x", |x| match Array::read(x)? {
        rows if rows.shape.len() == 2 => rows.into_rows(None, None),
        _ => Err(InputError::new("must be a list of rows; write a single input as [[0.1], [0.2]]")),
    })
}

fn from_json(text: &str) -> Result<Dataset> {
    let document = json::parse(text)?;
    let x = inputs_of(&document)?;
    let y = document.required("y", |y| y.each(json::Value::float))?;
    if y.len() != x.count() {
        let (rows, targets) = (x.count(), y.len());
        let message =
            format!("has length {targets}, but x has {rows} rows; give each row a target");
        return Err(InputError::new(message).at("y"));
    }
    Ok(Dataset::new(x, y))
}

fn from_csv(text: &str, choice: ColumnChoice<'_>) -> Result<Dataset> {
    let bounds = TableLimits {
        // This only stops the reading early, with room for titles. The exact count comes later.
        lines: 2 * limits::ROWS,
        cells: limits::VALUES,
        too_long: too_many_rows,
    };
    let mut table = Table::parse(text, &choice.names(), &bounds)?;
    let columns = table.choose(choice)?;
    table.keep_complete(&columns)?;
    let encoding = Encoding::of(&table, &columns.inputs, choice.time)?;
    let rows = encoding.observations(&table, &columns)?;
    let source = Some(CsvSource { target: columns.target, notes: table.notes });
    Ok(Dataset { source, ..Dataset::new(rows.x, rows.y) })
}

fn too_many_rows() -> InputError {
    InputError::new(format!("it has more than {} rows; use a sample of them", limits::ROWS))
}

#[cfg(test)]
mod tests;
