//! Which columns of a table are the inputs, the target, the group and the time.

use std::collections::{HashMap, HashSet};

use parlatory_evaluator_base::{InputError, Result, quote};

use crate::table::{INDEX, Table};

/// What people and programs call a column that numbers the rows, in lower case.
const INDEX_NAMES: [&str; 13] = [
    INDEX,
    "idx",
    "id",
    "row",
    "rowid",
    "rownames",
    "row.names",
    "obs",
    "no",
    "no.",
    "nr",
    "#",
    "...1",
];

/// The role of each column.
#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    pub inputs: Vec<String>,
    pub target: String,
    pub group: Option<String>,
    /// It may be an input too.
    pub time: Option<String>,
}

/// The columns that the user named.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ColumnChoice<'a> {
    pub inputs: Option<&'a [String]>,
    pub target: Option<&'a str>,
    pub group: Option<&'a str>,
    pub time: Option<&'a str>,
}

impl<'a> ColumnChoice<'a> {
    pub fn names(&self) -> Vec<&'a str> {
        let inputs = self.inputs.into_iter().flatten().map(String::as_str);
        inputs.chain([self.target, self.group, self.time].into_iter().flatten()).collect()
    }
}

impl Columns {
    pub fn names(&self) -> Vec<&str> {
        let others = self.group.iter().chain(&self.time);
        let all = self.inputs.iter().chain([&self.target]).chain(others);
        all.map(String::as_str).collect()
    }
}

impl Table {
    /// Fills in the defaults: the target is the last column other than the group and the time, and
    /// the inputs are all except the target, the group and an index.
    pub fn choose(&mut self, choice: ColumnChoice<'_>) -> Result<Columns> {
        let find = |name: Option<&str>| name.map(|name| self.named(name)).transpose();
        let (group, time) = (find(choice.group)?, find(choice.time)?);
        let is_apart = |column: &usize| [group, time].contains(&Some(*column));
        let last = self.columns().iter().copied().rfind(|column| !is_apart(column));
        let Some(target) = find(choice.target)?.or(last) else {
            return Err(self.on_first_line("no column is left to be the target"));
        };
        let inputs = match choice.inputs {
            Some(names) => names.iter().map(|name| self.named(name)).collect::<Result<_>>()?,
            None => self.default_inputs(target, group, time)?,
        };
        if inputs.contains(&target) || is_apart(&target) {
            return Err(InputError::new(format!(
                "the target {} is an input, the group or the time too; name another target",
                quote(self.name(target))
            )));
        }
        if self.has_header() && self.heading(target).is_empty() {
            return Err(self.unnamed(target));
        }
        let name = |column| self.name(column).to_owned();
        Ok(Columns {
            inputs: inputs.into_iter().map(name).collect(),
            target: name(target),
            group: group.map(name),
            time: time.map(name),
        })
    }

    fn default_inputs(
        &mut self,
        target: usize,
        group: Option<usize>,
        time: Option<usize>,
    ) -> Result<Vec<usize>> {
        let rest = self.columns().iter().copied().filter(|&it| it != target && Some(it) != group);
        let (indices, mut inputs): (Vec<_>, Vec<_>) =
            rest.partition(|&column| Some(column) != time && self.is_index(column));
        match (&indices[..], &inputs[..]) {
            ([], []) => {
                return Err(self.on_first_line(
                    "there is only one column to use; give an input and a target, \
                     with a comma, a semicolon or a tab between them",
                ));
            }
            // The user can have meant nothing else.
            (_, []) => inputs = indices,
            _ => {
                for column in indices {
                    self.notes.push(format!(
                        "the column {} numbers the rows, so it is no input; --inputs can name it",
                        quote(self.name(column))
                    ));
                }
            }
        }
        let is_unnamed = |&&column: &&usize| column > 0 && self.heading(column).is_empty();
        match inputs.iter().find(is_unnamed) {
            Some(&column) if self.has_header() => Err(self.unnamed(column)),
            _ => Ok(inputs),
        }
    }

    /// Whether a column only tells the rows apart. Its values alone cannot show that, since days
    /// and doses also count up.
    fn is_index(&self, column: usize) -> bool {
        let name = self.heading(column).to_lowercase();
        if !self.has_header() {
            return false;
        }
        if (name.is_empty() && column == 0) || name.starts_with("unnamed: ") {
            return self.dates(column, false) == Ok(None);
        }
        // R calls its row names X when it reads them back.
        if self.heading(column) == "X" && column == 0 {
            return self.cells(column).zip(1..).all(|(cell, row)| cell.parse() == Ok(row));
        }
        let mut seen = HashSet::new();
        let is_key = |cell| seen.insert(cell) && !str::contains(cell, ['.', ',']);
        let is_id = ["_id", " id"].iter().any(|end| name.ends_with(end));
        (INDEX_NAMES.contains(&name.as_str()) || is_id)
            && self.cells(column).all(is_key)
            && self.dates(column, false) == Ok(None)
    }

    fn unnamed(&self, column: usize) -> InputError {
        self.on_first_line(format!("column {} has no name; name it, or delete it", column + 1))
    }

    /// Leaves out the rows that lack a value in one of the `columns`, and notes how many.
    pub fn keep_complete(&mut self, columns: &Columns) -> Result<()> {
        let names = columns.inputs.iter().chain([&columns.target]).chain(&columns.time);
        let used: Vec<_> = names.map(|name| self.named(name)).collect::<Result<_>>()?;
        let group = columns.group.as_ref().map(|name| self.named(name)).transpose()?;
        self.drop_incomplete(&used, group)?;
        for &column in &used[..columns.inputs.len()] {
            self.notes.extend(self.odd_category(column));
        }
        Ok(())
    }

    /// Points out a category that may be a misspelling: it occurs once, or in another case too.
    fn odd_category(&self, column: usize) -> Option<String> {
        if !self.holds_text(column) || self.dates(column, false) != Ok(None) {
            return None;
        }
        let labels = self.labels(column).ok()?;
        let mut alike = HashMap::<_, Vec<_>>::new();
        for label in &labels {
            alike.entry(label.to_lowercase()).or_default().push(label);
        }
        let is_odd = |label: &String| {
            let alike = &alike[&label.to_lowercase()];
            alike.len() == 1 || alike[0] != label
        };
        let place = self.place(labels.iter().position(is_odd)?, column);
        Some(format!(
            "the category at {place} occurs once, or also in another case; check its spelling"
        ))
    }
}
