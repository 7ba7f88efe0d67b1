//! A benchmark's own Python, as a child of the evaluator in its jail. It is trusted with the data,
//! but never speaks to the candidate: we build each matrix, and check the record that it returns.

use std::collections::BTreeSet;
use std::env;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Instant;

use jiff::Timestamp;
use parlatory_benchmarks::custom::RawEpisode;
use parlatory_benchmarks::{BenchmarkScript, EpisodeSet, ScoringSpec, Suite, SuiteData};
use parlatory_evaluator_base::array::to_bytes;
use parlatory_evaluator_base::{Bundle, Points, limits, quote};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::record::{FailedEpisode, Measures, Metadata, Scripted, ScriptedScore, loss};
use crate::{Abort, EvaluationRecord, Failure, GramFn, Tier};

/// Names the interpreter in the evaluator's jail.
pub const PYTHON_VARIABLE: &str = "PARLATORY_PYTHON";
/// Where the task directory has the benchmark's files.
pub const DIRECTORY: &str = "benchmark";
/// The Python files that host a benchmark, written to the task directory. The first is run.
pub const RUNTIME: [(&str, &str); 2] = [
    ("benchmark_host.py", include_str!("../../candidate-runtime/evaluator/benchmark_host.py")),
    (
        "parlatory_benchmark.py",
        include_str!("../../candidate-runtime/evaluator/parlatory_benchmark.py"),
    ),
];

pub struct BenchmarkProcess {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Message {
    Episodes(Vec<RawEpisode>),
    Gram(Points),
    Record(Value),
    /// The candidate's failure, which the evaluator did not catch.
    Escaped(String),
    Error(String),
}

/// An evaluator's record, before it is checked. A number that was not finite is `None`.
#[derive(Deserialize)]
struct ReportedRecord {
    candidate_id: String,
    score: Option<f64>,
    negative_log_likelihood: Option<f64>,
    jitter: Option<f64>,
    condition_number: Option<f64>,
    metadata: ReportedMetadata,
}

#[derive(Deserialize)]
struct ReportedMetadata {
    raw_loss: f64,
    split: String,
    protocol_version: u32,
    task_count: usize,
    successful_tasks: usize,
    failed_tasks: usize,
    tasks: Vec<ScriptedScore>,
    failures: Vec<FailedEpisode>,
    #[serde(flatten)]
    extra: Map<String, Value>,
}

/// What an evaluator asked of the candidate.
#[derive(Default)]
struct MatrixRequests {
    matrices: usize,
    failures: usize,
    inputs: Sha256,
}

fn fault(why: impl ToString) -> Abort {
    Abort::Benchmark(why.to_string())
}

impl BenchmarkProcess {
    pub fn start() -> Result<Self, Abort> {
        let mut child = Command::new(env::var_os(PYTHON_VARIABLE).unwrap_or_default())
            .arg(format!("/task/{}", RUNTIME[0].0))
            .current_dir(format!("/task/{DIRECTORY}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .map_err(|error| fault(format_args!("cannot start Python: {error}")))?;
        Ok(Self {
            input: child.stdin.take().expect("it is piped"),
            output: BufReader::new(child.stdout.take().expect("it is piped")),
            child,
        })
    }

    pub fn episodes(&mut self, script: &BenchmarkScript) -> Result<Vec<RawEpisode>, Abort> {
        match self.exchange(&json!({"script": script}), &[])? {
            Message::Episodes(episodes) => Ok(episodes),
            _ => Err(fault("it gave no episodes")),
        }
    }

    /// Scores a kernel by the evaluator of `suite`, which must have one.
    pub fn evaluate(
        &mut self,
        bundle: &Bundle,
        tier: Tier,
        suite: &Suite,
        gram: &mut GramFn<'_>,
    ) -> Result<EvaluationRecord, Failure> {
        let (SuiteData::Episodes(set), Some(rules), Some(script)) =
            (&suite.data, suite.rules(), suite.evaluator())
        else {
            unreachable!("the suite has an evaluator");
        };
        let started = Instant::now();
        let id = bundle.candidate_id();
        let request = json!({
            "script": script,
            "candidate_id": id,
            "bundle": bundle,
            "episodes": set.episodes,
            "scoring": rules.scoring,
            "protocol_version": suite.protocol_id.protocol_version,
        });
        let mut requests = MatrixRequests::default();
        let mut message = self.exchange(&request, &[])?;
        let reported = loop {
            message = match message {
                Message::Gram(x) => self.send_matrix(&x, gram, &mut requests, suite.matrices())?,
                Message::Escaped(why) if requests.failures > 0 => {
                    return Err(Failure::candidate(why));
                }
                Message::Record(record) => break record,
                _ => return Err(fault("it gave no record").into()),
            };
        };

        let refuse = |why: String| fault(format_args!("the record of {}: {why}", script.entry));
        let reported: ReportedRecord =
            serde_path_to_error::deserialize(reported).map_err(|error| {
                refuse(
                    error
                        .to_string()
                        .replace("invalid type: null, expected f64", "it is not finite"),
                )
            })?;
        reported.check(&id, suite, set, &requests).map_err(refuse)?;
        let record = reported.into_record(bundle, tier, suite, &rules.scoring, requests);
        Ok(EvaluationRecord {
            runtime_seconds: started.elapsed().as_secs_f64(),
            ..record.map_err(refuse)?
        })
    }

    fn send_matrix(
        &mut self,
        x: &Points,
        gram: &mut GramFn<'_>,
        requests: &mut MatrixRequests,
        max_matrices: usize,
    ) -> Result<Message, Abort> {
        requests.matrices += 1;
        if requests.matrices > max_matrices {
            return Err(fault(format_args!(
                "it asks for more than {max_matrices} matrices; raise budget.matrices_per_episode"
            )));
        }
        if x.count() > limits::ROWS {
            let limit = limits::ROWS;
            return Err(fault(format_args!("it asks for a matrix of over {limit} rows")));
        }
        requests.inputs.update(to_bytes(x.values()));
        match gram(x) {
            Ok(matrix) => self.exchange(&json!({"rows": x.count()}), matrix.as_slice()),
            Err(failure) => {
                requests.failures += 1;
                self.exchange(&json!({"failure": failure.into_message()?}), &[])
            }
        }
    }

    /// Sends a line and then `numbers`, and reads a line.
    fn exchange(&mut self, line: &Value, numbers: &[f64]) -> Result<Message, Abort> {
        let sent = self
            .input
            .write_all(format!("{line}\n").as_bytes())
            .and_then(|()| self.input.write_all(&to_bytes(numbers)));
        // Read even if the write failed: its last message may say why it exited.
        let mut reply = String::new();
        let read = self.output.read_line(&mut reply);
        match serde_json::from_str(&reply) {
            Ok(Message::Error(why)) => Err(fault(why)),
            Ok(message) if sent.and(read).is_ok() => Ok(message),
            Err(error) if reply.ends_with('\n') => Err(fault(error)),
            _ => {
                let ended = self.child.wait();
                let how = ended.map_or_else(|error| error.to_string(), |status| status.to_string());
                Err(fault(format_args!("Python ended early ({how}); --follow shows the log")))
            }
        }
    }
}

impl ReportedRecord {
    fn check(
        &self,
        id: &str,
        suite: &Suite,
        set: &EpisodeSet,
        requests: &MatrixRequests,
    ) -> Result<(), String> {
        let metadata = &self.metadata;
        let same = |key: &str, found: Value, expected: Value| {
            if found == expected {
                Ok(())
            } else {
                Err(format!("{key} is {found}, and should be {expected}"))
            }
        };
        same("candidate_id", json!(self.candidate_id), json!(id))?;
        same("split", json!(metadata.split), json!(set.split))?;
        let version = json!(suite.protocol_id.protocol_version);
        same("protocol_version", json!(metadata.protocol_version), version)?;
        if self.score.is_none() {
            return Err("score is not finite".to_owned());
        }

        let mut missing: BTreeSet<_> = set.episodes.iter().map(|episode| &episode.name).collect();
        let failed = metadata.failures.iter().map(|row| &row.task);
        let mut names = metadata.tasks.iter().map(|row| &row.task).chain(failed);
        if let Some(name) = names.find(|name| !missing.remove(name)) {
            return Err(format!("the episode {} is unknown, or there twice", quote(name)));
        }
        if let Some(name) = missing.first() {
            return Err(format!("the episode {} is in neither tasks nor failures", quote(name)));
        }
        same("task_count", json!(metadata.task_count), json!(set.episodes.len()))?;
        same("successful_tasks", json!(metadata.successful_tasks), json!(metadata.tasks.len()))?;
        same("failed_tasks", json!(metadata.failed_tasks), json!(metadata.failures.len()))?;
        // One matrix may serve many episodes, or one episode take many.
        if requests.failures > 0 && metadata.failures.is_empty() {
            Err("the candidate failed, but no episode is listed in failures".to_owned())
        } else {
            Ok(())
        }
    }

    fn into_record(
        self,
        bundle: &Bundle,
        tier: Tier,
        suite: &Suite,
        scoring: &ScoringSpec,
        requests: MatrixRequests,
    ) -> Result<EvaluationRecord, String> {
        let metadata = self.metadata;
        let measures = Measures::Scripted(Box::new(Scripted {
            split: suite.split(),
            task_count: metadata.task_count,
            successful_tasks: metadata.successful_tasks,
            failed_tasks: metadata.failed_tasks,
            tasks: metadata.tasks,
            failures: metadata.failures,
            inputs_digest: hex::encode(requests.inputs.finalize()),
            extra: metadata.extra,
        }));
        let declared = loss::declare(scoring, &measures);
        if (metadata.raw_loss - declared.raw_loss).abs() > 1e-9 * declared.raw_loss.abs().max(1.0) {
            return Err(format!(
                "raw_loss is {}, but the weighted mean of the losses, with each failed episode at \
                 the penalty of {}, is {}; dataset.record() computes it",
                metadata.raw_loss, scoring.failure_penalty, declared.raw_loss
            ));
        }
        Ok(EvaluationRecord {
            candidate_id: self.candidate_id,
            score: self.score.unwrap_or_default(),
            negative_log_likelihood: self.negative_log_likelihood.unwrap_or_default(),
            runtime_seconds: 0.0,
            jitter: self.jitter.unwrap_or_default(),
            condition_number: self.condition_number,
            metadata: Metadata {
                declared: Some(declared),
                ..Metadata::new(bundle, tier, &suite.protocol_id, measures)
            },
            created_at: Timestamp::now(),
        })
    }
}
