//! The samples that a command names: lines of JSON, and source files.

use std::path::{Path, PathBuf};

use parlatory_common::{Result, unreadable};
use parlatory_record::Languages;
use serde_json::Value;

use crate::code::Form;
use crate::grader::{Code, Sample};
use crate::json::Object;
use crate::lines::Lines;

/// Where a line may have its code. The first that it has counts, as in EvalPlus.
const KEYS: [(&str, Form); 5] = [
    ("solution", Form::Solution),
    ("completion", Form::Completion),
    ("code", Form::Completion),
    ("response", Form::Completion),
    ("generation", Form::Completion),
];

enum Operand {
    Program(PathBuf),
    Lines(Lines),
}

pub struct Samples {
    /// Each with the index of its first sample.
    operands: Vec<(usize, Operand)>,
    pub count: usize,
}

pub struct Given {
    pub sample: Sample,
    pub task_id: Option<Value>,
    /// Its JSON, unless it is a file.
    pub line: Option<String>,
}

impl Samples {
    pub fn open(paths: &[PathBuf], languages: &Languages, temporary: &Path) -> Result<Self> {
        let mut samples = Self { operands: Vec::new(), count: 0 };
        for path in paths {
            let is_file = path.metadata().map_err(|error| unreadable(path, error))?.is_file();
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let is_json = name.contains("json") || name.ends_with(".gz") || name.ends_with(".txt");
            // A file with some other extension is in a language that we lack, and is told so.
            let is_source =
                languages.of_file(path).is_some() || is_file && name.contains('.') && !is_json;
            let (count, operand) = match is_source || path.is_dir() {
                true => (1, Operand::Program(path.clone())),
                false => Lines::open(path, temporary).map(|it| (it.len(), Operand::Lines(it)))?,
            };
            samples.operands.push((samples.count, operand));
            samples.count += count;
        }
        Ok(samples)
    }

    /// The operand that has a sample, and its index there.
    fn find(&self, index: usize) -> (&Operand, usize) {
        let (first, operand) =
            &self.operands[self.operands.partition_point(|it| it.0 <= index) - 1];
        (operand, index - first)
    }

    /// Whether it is a line with no trace of a sample, as one of a log is.
    pub fn is_stray(&self, index: usize) -> bool {
        let (Operand::Lines(lines), index) = self.find(index) else { return false };
        let mut keys = KEYS.iter().map(|it| it.0).chain(["task_id"]);
        lines.read(index).is_ok_and(|line| {
            !line.starts_with('{') && !keys.any(|key| line.contains(&format!("\"{key}\"")))
        })
    }

    pub fn get(&self, index: usize, language: Option<&String>) -> Result<Given> {
        let (lines, index) = match self.find(index) {
            (Operand::Lines(lines), index) => (lines, index),
            (Operand::Program(path), _) => {
                let sample =
                    Sample { label: path.display().to_string(), code: Code::Path(path.clone()) };
                return Ok(Given { sample, task_id: None, line: None });
            }
        };
        let line = lines.read(index)?;
        let read = || -> Result<_, String> {
            let object = Object::parse(&line)?;
            let member = |key: &str| object.members.get(key);
            // pandas writes NaN for a value that is missing.
            let has =
                |(key, _): &(&str, _)| member(key).is_some_and(|it| !["null", "NaN"].contains(it));
            let has_failed =
                KEYS.iter().any(|it| member(it.0).is_some()) || object.raw("error").is_some();
            let (text, form) = match KEYS.into_iter().find(has) {
                Some((key, form)) => (object.get(key)?.unwrap_or_default(), form),
                // It counts, as a response without code.
                None if has_failed => (String::new(), Form::Response),
                None => return Err("has no `completion` or `solution`".into()),
            };
            let language = object.get("language")?.or(language.cloned());
            Ok((Code::Text { text, form, language }, object.id()))
        };
        let (code, task_id) = read().map_err(|why| lines.invalid(index, why))?;
        let label = format!("{}: line {}", lines.path.display(), lines.number(index));
        Ok(Given { sample: Sample { label, code }, task_id, line: Some(line) })
    }
}
