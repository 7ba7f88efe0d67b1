//! Checks JSON files against closed schemas, and gathers every problem on the way.
//!
//! No tree is built. A [`Field`] is a slice of the file, split only when a rule looks inside it.
//! That keeps big integers exact, shows repeated keys, and bounds memory by the file's size.
//! serde_json does the parsing. Its derived readers are not used, because they stop at the first
//! problem and return nothing of a broken file.

mod field;
mod object;
mod path;
mod split;
mod syntax;

use std::cell::RefCell;
use std::path::PathBuf;

pub use field::Field;
pub(crate) use object::Object;
use parlatory_common::Problem;
use path::JsonPath;
pub use split::JsonString;

/// Nobody reads further than this, and a hostile file could hold millions.
const MAX_PROBLEMS: usize = 1000;

/// Collects the problems of one JSON file.
pub struct Validator {
    file: PathBuf,
    problems: RefCell<Vec<Problem>>,
}

impl Validator {
    pub fn new(file: impl Into<PathBuf>) -> Self {
        Self { file: file.into(), problems: RefCell::default() }
    }

    /// The file's top-level value, which is absent if `bytes` are not JSON.
    pub fn root<'a>(&'a self, bytes: &'a [u8]) -> Field<'a> {
        let json = syntax::check(&self.file, bytes)
            .map_err(|problem| self.problems.borrow_mut().push(problem));
        Field::new(self, JsonPath::default(), json.ok())
    }

    pub(crate) fn into_problems(self) -> Vec<Problem> {
        let full = self.is_full();
        let mut problems = self.problems.into_inner();
        if full {
            let message = format!("checking stopped at {MAX_PROBLEMS} problems; fix these first");
            problems.push(Problem::new(self.file, message));
        }
        problems
    }

    fn add(&self, place: &JsonPath, message: String) {
        if !self.is_full() {
            let problem = Problem::new(&self.file, message).at(place);
            self.problems.borrow_mut().push(problem);
        }
    }

    fn is_full(&self) -> bool {
        self.problems.borrow().len() >= MAX_PROBLEMS
    }
}
