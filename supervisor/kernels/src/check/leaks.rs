//! Can held-out rows, or query targets, reach a fit?

use std::collections::{BTreeSet, HashSet};

use parlatory_benchmarks::Split;
use parlatory_benchmarks::custom::RawEpisode;
use parlatory_evaluator::EvaluationRecord;
use parlatory_evaluator::record::Measures;
use parlatory_evaluator_base::Points;
use serde_json::{Value, json};

use super::{CheckResult, Checker, Verdict, failed, in_sample, passed};
use crate::auxiliary::invalid;

/// Fewer different rows than this may well occur twice by chance.
const MIN_COPIED_ROWS: usize = 8;

impl Checker<'_> {
    pub(super) fn check_splits_disjoint(&self) -> CheckResult {
        if self.episodes.is_empty() {
            return in_sample();
        }
        let groups = |split| self.protocol.groups(split).into_iter().collect::<BTreeSet<_>>();
        let reuses_train =
            !groups(Split::Train).is_empty() && groups(Split::Train) == groups(Split::Validation);
        for (&split, episodes) in &self.episodes {
            let declared = groups(split);
            let is_stray = |episode: &RawEpisode| !declared.contains(episode.group.as_str());
            if let Some(index) = episodes.iter().position(is_stray).filter(|_| !declared.is_empty())
            {
                return failed(format_args!(
                    "episode {index} of {split} is of a group that the manifest does not give it"
                ));
            }
            if self.protocol.custom().is_some() {
                self.protocol.suite_of(split, episodes).map_err(invalid(self.protocol))?;
            }
        }
        let [train, validation, test] = Split::ALL;
        let mut warning = None;
        for (earlier, later) in [(train, validation), (train, test), (validation, test)] {
            let (seen, held_out) = (&self.episodes[&earlier], &self.episodes[&later]);
            let repeats = if reuses_train && later == validation {
                held_out.iter().position(|episode| seen.contains(episode))
            } else if groups(earlier).is_disjoint(&groups(later)) {
                let seen =
                    seen.iter().flat_map(|episode| fit_rows(episode).chain(query_rows(episode)));
                let seen: HashSet<_> = seen.collect();
                if let Some(count) = copies(held_out, &seen) {
                    warning.get_or_insert(format!(
                        "{count} rows of {later} are in {earlier} too, with the same inputs and \
                         target; if they are copies, delete them and start again"
                    ));
                }
                held_out.iter().position(|episode| is_copied(episode, &seen))
            } else {
                return failed(format_args!("{earlier} and {later} share a group"));
            };
            if let Some(index) = repeats {
                return failed(format_args!(
                    "episode {index} of {later} asks for rows that {earlier} has too; \
                     look for a group under two names, or a seed that ignores the split"
                ));
            }
        }
        if let Some(warning) = warning {
            return Ok((Verdict::Warning, warning));
        }
        let [train, validation, test] = Split::ALL.map(|split| self.episodes[&split].len());
        passed(format_args!(
            "{train} train, {validation} validation and {test} test episodes{}",
            if reuses_train { "; validation has the train groups, as declared" } else { "" }
        ))
    }

    pub(super) fn check_queries_hidden(&self) -> CheckResult {
        if self.episodes.is_empty() {
            return in_sample();
        }
        for (split, episodes) in &self.episodes {
            let is_fitted = |episode: &RawEpisode| is_copied(episode, &fit_rows(episode).collect());
            if let Some(index) = episodes.iter().position(is_fitted) {
                return failed(format_args!(
                    "episode {index} of {split} has its query rows among its fit rows; keep them apart"
                ));
            }
        }
        let (suite, controls) = self.train()?;
        // Set every target to the first, so that class labels remain valid.
        let changed = self.train_with(|targets| {
            if targets.iter().all(|&y| y == targets[0]) {
                targets.iter_mut().for_each(|y| *y = -*y)
            } else {
                *targets = vec![targets[0]; targets.len()]
            }
        })?;
        let mut pairs = suite.episodes().iter().zip(changed.episodes());
        if pairs.any(|(before, after)| before.x != after.x || before.fit_y != after.fit_y) {
            return failed("changing the query targets changed the scaled inputs or fit targets");
        }
        let fits = |suite| self.measure(&controls.smooth, suite, fitted);
        let (before, after) = (fits(&suite)?, fits(&changed)?);
        if before != after {
            return failed(
                "changing the query targets changed the points that the kernel gets, or a fitted \
                 value; scale, tune and fit on the fit rows alone",
            );
        }
        if !before.iter().any(|(_, fits)| fits.iter().all(Value::is_null)) {
            passed("other query targets leave the scaling and every fit as they were")
        } else {
            Ok((
                Verdict::Warning,
                "the evaluator does not say what it fitted, so only the kernel's points could be \
             compared; put its fitted values under \"fit\" in each episode's row"
                    .to_owned(),
            ))
        }
    }
}

/// A row's inputs and target, as bits.
type Row = Vec<u64>;

fn rows<'a>(x: &'a Points, y: &'a [f64]) -> impl Iterator<Item = Row> + 'a {
    let bits = |(x, y): (&[f64], &f64)| x.iter().chain([y]).map(|value| value.to_bits()).collect();
    x.iter().zip(y).map(bits)
}

fn fit_rows(episode: &RawEpisode) -> impl Iterator<Item = Row> {
    rows(&episode.fit_x, &episode.fit_y)
}

fn query_rows(episode: &RawEpisode) -> impl Iterator<Item = Row> {
    rows(&episode.query_x, &episode.query_y)
}

/// Whether all its query rows are in `known`. Labels and coarse scores repeat by chance, so its
/// targets must be mostly distinct.
fn is_copied(episode: &RawEpisode, known: &HashSet<Row>) -> bool {
    let targets: HashSet<_> = episode.query_y.iter().map(|y| y.to_bits()).collect();
    targets.len() >= MIN_COPIED_ROWS.max(episode.query_y.len() / 2)
        && query_rows(episode).all(|row| known.contains(&row))
}

/// How many query rows of `episodes` are in `known`, unless chance could explain them.
fn copies(episodes: &[RawEpisode], known: &HashSet<Row>) -> Option<usize> {
    let asked = episodes.iter().flat_map(query_rows);
    let copies: HashSet<_> = asked.filter(|row| known.contains(row)).collect();
    let targets: HashSet<_> = copies.iter().map(|row| row.last()).collect();
    (targets.len() >= MIN_COPIED_ROWS).then_some(copies.len())
}

/// The fitted values in a record: overall, and for each episode.
fn fitted(record: EvaluationRecord) -> (Value, Vec<Value>) {
    let (points, each) = match &record.metadata.measures {
        Measures::Episodes(all) => {
            let fits = all.tasks.iter().map(|row| json!([row.amplitude, row.noise, row.train_nll]));
            (None, fits.collect())
        }
        Measures::Scripted(all) => {
            let fits = all.tasks.iter().map(|row| json!(row.extra.get("fit")));
            (Some(&all.inputs_digest), fits.collect())
        }
        Measures::InSample { .. } => (None, Vec::new()),
    };
    (json!([points, record.jitter, record.negative_log_likelihood]), each)
}
