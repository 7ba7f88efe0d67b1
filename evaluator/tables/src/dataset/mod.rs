//! Data files: Kernaut's JSON, or a CSV table.

use std::path::Path;

use parlatory_evaluator_base::Result;
use parlatory_evaluator_base::array::Array;
use parlatory_evaluator_base::{FileError, InputError, Points, file, json, limits};
use serde::{Deserialize, Serialize};

use crate::table::{LARGEST, Table, TableLimits};
use crate::{CsvFile, Inputs};

/// Finite inputs, and one finite target for each.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Dataset {
    x: Points,
    y: Vec<f64>,
    /// The heading of the target's column. No score depends on it.
    #[serde(skip)]
    pub target: Option<String>,
}

impl Dataset {
    pub fn new(x: Points, y: Vec<f64>) -> Self {
        assert_eq!(x.count(), y.len(), "each row has a target");
        Self { x, y, target: None }
    }

    /// `target` names a CSV file's target column; by default it is the last.
    pub fn load(path: &Path, target: Option<&str>) -> Result<Self, FileError> {
        file::parse(path, limits::DATA_BYTES, |text| Self::read(text, is_json(path, text), target))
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
        CsvFile::parse(path, &text, &which.names())?.inputs(which)
    }

    pub fn parse(text: &str, target: Option<&str>) -> Result<Self> {
        Self::read(text, opens_json(text), target)
    }

    fn read(text: &str, is_json: bool, target: Option<&str>) -> Result<Self> {
        let dataset = match (is_json, target) {
            (true, None) => from_json(text)?,
            (true, Some(_)) => {
                return Err(InputError::new(
                    "in a JSON file the target is \"y\"; leave out --target",
                ));
            }
            (false, _) => from_csv(text, target)?,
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

fn from_csv(text: &str, target: Option<&str>) -> Result<Dataset> {
    let bounds = TableLimits {
        // This only stops the reading early, with room for titles. The exact count comes later.
        lines: 2 * limits::ROWS,
        cells: limits::VALUES,
        too_long: too_many_rows,
    };
    let table = Table::parse(text, target.as_slice(), &bounds)?;
    let (inputs, target) = table.inputs_and_target(None, target, &[])?;
    let all = table.numbers(&[&inputs[..], &[target]].concat(), None)?;
    let x = all.iter().flat_map(|row| &row[..inputs.len()]).copied();
    Ok(Dataset {
        x: Points::new(inputs.len(), x.collect()),
        y: all.iter().map(|row| row[inputs.len()]).collect(),
        target: table.has_header().then(|| table.name(target).into()),
    })
}

fn too_many_rows() -> InputError {
    InputError::new(format!("it has more than {} rows; use a sample of them", limits::ROWS))
}

#[cfg(test)]
mod tests;
