//! What a worker does with a request.

use std::path::PathBuf;
use std::sync::Arc;

use parlatory_common::{Error, Result, Step};
use parlatory_grade::{Code, Compare, Form, Grader, Options, Sample, StoreGrowth};
use parlatory_runner::Cancel;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::run_code::RunCode;

/// Carries out a command line, such as that of `run`, with the resident runner.
pub type Commands<'a> = dyn Fn(&[String], &Cancel) -> Result<Value> + Sync + 'a;

pub enum Job {
    Grade(GradeRequest),
    RunCode(RunCode),
    Command(Vec<String>),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GradeRequest {
    code: String,
    /// An object, or its JSON as a string, which may then hold NaN.
    problem: Option<Box<RawValue>>,
    /// A path, which only the pool's own parent may give.
    pub package: Option<PathBuf>,
    language: Option<String>,
    #[serde(default)]
    form: Form,
    compare: Option<Compare>,
    time_limit: Option<f64>,
    memory_mib: Option<u32>,
    #[serde(default)]
    stop_early: bool,
}

pub struct Service<'a> {
    /// Gives the grader for Python's packages as they are now.
    pub grader: &'a (dyn Fn() -> Result<Arc<Grader<'a>>> + Sync),
    pub commands: &'a Commands<'a>,
    pub growth: StoreGrowth,
    /// Shows the user a line.
    pub notify: fn(&str),
}

impl Service<'_> {
    pub fn work(&self, job: Job, cancel: &Cancel) -> Result<Value> {
        let attempt = || match &job {
            Job::Grade(request) => self.grade(request, cancel),
            Job::RunCode(request) => request.run(&*(self.grader)()?, cancel),
            Job::Command(words) => Ok(((self.commands)(words, cancel)?, None)),
        };
        // A fork server that has died is found out by its next jail, and there is one for each role.
        let retry = |earlier| match earlier {
            Err(Error::Jail(_)) => attempt(),
            other => other,
        };
        let (answer, dropped_payloads) = retry(retry(attempt()))?;
        if let Some(notice) = dropped_payloads.and_then(|it| self.growth.count(it)) {
            (self.notify)(&notice);
        }
        Ok(answer)
    }

    /// Also gives how many payloads were past the budget.
    fn grade(&self, request: &GradeRequest, cancel: &Cancel) -> Result<(Value, Option<u64>)> {
        let GradeRequest { compare, time_limit, memory_mib, stop_early, form, .. } = *request;
        let options = Options { compare, time_limit, memory_mib, stop_early };
        let grader = (self.grader)()?;
        let (task_id, problem) = match (&request.problem, &request.package) {
            (Some(raw), None) => {
                let text = serde_json::from_str::<String>(raw.get());
                grader.named_problem(text.as_deref().unwrap_or(raw.get()), &options)?
            }
            (None, Some(path)) => (Value::Null, grader.package(path, &options)?),
            _ => return Err(invalid("needs a `problem`")),
        };
        let code =
            Code::Text { text: request.code.clone(), form, language: request.language.clone() };
        let grade = grader.grade(&problem, &Sample { label: "the sample".into(), code }, cancel)?;
        let mut answer = serde_json::to_value(&grade).step("write a grade")?;
        answer["task_id"] = task_id;
        Ok((answer, Some(grade.dropped_payloads)))
    }
}

pub fn invalid(message: impl Into<String>) -> Error {
    Error::invalid("the request".as_ref(), message)
}

/// An error names the member that is wrong.
pub fn parse<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    let json = parlatory_grade::without_lone_surrogates(json);
    let parsed = serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(&json));
    parsed.map_err(|error| {
        invalid(error.to_string().trim_start_matches(".: ").chars().take(300).collect::<String>())
    })
}
