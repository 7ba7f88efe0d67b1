//! A task's search runs, best first. It reads nothing that is sealed.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::Setting;
use crate::audit::{Audit, Stored, Summary};
use crate::error::Result;
use crate::record::{self, Outcome};
use crate::store::{Book, Code, Store};
use crate::task::{Mode, Plane};

pub struct Ranking {
    /// Correct ones first, then by score, then oldest first.
    pub runs: Vec<Ranked>,
    pub left_out: BTreeMap<LeftOut, u64>,
    /// The task's files that differ from those of the newest [`LeftOut::Changed`] run.
    pub changed_files: Option<String>,
    /// Each program's best correct run, whatever the contract and `task.md` said at the time.
    correct: HashMap<String, (f64, String)>,
}

/// A completed production run of the present task and evaluator.
#[derive(Serialize)]
pub struct Ranked {
    /// From 1.
    pub rank: usize,
    pub run_id: String,
    pub program: String,
    pub program_digest: String,
    pub correct: bool,
    pub score: f64,
    /// An object. As text it takes a fraction of the memory, and a ranking holds every run's.
    pub metrics: Box<RawValue>,
    pub faults: u64,
    pub started_at: Timestamp,
}

/// Why a search run is not ranked. The first that applies is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeftOut {
    OtherTask,
    Changed,
    Smoke,
    Qualification,
    Running,
    NotCompleted,
}

impl Ranking {
    pub fn of(store: &Store, setting: &Setting) -> Result<Self> {
        let (view, present) = setting.survey(Plane::Search)?;
        let mut ranking = Self {
            runs: Vec::new(),
            left_out: BTreeMap::new(),
            changed_files: None,
            correct: HashMap::new(),
        };
        let mut newest_changed = None;
        let audit = Audit::open(store, &[Book::Search])?;
        audit.summaries(|run| {
            let theirs = run.fingerprint.as_ref();
            let unscored = match (run.mode, run.outcome) {
                (Mode::Smoke, _) => Some(LeftOut::Smoke),
                (Mode::Qualification, _) => Some(LeftOut::Qualification),
                (_, None) => Some(LeftOut::Running),
                (_, Some(Outcome::Completed)) => None,
                _ => Some(LeftOut::NotCompleted),
            };
            if unscored.is_none() && theirs.is_some_and(|theirs| theirs.matches(&present)) {
                ranking.note_if_correct(&run);
            }
            // This digest covers the contract and the search data, but nothing of the final plane,
            // which a search host may not have.
            let reason = match theirs {
                _ if run.digests.evaluator == view.digest => unscored,
                Some(theirs) if theirs.shares_task_with(&present) => {
                    newest_changed = Some(run.run_id.clone());
                    Some(LeftOut::Changed)
                }
                _ => Some(LeftOut::OtherTask),
            };
            match reason {
                Some(reason) => *ranking.left_out.entry(reason).or_default() += 1,
                None => ranking.runs.push(ranked(run)),
            }
        })?;

        // Adding zero makes -0 tie with 0.
        let by_score = |a: &Ranked, b: &Ranked| (b.score + 0.0).total_cmp(&(a.score + 0.0));
        (ranking.runs).sort_by(|a, b| b.correct.cmp(&a.correct).then(by_score(a, b)));
        for (run, rank) in ranking.runs.iter_mut().zip(1..) {
            run.rank = rank;
        }
        if let Some(id) = newest_changed {
            ranking.changed_files = changed_files(&view.code, &audit.find(&id)?);
        }
        Ok(ranking)
    }

    /// The id of the program's best correct production run on the present evaluator and data.
    pub fn correct_run(&self, program_digest: &str) -> Option<&str> {
        self.correct.get(program_digest).map(|(_, id)| id.as_str())
    }

    fn note_if_correct(&mut self, run: &Summary) {
        let (best, score) = (self.correct.get(&run.digests.program), score(run));
        if run.correct == Some(true) && best.is_none_or(|(best, _)| score > *best) {
            let entry = (score, run.run_id.clone());
            self.correct.insert(run.digests.program.clone(), entry);
        }
    }
}

/// Names the files in which a task differs from what `run` saw of it, if the store can tell.
/// Resources show as the contract, which holds their hashes.
pub(crate) fn changed_files(now: &Code, run: &Stored) -> Option<String> {
    let files = run.evaluator_code().ok()?;
    let then = files
        .iter()
        .filter_map(|file| Some((&file.path, file.payload()?)));
    let names = now.differences(&then.collect());
    (!names.is_empty()).then(|| crate::name_some(names))
}

fn score(run: &Summary) -> f64 {
    (run.metrics.as_ref().and_then(record::score)).unwrap_or(f64::NEG_INFINITY)
}

fn ranked(run: Summary) -> Ranked {
    Ranked {
        rank: 0,
        score: score(&run),
        run_id: run.run_id,
        program: run.program,
        program_digest: run.digests.program,
        correct: run.correct == Some(true),
        metrics: to_raw_value(&run.metrics.unwrap_or_default()).expect("it was JSON"),
        faults: run
            .unlisted_exceptions
            .saturating_add(run.faults.len() as u64),
        started_at: run.started_at,
    }
}

/// What follows a number of runs.
impl fmt::Display for LeftOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OtherTask => "of other tasks",
            Self::Changed => "of another version of the task or its evaluator",
            Self::Smoke => "in smoke mode",
            Self::Qualification => "in qualification mode",
            Self::Running => "still running",
            Self::NotCompleted => "that did not complete",
        })
    }
}
