//! SandboxFusion's `/run_code`: its request, and its reply.

use std::collections::BTreeMap;
use std::time::Duration;

use parlatory_common::{Result, excerpt};
use parlatory_grade::{Executed, Execution, Grader, Options};
use parlatory_runner::Cancel;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::service::invalid;

/// verl gives up after both timeouts and ten seconds more. This leaves it one of those.
const MARGIN_SECONDS: f64 = 9.0;

/// Unknown members are ignored, as they are there.
#[derive(Deserialize)]
pub struct RunCode {
    code: String,
    language: String,
    stdin: Option<String>,
    #[serde(default = "ten")]
    compile_timeout: f64,
    #[serde(default = "ten")]
    run_timeout: f64,
    #[serde(rename = "memory_limit_MB")]
    memory_limit_mb: Option<i64>,
    files: Option<BTreeMap<String, Option<String>>>,
    fetch_files: Option<Vec<String>>,
}

fn ten() -> f64 {
    10.0
}

impl RunCode {
    /// How long it may wait for a worker, and still have its whole time before verl gives up.
    pub fn patience(&self) -> Duration {
        let unused = if self.language == "python" { self.compile_timeout } else { 0.0 };
        Duration::from_secs_f64(MARGIN_SECONDS - 1.0 + unused.clamp(0.0, 10.0))
    }

    /// Also gives how many payloads were past the budget.
    pub fn run(&self, grader: &Grader<'_>, cancel: &Cancel) -> Result<(Value, Option<u64>)> {
        let unknown =
            || invalid(format!("language: this server has no {}", excerpt(&self.language)));
        let (_, extension) = grader.language(&self.language).ok_or_else(unknown)?;
        let relative = |path: &str| path.trim_start_matches("./").to_owned();
        let files = self
            .files
            .iter()
            .flatten()
            .filter_map(|(path, it)| Some((relative(path), it.clone()?)));
        let memory_mib =
            self.memory_limit_mb.filter(|it| *it > 0).map(|it| it.clamp(16, 1 << 30) as u32);
        let execution = Execution {
            code: self.code.clone(),
            extension: extension.into(),
            stdin: self.stdin.clone().unwrap_or_default(),
            files: files.collect(),
            return_files: self.fetch_files.iter().flatten().map(|it| relative(it)).collect(),
            build_seconds: self.compile_timeout.max(0.0),
            options: Options {
                time_limit: Some(self.run_timeout),
                memory_mib,
                ..Options::default()
            },
        };
        let mut executed = grader.execute(execution, cancel)?;
        // A client looks for each file under the name that it gave.
        let files = self.fetch_files.iter().flatten();
        executed.files = files
            .filter_map(|it| Some((it.clone(), executed.files.remove(&relative(it))?)))
            .collect();
        Ok((reply(&executed), Some(executed.dropped_payloads)))
    }
}

fn reply(executed: &Executed) -> Value {
    let Executed { was_built, build_error, timed_out, returncode, .. } = executed;
    let build = was_built.then(|| {
        let timed_out = *timed_out && build_error.is_some();
        json!({
            "status": if timed_out { "TimeLimitExceeded" } else { "Finished" },
            "execution_time": 0.0,
            "return_code": (!timed_out).then_some(u8::from(build_error.is_some())),
            "stdout": "",
            "stderr": build_error.as_deref().unwrap_or_default(),
        })
    });
    let run = build_error.is_none().then(|| {
        json!({
            "status": if *timed_out { "TimeLimitExceeded" } else { "Finished" },
            "execution_time": executed.wall_seconds,
            "cpu_time": executed.cpu_seconds,
            // Running out of memory has no status of its own there.
            "return_code": returncode.or((!timed_out).then_some(1)),
            "stdout": executed.stdout,
            "stderr": executed.stderr,
        })
    });
    let status = if *returncode == Some(0) { "Success" } else { "Failed" };
    envelope(status, "", json!(build), json!(run), json!(executed.files))
}

/// The reply for a failure of the host.
pub fn sandbox_error(message: &str) -> Value {
    envelope("SandboxError", message, Value::Null, Value::Null, json!({}))
}

fn envelope(status: &str, message: &str, build: Value, run: Value, files: Value) -> Value {
    json!({
        "status": status,
        "message": message,
        "compile_result": build,
        "run_result": run,
        "executor_pod_name": null,
        "files": files,
    })
}
