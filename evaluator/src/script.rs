//! A benchmark's own Python, as a child of the evaluator in its jail. It is trusted with the data,
//! but never speaks to the candidate: we build each matrix, and check the record that it returns.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::Instant;
use std::{env, io};

use jiff::Timestamp;
use parlatory_benchmarks::custom::RawEpisode;
use parlatory_benchmarks::{EpisodeSet, Script, Suite, Terms, Work};
use parlatory_evaluator_base::array::to_bytes;
use parlatory_evaluator_base::{Bundle, Points, limits, quote};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::record::{FailedEpisode, Measures, Metadata, Scripted, ScriptedScore, loss};
use crate::{Abort, EvaluationRecord, Failure, Gram, Tier};

/// Names the interpreter in the evaluator's jail.
pub const PYTHON_VARIABLE: &str = "PARLATORY_PYTHON";
/// Where the task directory has the benchmark's files.
pub const DIRECTORY: &str = "benchmark";
/// Our side of it, which goes into the task directory too. The first is run.
pub const RUNTIME: [(&str, &str); 2] = [
    (
        "benchmark_host.py",
        include_str!("../../candidate-runtime/evaluator/benchmark_host.py"),
    ),
    (
        "parlatory_benchmark.py",
        include_str!("../../candidate-runtime/evaluator/parlatory_benchmark.py"),
    ),
];

pub struct Host {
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

/// An evaluator's record, before it is believed. A number that was not finite is `None`.
#[derive(Deserialize)]
struct Claim {
    candidate_id: String,
    score: Option<f64>,
    negative_log_likelihood: Option<f64>,
    jitter: Option<f64>,
    condition_number: Option<f64>,
    metadata: ClaimedMetadata,
}

#[derive(Deserialize)]
struct ClaimedMetadata {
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
struct Asked {
    matrices: usize,
    failures: usize,
    inputs: Sha256,
}

fn fault(why: impl ToString) -> Abort {
    Abort::Benchmark(why.to_string())
}

impl Host {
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

    pub fn episodes(&mut self, script: &Script) -> Result<Vec<RawEpisode>, Abort> {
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
        gram: &mut Gram<'_>,
    ) -> Result<EvaluationRecord, Failure> {
        let (Work::Episodes(set), Some(rules), Some(script)) =
            (&suite.work, suite.rules(), suite.evaluator())
        else {
            unreachable!("the suite has an evaluator");
        };
        let (started, id) = (Instant::now(), bundle.candidate_id());
        let order = json!({
            "script": script,
            "candidate_id": id,
            "bundle": bundle,
            "episodes": set.episodes,
            "scoring": rules.terms,
            "protocol_version": suite.stamp.protocol_version,
        });
        let mut asked = Asked::default();
        let mut message = self.exchange(&order, &[])?;
        let claim = loop {
            message = match message {
                Message::Gram(x) => self.answer(&x, gram, &mut asked, suite.matrices())?,
                Message::Escaped(why) if asked.failures > 0 => return Err(Failure::candidate(why)),
                Message::Record(record) => break record,
                _ => return Err(fault("it gave no record").into()),
            };
        };

        let refuse = |why: String| fault(format_args!("the record of {}: {why}", script.entry));
        let claim: Claim = serde_path_to_error::deserialize(claim).map_err(|error| {
            refuse(
                error
                    .to_string()
                    .replace("invalid type: null, expected f64", "it is not finite"),
            )
        })?;
        claim.check(&id, suite, set, &asked).map_err(refuse)?;
        let record = claim.into_record(bundle, tier, suite, &rules.terms, asked);
        Ok(EvaluationRecord {
            runtime_seconds: started.elapsed().as_secs_f64(),
            ..record.map_err(refuse)?
        })
    }

    fn answer(
        &mut self,
        x: &Points,
        gram: &mut Gram<'_>,
        asked: &mut Asked,
        most: usize,
    ) -> Result<Message, Abort> {
        asked.matrices += 1;
        if asked.matrices > most {
            return Err(fault(format_args!(
                "it asks for more than {most} matrices; raise budget.matrices_per_episode"
            )));
        }
        if x.count() > limits::ROWS {
            let limit = limits::ROWS;
            return Err(fault(format_args!(
                "it asks for a matrix of over {limit} rows"
            )));
        }
        asked.inputs.update(to_bytes(x.values()));
        match gram(x) {
            Ok(matrix) => self.exchange(&json!({"rows": x.count()}), matrix.as_slice()),
            Err(failure) => {
                asked.failures += 1;
                self.exchange(&json!({"failure": failure.verdict()?}), &[])
            }
        }
    }

    /// Sends a line and then `numbers`, and reads a line.
    fn exchange(&mut self, line: &Value, numbers: &[f64]) -> Result<Message, Abort> {
        let sent = (self.input.write_all(format!("{line}\n").as_bytes()))
            .and_then(|()| self.input.write_all(&to_bytes(numbers)));
        // Its last words may say why it no longer listens.
        let mut reply = String::new();
        let read = self.output.read_line(&mut reply);
        match serde_json::from_str(&reply) {
            Ok(Message::Error(why)) => Err(fault(why)),
            Ok(message) if sent.and(read).is_ok() => Ok(message),
            Err(error) if reply.ends_with('\n') => Err(fault(error)),
            _ => {
                let ended: io::Result<_> = self.child.wait();
                let how = ended.map_or_else(|error| error.to_string(), |status| status.to_string());
                Err(fault(format_args!(
                    "Python ended early ({how}); --follow shows the log"
                )))
            }
        }
    }
}

impl Claim {
    fn check(
        &self,
        id: &str,
        suite: &Suite,
        set: &EpisodeSet,
        asked: &Asked,
    ) -> Result<(), String> {
        let claimed = &self.metadata;
        let same = |key: &str, found: Value, expected: Value| {
            if found == expected {
                Ok(())
            } else {
                Err(format!("{key} is {found}, and should be {expected}"))
            }
        };
        same("candidate_id", json!(self.candidate_id), json!(id))?;
        same("split", json!(claimed.split), json!(set.split))?;
        let version = json!(suite.stamp.protocol_version);
        same("protocol_version", json!(claimed.protocol_version), version)?;
        if self.score.is_none() {
            return Err("score is not finite".to_owned());
        }

        let mut due = set
            .episodes
            .iter()
            .map(|episode| &episode.name)
            .collect::<BTreeSet<_>>();
        let failed = claimed.failures.iter().map(|row| &row.task);
        let mut names = claimed.tasks.iter().map(|row| &row.task).chain(failed);
        if let Some(name) = names.find(|name| !due.remove(name)) {
            return Err(format!(
                "the episode {} is unknown, or there twice",
                quote(name)
            ));
        }
        if let Some(name) = due.first() {
            return Err(format!(
                "the episode {} is in neither tasks nor failures",
                quote(name)
            ));
        }
        same(
            "task_count",
            json!(claimed.task_count),
            json!(set.episodes.len()),
        )?;
        same(
            "successful_tasks",
            json!(claimed.successful_tasks),
            json!(claimed.tasks.len()),
        )?;
        same(
            "failed_tasks",
            json!(claimed.failed_tasks),
            json!(claimed.failures.len()),
        )?;
        // One matrix may serve many episodes, or one episode take many.
        if asked.failures > 0 && claimed.failures.is_empty() {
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
        terms: &Terms,
        asked: Asked,
    ) -> Result<EvaluationRecord, String> {
        let claimed = self.metadata;
        let measures = Measures::Scripted(Box::new(Scripted {
            split: suite.split(),
            task_count: claimed.task_count,
            successful_tasks: claimed.successful_tasks,
            failed_tasks: claimed.failed_tasks,
            tasks: claimed.tasks,
            failures: claimed.failures,
            inputs_digest: hex::encode(asked.inputs.finalize()),
            extra: claimed.extra,
        }));
        let declared = loss::declare(terms, &measures);
        if (claimed.raw_loss - declared.raw_loss).abs() > 1e-9 * declared.raw_loss.abs().max(1.0) {
            return Err(format!(
                "raw_loss is {}, but the weighted mean of the losses, with each failed episode at \
                 the penalty of {}, is {}; dataset.record() computes it",
                claimed.raw_loss, terms.failure_penalty, declared.raw_loss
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
                ..Metadata::new(bundle, tier, &suite.stamp, measures)
            },
            created_at: Timestamp::now(),
        })
    }
}
