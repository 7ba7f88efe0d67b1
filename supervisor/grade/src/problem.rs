//! Tells which shape a problem has, and what its own grader would allow it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json::Object;
use crate::program_files::ProgramFiles;

/// Data sets keep the tests in these members, as an object or as its JSON text.
const NESTED: [&str; 4] = ["input_output", "verification_info", "reward_model", "ground_truth"];
const NO_TESTS: &str = "has no tests; it needs `test` with `entry_point`, `test_list`, \
    `assert_case`, `base_input`, `inputs` with `outputs`, or `test_cases`";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shape {
    /// HumanEval's `check(candidate)`.
    Check,
    Asserts,
    /// EvalPlus's inputs.
    Reference,
    /// `inputs`, `outputs` and `fn_name`.
    Calls,
    Stdin,
    Package,
    /// No tests: one execution.
    Run,
}

impl Shape {
    pub fn calls_functions(self) -> bool {
        matches!(self, Self::Check | Self::Asserts | Self::Reference | Self::Calls)
    }
}

/// A way of comparing what a sample gives with what is expected.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Compare {
    Exact,
    Lines,
    Livecodebench,
    Apps,
    Codecontests,
    Kattis,
    /// These three follow from the problem, and cannot be chosen.
    Tests,
    Evalplus,
    Checker,
}

impl FromStr for Compare {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let named = Self::deserialize(Value::from(name)).ok();
        named
            .filter(|it| !matches!(it, Self::Tests | Self::Evalplus | Self::Checker))
            .ok_or("it must be exact, lines, livecodebench, apps, codecontests or kattis")
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Kattis,
    Testlib,
}

pub struct Problem {
    pub shape: Shape,
    /// The JSON object that has the tests, for the evaluator.
    pub tests: String,
    pub cases: usize,
    pub compare: Compare,
    /// `None` if it is to be derived from a package's accepted submissions.
    pub time_limit: Option<f64>,
    pub memory_mib: u32,
    pub output_bytes: Option<u64>,
    /// The code that a completion continues, and the function that it is to define.
    pub prompt: Option<(String, String)>,
    /// Whether its samples may use common modules without importing them.
    pub has_prelude: bool,
    /// That of samples which name none.
    pub language: Option<String>,
    pub checker: Option<(Protocol, ProgramFiles)>,
    pub interactor: Option<(Protocol, ProgramFiles)>,
    /// A package's canonical path.
    pub directory: Option<PathBuf>,
}

/// One source file, or several by their names.
#[derive(Deserialize)]
#[serde(untagged, expecting = "it must be source code, or an object from file names to that")]
enum InlineProgram {
    Source(String),
    Files(BTreeMap<String, String>),
}

impl Problem {
    pub fn new(shape: Shape, tests: String, cases: usize, compare: Compare, seconds: f64) -> Self {
        Self {
            shape,
            tests,
            cases,
            compare,
            time_limit: Some(seconds),
            memory_mib: 2048,
            output_bytes: None,
            prompt: None,
            has_prelude: false,
            language: None,
            checker: None,
            interactor: None,
            directory: None,
        }
    }

    /// The error is the rest of a sentence about the problem.
    pub fn parse(text: &str) -> Result<Self, String> {
        Self::read(&Object::parse(text)?, 0)
    }

    fn read(object: &Object<'_>, depth: usize) -> Result<Self, String> {
        let nested = NESTED.into_iter().find_map(|key| Some((key, object.raw(key)?)));
        let mut problem = match (Self::of_tests(object)?, nested.filter(|_| depth < NESTED.len())) {
            (Some(problem), _) => problem,
            (None, Some((key, raw))) => {
                let decoded =
                    raw.starts_with('"').then(|| object.get::<String>(key)).transpose()?;
                let inner =
                    Object::parse(decoded.as_ref().and_then(|it| it.as_deref()).unwrap_or(raw));
                Self::read(&inner.map_err(|why| format!("has a `{key}` that {why}"))?, depth + 1)?
            }
            (None, None) => return Err(NO_TESTS.into()),
        };
        if problem.compare == Compare::Livecodebench && object.members.contains_key("solutions") {
            problem.compare = Compare::Apps;
        }
        problem.language = object.get("language")?.or(problem.language);
        let inline = |key| -> Result<_, String> {
            let files = object.get(key)?.map(|program| match program {
                InlineProgram::Files(files) => files,
                InlineProgram::Source(text) => {
                    let extension = if text.contains("#include") { "cpp" } else { "py" };
                    [(format!("{key}.{extension}"), text)].into()
                }
            });
            let files = files.map(|it| it.into_iter().map(|(name, text)| (name, text.into())));
            Ok(files.map(|it| (Protocol::Testlib, ProgramFiles(it.collect()))))
        };
        problem.checker = inline("checker")?.or(problem.checker);
        problem.interactor = inline("interactor")?.or(problem.interactor);
        Ok(problem)
    }

    fn of_tests(object: &Object<'_>) -> Result<Option<Self>, String> {
        let new = |shape, cases, compare, seconds| {
            Self::new(shape, object.text.into(), cases, compare, seconds)
        };
        let prompt = || -> Result<_, String> {
            let entry = object.get("entry_point")?.ok_or("has no `entry_point`")?;
            Ok(Some((object.get("prompt")?.unwrap_or_default(), entry)))
        };
        let snippets =
            |key| Ok::<_, String>(object.get::<Vec<String>>(key)?.map_or(0, |it| it.len()));
        Ok(Some(if let base @ 1.. = object.count("base_input")? {
            object.raw("canonical_solution").ok_or("has inputs, but no `canonical_solution`")?;
            // Some of MBPP+'s problems have an empty object there.
            let plus = if object.raw("plus_input") == Some("{}") {
                0
            } else {
                object.count("plus_input")?
            };
            let problem = new(Shape::Reference, base + plus, Compare::Evalplus, 1.0);
            Self { prompt: prompt()?, memory_mib: 4096, ..problem }
        } else if let cases @ 1.. = snippets("test_list")? {
            new(Shape::Asserts, cases, Compare::Tests, 3.0)
        } else if let cases @ 1.. = snippets("assert_case")? {
            new(Shape::Asserts, cases, Compare::Tests, 10.0)
        } else if object.get::<String>("test")?.is_some() {
            Self { prompt: prompt()?, ..new(Shape::Check, 1, Compare::Tests, 3.0) }
        } else if let cases @ 1.. = object.count("inputs")? {
            let outputs = object.count("outputs")?;
            if outputs != cases {
                return Err(format!("has {cases} `inputs`, but {outputs} `outputs`"));
            }
            let shape = object.get::<String>("fn_name")?.map_or(Shape::Stdin, |_| Shape::Calls);
            // Only APPS holds decoded lists.
            let first = object.raw("inputs").unwrap_or_default()[1..].trim_start();
            let compare =
                if first.starts_with('"') { Compare::Livecodebench } else { Compare::Apps };
            Self { has_prelude: true, ..new(shape, cases, compare, 6.0) }
        } else if let cases @ 1.. = object.count("test_cases")? {
            new(Shape::Stdin, cases, Compare::Lines, 5.0)
        } else {
            return Ok(None);
        }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(problem: Value) -> Result<(Shape, usize, Compare), String> {
        Problem::parse(&problem.to_string()).map(|it| (it.shape, it.cases, it.compare))
    }

    #[test]
    fn tests_are_found_where_each_data_set_keeps_them() {
        let io = json!({"inputs": ["1", "2"], "outputs": ["1", "2"], "fn_name": null}).to_string();
        let verl = json!({"reward_model": {"ground_truth": io}});
        assert_eq!(read(verl), Ok((Shape::Stdin, 2, Compare::Livecodebench)));
        let apps = json!({"input_output": io, "solutions": "[]"});
        assert_eq!(read(apps), Ok((Shape::Stdin, 2, Compare::Apps)));
        let calls = json!({"inputs": [[1]], "outputs": [[1]], "fn_name": "f"});
        assert_eq!(read(calls), Ok((Shape::Calls, 1, Compare::Apps)));
        let open_r1 = json!({"verification_info": {"test_cases": [{"input": "", "output": ""}]}});
        assert_eq!(read(open_r1), Ok((Shape::Stdin, 1, Compare::Lines)));
    }

    #[test]
    fn a_problem_that_everything_would_pass_is_refused() {
        assert_eq!(read(json!({"inputs": [], "outputs": []})), Err(NO_TESTS.into()));
        assert_eq!(read(json!({"test_list": []})), Err(NO_TESTS.into()));
        let uneven = read(json!({"inputs": ["1", "2"], "outputs": ["1"]}));
        assert_eq!(uneven, Err("has 2 `inputs`, but 1 `outputs`".into()));
    }
}
