//! Samples and their problems, as a batch.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parlatory_audit::{RunIndex, StoredRun};
use parlatory_common::{Error, Result, excerpt};
use parlatory_record::Mode;
use parlatory_runner::batch::Batch;
use parlatory_runner::{RunOptions, Runner, Turn};
use parlatory_runtime::Interpreter;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::grader::{Grader, Source};
use crate::json::{Object, id_text};
use crate::lines::Lines;
use crate::prepared::{Options, Prepared};
use crate::samples::{Given, Samples};
use crate::verdict::{Grade, Verdict};

/// What a command asks to be graded, and how.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sources {
    pub problems: PathBuf,
    pub samples: Vec<PathBuf>,
    /// The problem and the language of the samples that name none.
    pub task_id: Option<String>,
    pub language: Option<String>,
    pub checker: Option<PathBuf>,
    pub interactor: Option<PathBuf>,
    pub options: Options,
}

enum Problems {
    Package(Value, Arc<Prepared>),
    /// With each problem's id and index, by the text of that id.
    Lines(Lines, HashMap<String, (Value, usize)>),
}

pub struct GradeBatch<'a> {
    pub(crate) grader: Grader<'a>,
    pub(crate) sources: Sources,
    problems: Problems,
    samples: Samples,
    /// The lines of the problems' file that cannot be read.
    pub unreadable: Vec<Error>,
    /// `None` unless the batch resumes, since it takes a pass over the store.
    index: Option<RunIndex>,
}

/// A sample that was understood. Grading it may still have failed.
pub struct Graded {
    pub task_id: Value,
    pub label: String,
    /// Its JSON, unless it is a file.
    pub line: Option<String>,
    pub grade: Result<Grade>,
}

pub(crate) struct Item {
    pub given: Given,
    task_id: Value,
    pub ready: Result<(Arc<Prepared>, Source)>,
}

impl<'a> GradeBatch<'a> {
    pub fn new(
        runner: &'a Runner,
        interpreter: Interpreter,
        mut sources: Sources,
        resume: bool,
    ) -> Result<Self> {
        // A package is for the evaluator to see.
        let problems = Some(&sources.problems).filter(|it| !it.is_dir());
        let own = [problems, sources.checker.as_ref(), sources.interactor.as_ref()];
        let private: Vec<_> = own.into_iter().flatten().chain(&sources.samples).cloned().collect();
        let grader = Grader::new(runner, interpreter, &private);
        let grader = grader.with_checkers([&sources.checker, &sources.interactor])?;
        let temporary = runner.session().path();
        let samples = Samples::open(&sources.samples, &grader.languages, temporary)?;
        let mut unreadable = Vec::new();
        let problems = if sources.problems.is_dir() {
            let package = grader.package(&sources.problems, &sources.options)?;
            // Slurm's jobs must not derive limits of their own.
            sources.options.time_limit = Some(package.time_limit);
            let name = package.problem.directory.as_ref().and_then(|it| it.file_name());
            Problems::Package(name.unwrap_or_default().to_string_lossy().into(), package)
        } else {
            let lines = Lines::open(&sources.problems, temporary)?;
            let ids = ids(&lines, &mut unreadable)?;
            Problems::Lines(lines, ids)
        };
        let index = resume.then(|| RunIndex::of(runner.store())).transpose()?;
        Ok(Self { grader, sources, problems, samples, unreadable, index })
    }

    pub fn problem_count(&self) -> usize {
        match &self.problems {
            Problems::Package(..) => 1,
            Problems::Lines(_, ids) => ids.len(),
        }
    }

    /// Whether a malformed line never was a sample, so that no score lacks it.
    pub fn is_stray(&self, index: usize) -> bool {
        self.samples.is_stray(index)
    }

    /// An error means that the sample is malformed.
    pub(crate) fn item(&self, index: usize) -> Result<Item> {
        let given = self.samples.get(index, self.sources.language.as_ref())?;
        let invalid = |message: String| Error::invalid(given.sample.label.as_ref(), message);
        let (task_id, problem) = match &self.problems {
            Problems::Package(id, package) => (id.clone(), Ok(Arc::clone(package))),
            Problems::Lines(lines, ids) => {
                let (id, at) =
                    match given.task_id.as_ref().map(id_text).or(self.sources.task_id.clone()) {
                        Some(id) => ids.get(&id).ok_or_else(|| {
                            invalid(format!(
                                "is for {}, which {} lacks",
                                excerpt(&id),
                                lines.path.display()
                            ))
                        })?,
                        None => {
                            ids.values().next().filter(|_| ids.len() == 1).ok_or_else(|| {
                                invalid(
                            "names none of the problems; give it a `task_id`, or use --task-id"
                                .into(),
                        )
                            })?
                        }
                    };
                let (name, options) = (id_text(id), &self.sources.options);
                (
                    id.clone(),
                    lines.read(*at).and_then(|it| self.grader.problem(&name, &it, options)),
                )
            }
        };
        let ready = problem
            .and_then(|it| self.grader.source(&it, &given.sample).map(|source| (it, source)));
        Ok(Item { given, task_id, ready })
    }
}

/// A problem without an id is known by its position, from 0.
fn ids(lines: &Lines, unreadable: &mut Vec<Error>) -> Result<HashMap<String, (Value, usize)>> {
    let mut ids = HashMap::new();
    for index in 0..lines.len() {
        let read = |text: String| {
            Object::parse(&text).map(|it| it.id()).map_err(|why| lines.invalid(index, why))
        };
        match lines.read(index).and_then(read).map(|id| id.unwrap_or(index.into())) {
            Err(error) => unreadable.push(error),
            Ok(id) => {
                if let Some((id, other)) = ids.insert(id_text(&id), (id, index)) {
                    let message =
                        format!("has the id {id}, as line {} has; change one", lines.number(other));
                    return Err(lines.invalid(index, message));
                }
            }
        }
    }
    if ids.is_empty() { Err(unreadable.swap_remove(0)) } else { Ok(ids) }
}

impl Item {
    fn graded(self, grade: impl FnOnce(&Prepared, &Source, &str) -> Result<Grade>) -> Graded {
        let Given { sample, line, .. } = self.given;
        let grade =
            self.ready.and_then(|(problem, source)| grade(&problem, &source, &sample.label));
        Graded { task_id: self.task_id, label: sample.label, line, grade }
    }

    pub fn graded_by(self, run: &StoredRun) -> Graded {
        self.graded(|problem, _, _| Grade::of(problem, &run.record, &run.results()?))
    }
}

impl Batch for GradeBatch<'_> {
    type Output = Graded;

    fn count(&self) -> usize {
        self.samples.count
    }

    fn earlier(&self, index: usize) -> Result<Option<Graded>> {
        let item = self.item(index)?;
        let (Some(runs), Ok((problem, source))) = (&self.index, &item.ready) else {
            return Ok(None);
        };
        let label = &item.given.sample.label;
        let digests = self.grader.digests(label, source)?;
        let run = runs.find_run(&problem.conditions, &digests, Mode::Production, label)?;
        // A model repeats itself, and each sample is to have a record of its own.
        let run = run.filter(|it| it.record.program == *label);
        Ok(run.map(|run| item.graded_by(&run)).filter(|it| it.grade.is_ok()))
    }

    fn run(&self, index: usize) -> Result<Graded> {
        self.grade(index, None)
    }

    fn run_in_turn(&self, index: usize, turn: &Turn<'_>) -> Result<Graded> {
        self.grade(index, Some(turn))
    }
}

impl GradeBatch<'_> {
    fn grade(&self, index: usize, turn: Option<&Turn<'_>>) -> Result<Graded> {
        Ok(self.item(index)?.graded(|problem, source, label| {
            let options = RunOptions { turn, ..RunOptions::default() };
            let finished = self.grader.run(problem, label, source, options)?;
            Grade::of(problem, &finished.record, &finished.results)
        }))
    }
}

impl Graded {
    /// The sample as human-eval's results file has it: its own members, `result` and `passed`.
    pub fn result_line(&self, grade: &Grade) -> String {
        let result = match (grade.verdict, &grade.failure) {
            (Verdict::TimeLimit, _) => "timed out".into(),
            (verdict, Some(failure)) if failure.detail.is_empty() => format!("failed: {verdict}"),
            (_, Some(failure)) => format!("failed: {}", failure.detail),
            (_, None) => "passed".into(),
        };
        let file =
            || serde_json::json!({"task_id": self.task_id, "sample": self.label}).to_string();
        let line = self.line.clone().unwrap_or_else(file);
        let mut members = Object::parse(&line).expect("it has been read before").members;
        let added = [Value::from(result), grade.passed.into()].map(|it| it.to_string());
        members.extend(
            ["result", "passed"].map(String::from).into_iter().zip(added.iter().map(|it| &**it)),
        );
        let members = members.into_iter().map(|(key, raw)| format!("{}: {raw}", Value::from(key)));
        format!("{{{}}}\n", members.collect::<Vec<_>>().join(", "))
    }
}
