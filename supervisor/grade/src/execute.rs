//! Runs a program once and judges nothing, for a client that has its own grader.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parlatory_broker::{Call, Execute, Method, ProcessRequest, Reply};
use parlatory_common::{Error, Result, Step};
use parlatory_runner::{BuildError, Cancel, RunOptions};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::grader::{Grader, Source};
use crate::prepared::{Options, Prepared};
use crate::problem::{Compare, Problem, Shape};
use crate::program_files::ProgramFiles;
use crate::verdict::Grade;

const NAME: &str = "run_code";

pub struct Execution {
    pub code: String,
    pub extension: String,
    pub stdin: String,
    /// For the working directory, in base64.
    pub files: BTreeMap<String, String>,
    pub return_files: Vec<String>,
    pub build_seconds: f64,
    pub options: Options,
}

/// Its output and its files are untrusted.
#[derive(Default)]
pub struct Executed {
    pub was_built: bool,
    pub build_error: Option<String>,
    /// Of the build, if that failed.
    pub timed_out: bool,
    /// `None` unless it ended by itself.
    pub returncode: Option<i32>,
    pub stdout: String,
    pub stderr: String,
    /// In base64.
    pub files: BTreeMap<String, String>,
    pub wall_seconds: f64,
    pub cpu_seconds: f64,
    pub dropped_payloads: u64,
}

#[derive(Deserialize)]
struct ProcessResult {
    status: String,
    returncode: Option<i32>,
    stdout: Data,
    stderr: Data,
    files: Vec<ReturnedFile>,
}

#[derive(Deserialize)]
struct ReturnedFile {
    path: String,
    content: Data,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Data {
    Text(String),
    Base64 { data: String },
}

impl Data {
    fn bytes(self) -> Vec<u8> {
        match self {
            Self::Text(text) => text.into(),
            Self::Base64 { data } => BASE64_STANDARD.decode(data).unwrap_or_default(),
        }
    }
}

impl Grader<'_> {
    pub fn execute(&self, execution: Execution, cancel: &Cancel) -> Result<Executed> {
        let Execution { code, extension, stdin, files, return_files, build_seconds, options } =
            execution;
        let files = files
            .into_iter()
            .map(|(path, data)| (path, json!({"encoding": "base64", "data": data})));
        let files: Value = files.collect();
        let request =
            json!({"stdin": stdin, "files": files, "return_files": return_files}).to_string();
        // The broker would blame the evaluator for what is the client's mistake.
        let checked = ProcessRequest::parse(Method::Execute, &request.clone().into_bytes().into());
        let Some(ProcessRequest::Execute(checked)) =
            checked.map_err(|why| Error::invalid(NAME.as_ref(), why))?
        else {
            unreachable!("it is a call of execute");
        };
        let language =
            self.languages.of_entrypoint(&Path::new("program").with_extension(&extension));
        let was_built = self.languages.get(language).is_some_and(|row| !row.build.is_empty());
        let source = with_imports(code, extension, checked);

        let problem = Problem::new(Shape::Run, request, 1, Compare::Exact, 10.0);
        let problem = Prepared::new(self, NAME, problem, &options, false)?;
        let seen = RefCell::new(None);
        let observer = |call: &Call| {
            seen.replace(Some((call.reply.clone(), call.cost.unwrap_or_default())));
            ControlFlow::Continue(())
        };
        let options = RunOptions {
            observer: Some(&observer),
            build_seconds: Some(build_seconds),
            cancel: cancel.clone(),
            ..RunOptions::default()
        };
        let finished = self.run(&problem, NAME, &source, options)?;
        let dropped_payloads =
            Grade::of(&problem, &finished.record, &finished.results)?.dropped_payloads;
        let executed = Executed { was_built, dropped_payloads, ..Executed::default() };
        let (body, cost) = match (finished.record.build_error(), seen.into_inner()) {
            (Some(message), _) => {
                let timed_out = BuildError::is_timeout(message);
                return Ok(Executed { build_error: Some(message.into()), timed_out, ..executed });
            }
            (None, Some((Reply::Result(body), cost))) => (body, cost),
            _ => {
                return Err(Error::host(
                    "run a program",
                    finished.record.reason.unwrap_or_default(),
                ));
            }
        };
        let step = "read a program's result";
        let result: ProcessResult = serde_json::from_slice(&body.plain().step(step)?).step(step)?;
        let text = |data: Data| String::from_utf8_lossy(&data.bytes()).into_owned();
        let note = match &*result.status {
            "out_of_memory" => "\nMemoryError: the program passed its memory limit\n",
            "output_limit" => "\nthe program printed more than 32 MiB\n",
            _ => "",
        };
        let files = result
            .files
            .into_iter()
            .map(|it| (it.path, BASE64_STANDARD.encode(it.content.bytes())));
        Ok(Executed {
            timed_out: result.status == "timeout",
            returncode: result.returncode,
            stdout: text(result.stdout),
            stderr: text(result.stderr) + note,
            files: files.collect(),
            wall_seconds: cost.wall.as_secs_f64(),
            cpu_seconds: cost.cpu.as_secs_f64(),
            ..executed
        })
    }
}

/// A program does not lie in its working directory, so the files that it may import go beside it too.
fn with_imports(code: String, extension: String, request: Execute) -> Source {
    let importable = match &*extension {
        "c" | "cpp" => &[".h", ".hpp"][..],
        "py" => &[".py"],
        "js" => &[".js", ".json"],
        _ => &[],
    };
    let files = request
        .files
        .into_iter()
        .filter(|(path, _)| importable.iter().any(|it| path.ends_with(it)));
    let mut files: BTreeMap<_, _> = files.map(|(path, bytes)| (path, bytes.to_vec())).collect();
    if files.is_empty() {
        return Source::Text { extension, bytes: code.into() };
    }
    files.insert(format!("program.{extension}"), code.into());
    Source::Files(ProgramFiles(files))
}
