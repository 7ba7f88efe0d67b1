//! A task's search runs, best first. It reads nothing that is sealed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;

use jiff::Timestamp;
use parlatory_audit::{Format1, RunReader, RunSummary, StoredRun};
use parlatory_common::Result;
use parlatory_record::languages::PYTHON;
use parlatory_record::{Conditions, Mode, Outcome, Plane, ScoringLimits};
use parlatory_runner::find_toolchain;
use parlatory_store::{EvaluatorFiles, Partition};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::context::TaskContext;

#[derive(Default)]
pub struct Ranking {
    /// Those of one set of conditions: correct ones first, then by score, then oldest first.
    pub runs: Vec<RankedRun>,
    /// The conditions of those runs, if there are any.
    pub conditions: Option<ConditionSet>,
    /// The completed production runs of the present task under each other set.
    pub other_sets: Vec<ConditionSet>,
    pub left_out: BTreeMap<Exclusion, u64>,
    /// The task's files that differ from those of the newest [`Exclusion::Changed`] run.
    pub changed_files: Option<String>,
    /// Each program's best correct run, whatever its conditions were apart from evaluator and data.
    correct: HashMap<String, (f64, String)>,
}

pub struct ConditionSet {
    /// What `--conditions` takes.
    pub id: String,
    pub runs: usize,
    /// How it differs from what a run would have now, under this command's policy and Python.
    pub differences: Vec<String>,
}

/// A completed production run of the present task and evaluator.
#[derive(Serialize)]
pub struct RankedRun {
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
    /// The digest of its conditions.
    pub conditions: String,
    pub language: String,
    /// The digest of its toolchain. Null for Python, which the conditions cover.
    pub toolchain: Option<String>,
}

/// Why a search run is not ranked. The first that applies is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exclusion {
    OtherTask,
    Changed,
    Smoke,
    Qualification,
    Running,
    NotCompleted,
    OtherToolchain,
}

/// The runs under one set of conditions, oldest first.
struct Group {
    conditions: Conditions,
    runs: Vec<RankedRun>,
}

impl Ranking {
    /// Ranks the runs under the conditions whose id starts with `wanted`. The default is those that
    /// a run would have now, or else the most similar that has runs.
    pub fn of(context: &TaskContext, wanted: Option<&str>) -> Result<Self> {
        let (view, fingerprint) = context.view_and_fingerprint(Plane::Search)?;
        // Nothing is run, so a host that lacks the artifacts can still rank.
        let bundle = context.bundle().ok().flatten();
        let (present, _) = context.conditions(Plane::Search, &view, bundle.as_deref());
        let mut ranking = Self::default();
        let mut groups = BTreeMap::new();
        let mut newest_changed = None;
        let mut format_1 = Format1::default();
        let reader = RunReader::open(&context.store, &[Partition::Search])?;
        reader.summaries(|mut run| {
            let theirs = run.fingerprint.clone();
            let exclusion = exclusion(&run);
            if exclusion.is_none() && theirs.as_ref().is_some_and(|it| it.matches(&fingerprint)) {
                ranking.note_if_correct(&run);
            }
            let conditions = match (run.conditions.take(), &theirs) {
                (None, Some(theirs)) if theirs.evaluator == present.evaluator => {
                    let derived = format_1.conditions(&run.digests, || reader.find(&run.run_id))?;
                    derived.map(|it| assume_present(it, &present))
                }
                (recorded, _) => recorded,
            };
            let of_this_task = conditions
                .filter(|it| (&it.evaluator, &it.data) == (&present.evaluator, &present.data));
            let reason = match (of_this_task, exclusion) {
                (Some(conditions), None) => {
                    let run = ranked(run, &conditions);
                    let group = groups.entry(run.conditions.clone());
                    group.or_insert(Group { conditions, runs: Vec::new() }).runs.push(run);
                    return Ok(());
                }
                (Some(_), Some(reason)) => reason,
                (None, _) if theirs.is_some_and(|it| it.shares_task_with(&fingerprint)) => {
                    newest_changed = Some(run.run_id);
                    Exclusion::Changed
                }
                (None, _) => Exclusion::OtherTask,
            };
            *ranking.left_out.entry(reason).or_default() += 1;
            Ok(())
        })?;
        if let Some(id) = newest_changed {
            ranking.changed_files = changed_files(&view.code, &reader.find(&id)?);
        }

        let mut groups: Vec<Group> = groups.into_values().collect();
        groups.sort_by_key(|group| Reverse(group.preference(&present)));
        let describe = |group: &Group| group.describe(&present, context, &reader);
        ranking.other_sets = groups.iter().map(describe).collect::<Result<_>>()?;
        if let Some(index) = choose(&ranking.other_sets, wanted, context)? {
            ranking.conditions = Some(ranking.other_sets.remove(index));
            ranking.runs = groups.swap_remove(index).runs;
            ranking.keep_one_toolchain_each(context);
        }
        // Adding zero makes -0 tie with 0.
        let by_score = |a: &RankedRun, b: &RankedRun| (b.score + 0.0).total_cmp(&(a.score + 0.0));
        ranking.runs.sort_by(|a, b| b.correct.cmp(&a.correct).then(by_score(a, b)));
        for (run, rank) in ranking.runs.iter_mut().zip(1..) {
            run.rank = rank;
        }
        Ok(ranking)
    }

    /// The id of the program's best correct production run on the present evaluator and data, under
    /// the ranked conditions if it has one there.
    pub(crate) fn correct_run(&self, program_digest: &str) -> Option<&str> {
        let ranked = self.best_run(program_digest).filter(|run| run.correct);
        let other = || self.correct.get(program_digest).map(|(_, id)| id);
        ranked.map(|run| &run.run_id).or_else(other).map(String::as_str)
    }

    /// The program's best ranked run, correct or not.
    pub(crate) fn best_run(&self, program_digest: &str) -> Option<&RankedRun> {
        self.runs.iter().find(|run| run.program_digest == program_digest)
    }

    /// Languages are ranked together, but each under one toolchain: this host's if that has runs, or
    /// else that of the newest run. So is a program that has run as two languages.
    fn keep_one_toolchain_each(&mut self, context: &TaskContext) {
        let count = self.runs.len();
        let mut used = BTreeMap::<_, Vec<_>>::new();
        for run in &self.runs {
            used.entry(run.language.clone()).or_default().extend(run.toolchain.clone());
        }
        for (language, toolchains) in
            used.iter().filter(|(_, all)| all.iter().any(|it| *it != all[0]))
        {
            let present = find_toolchain(&context.policy, language, Some(&context.store));
            let present = present.ok().map(|it| it.digest).filter(|it| toolchains.contains(it));
            let chosen = present.as_ref().or(toolchains.last());
            self.runs.retain(|run| run.language != *language || run.toolchain.as_ref() == chosen);
        }
        let others = self.runs.iter().filter(|run| run.toolchain.is_some());
        let newest: HashMap<_, _> =
            others.map(|run| (run.program_digest.clone(), run.language.clone())).collect();
        self.runs
            .retain(|run| newest.get(&run.program_digest).is_none_or(|it| *it == run.language));
        if self.runs.len() < count {
            self.left_out.insert(Exclusion::OtherToolchain, (count - self.runs.len()) as u64);
        }
    }

    fn note_if_correct(&mut self, run: &RunSummary) {
        let best = self.correct.get(&run.digests.program);
        let score = score(run);
        if run.correct == Some(true) && best.is_none_or(|(best, _)| score > *best) {
            let entry = (score, run.run_id.clone());
            self.correct.insert(run.digests.program.clone(), entry);
        }
    }
}

impl Group {
    /// The greatest is ranked by default.
    fn preference(&self, present: &Conditions) -> impl Ord + use<> {
        let is_present = self.conditions.digest == present.digest;
        let has_limits = self.conditions.limits == present.limits;
        let newest = self.runs.last().map(|run| run.started_at);
        (is_present, has_limits, self.runs.len(), newest)
    }

    fn describe(
        &self,
        present: &Conditions,
        context: &TaskContext,
        reader: &RunReader,
    ) -> Result<ConditionSet> {
        let mut differences = Vec::new();
        if self.conditions.limits != present.limits {
            let compute = context.task.contract.plane(Plane::Search).compute;
            let limits = |policy| ScoringLimits::of(policy, compute, None);
            let policy = reader.find(&self.runs[0].run_id)?.header.policy;
            differences = limits(&policy).differences(&limits(&context.policy));
        }
        differences.extend(self.conditions.differences(present).map(Into::into));
        Ok(ConditionSet { id: self.conditions.id().to_owned(), runs: self.runs.len(), differences })
    }
}

/// The index of the set that is `wanted`, or of the first.
fn choose(
    sets: &[ConditionSet],
    wanted: Option<&str>,
    context: &TaskContext,
) -> Result<Option<usize>> {
    let Some(wanted) = wanted else {
        return Ok((!sets.is_empty()).then_some(0));
    };
    let digits = wanted.trim_start_matches("blake3:").to_ascii_lowercase();
    let is_it = |index: &usize| {
        sets[*index].id.starts_with(&digits) || digits.starts_with(&sets[*index].id)
    };
    match (0..sets.len()).filter(is_it).collect::<Vec<_>>()[..] {
        [index] => Ok(Some(index)),
        ref found => Err(context.invalid(format!(
            "has {} sets of conditions whose id starts with {wanted:?}; `parlatory rank` lists them",
            found.len()
        ))),
    }
}

/// Format 1 did not hash these, and ranked its runs even if they had changed.
fn assume_present(derived: Conditions, present: &Conditions) -> Conditions {
    let conditions = Conditions {
        editable_packages: present.editable_packages.clone(),
        public_artifacts: present.public_artifacts.clone(),
        ..derived
    };
    conditions.with_digest()
}

fn exclusion(run: &RunSummary) -> Option<Exclusion> {
    match (run.mode, run.outcome) {
        (Mode::Smoke, _) => Some(Exclusion::Smoke),
        (Mode::Qualification, _) => Some(Exclusion::Qualification),
        (_, None) => Some(Exclusion::Running),
        (_, Some(Outcome::Completed)) => None,
        _ => Some(Exclusion::NotCompleted),
    }
}

/// Names the files in which a task differs from what `run` saw of it, if the store can tell.
/// Resources show as the contract, which holds their hashes.
pub(crate) fn changed_files(now: &EvaluatorFiles, run: &StoredRun) -> Option<String> {
    let files = run.evaluator_code().ok()?;
    let then = files.iter().filter(|file| file.path != crate::run::HIDDEN_NAMES);
    let then = then.filter_map(|file| Some((&file.path, file.payload()?)));
    let names = now.differences(&then.collect());
    (!names.is_empty()).then(|| parlatory_common::name_some(names))
}

fn score(run: &RunSummary) -> f64 {
    run.metrics.as_ref().and_then(parlatory_record::score).unwrap_or(f64::NEG_INFINITY)
}

fn ranked(run: RunSummary, conditions: &Conditions) -> RankedRun {
    let runtime = run.runtimes.candidate.as_ref();
    RankedRun {
        language: runtime.map_or(PYTHON, |it| &it.language).to_owned(),
        toolchain: runtime.and_then(|it| it.own_toolchain()).map(|it| it.digest.clone()),
        conditions: conditions.digest.clone(),
        rank: 0,
        score: score(&run),
        run_id: run.run_id,
        program: run.program,
        program_digest: run.digests.program,
        correct: run.correct == Some(true),
        metrics: to_raw_value(&run.metrics.unwrap_or_default()).expect("it was JSON"),
        faults: run.unlisted_exceptions.saturating_add(run.faults.len() as u64),
        started_at: run.started_at,
    }
}

/// What follows a number of runs.
impl fmt::Display for Exclusion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OtherTask => "of other tasks",
            Self::Changed => "of another version of the task or its evaluator",
            Self::Smoke => "in smoke mode",
            Self::Qualification => "in qualification mode",
            Self::Running => "still running",
            Self::NotCompleted => "that did not complete",
            Self::OtherToolchain => {
                "under another toolchain than the ranked runs of their language"
            }
        })
    }
}
