//! Tests a benchmark for leaks and other mistakes. It scores on train only, archives nothing, and
//! quotes no held-out value.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fmt;

use parlatory_engine::Error;
use parlatory_evaluator::baseline::Yardsticks;
use parlatory_evaluator::benchmark::custom::RawEpisode;
use parlatory_evaluator::benchmark::{Protocol, Split, Suite, Work};
use parlatory_evaluator::record::Measures;
use parlatory_evaluator::{Baseline, Bundle, CheckName, EvaluationRecord, Points};
use serde::Serialize;
use serde_json::{Value, json};

use crate::baselines::Baselines;
use crate::errands::invalid;
use crate::{Examiner, Result, Submission};

/// By what share of its score a sensible kernel must beat one that knows nothing.
const MARGIN: f64 = 0.01;
/// Fewer different rows than this may well occur twice by chance.
const TELLING_ROWS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Passed,
    Warning,
    Failed,
    /// The benchmark has nothing that it applies to.
    Skipped,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub verdict: Verdict,
    pub detail: String,
}

type Outcome = Result<(Verdict, String)>;
type Test<'a> = fn(&Subject<'a>) -> Outcome;

struct Subject<'a> {
    examiner: &'a Examiner,
    protocol: &'a Protocol,
    /// Empty for a plain dataset.
    episodes: BTreeMap<Split, Vec<RawEpisode>>,
}

/// Makes every check, and tells of each as it ends. An error means that there are no episodes to
/// check, or that the host failed.
pub fn check(
    examiner: &Examiner,
    protocol: &Protocol,
    tell: &mut dyn FnMut(Finding),
) -> Result<()> {
    let splits = Split::ALL
        .into_iter()
        .filter(|_| protocol.dataset().is_none());
    let episodes = splits.map(|split| Ok((split, examiner.raw_episodes(protocol, split)?)));
    let subject = Subject {
        examiner,
        protocol,
        episodes: episodes.collect::<Result<_>>()?,
    };
    let tests: [(_, Test<'_>); _] = [
        ("episodes_reproduce", Subject::reproduces),
        ("splits_are_apart", Subject::is_apart),
        ("better_scores_higher", Subject::ranks),
        ("bad_candidate_is_rejected", Subject::rejects),
        ("failure_is_penalised", Subject::penalises),
        ("query_targets_are_unseen", Subject::hides_queries),
        ("terms_are_stated", Subject::states),
    ];
    for (name, test) in tests {
        let (verdict, detail) = match test(&subject) {
            Err(Error::Invalid(why)) => (Verdict::Failed, why.to_string()),
            outcome => outcome?,
        };
        tell(Finding {
            name,
            verdict,
            detail,
        });
    }
    Ok(())
}

fn passed(detail: impl fmt::Display) -> Outcome {
    Ok((Verdict::Passed, detail.to_string()))
}

fn failed(detail: impl fmt::Display) -> Outcome {
    Ok((Verdict::Failed, detail.to_string()))
}

fn in_sample() -> Outcome {
    Ok((
        Verdict::Skipped,
        "it is scored in-sample, and has no episodes".to_owned(),
    ))
}

impl Subject<'_> {
    /// The train suite, with `change` made to each query target before anything is scaled.
    fn train_with(&self, change: impl Fn(&mut Vec<f64>)) -> Result<Suite> {
        if self.protocol.custom().is_some() {
            let mut raw = self.episodes[&Split::Train].clone();
            raw.iter_mut()
                .for_each(|episode| change(&mut episode.query_y));
            return self
                .protocol
                .suite_of(Split::Train, &raw)
                .map_err(invalid(self.protocol));
        }
        let mut suite = self.examiner.suite(self.protocol, Split::Train, None)?;
        if let Work::Episodes(set) = &mut suite.work {
            set.episodes
                .iter_mut()
                .for_each(|episode| change(&mut episode.query_y));
        }
        Ok(suite)
    }

    fn train(&self) -> Result<(Suite, Yardsticks)> {
        let suite = self.train_with(|_| {})?;
        let yardsticks = Yardsticks::new(&suite);
        Ok((suite, yardsticks))
    }

    fn score(&self, kernels: Vec<Baseline>, suite: &Suite) -> Result<Vec<EvaluationRecord>> {
        let baselines = Baselines {
            examiner: self.examiner,
            protocol: self.protocol,
            progress: &|_, _| {},
        };
        let scored = baselines.score(kernels, suite)?;
        Ok(scored.into_iter().map(|(_, record)| record).collect())
    }

    fn reproduces(&self) -> Outcome {
        for (&split, first) in &self.episodes {
            if *first != self.examiner.raw_episodes(self.protocol, split)? {
                return failed(format_args!(
                    "the episodes of {split} differ from run to run; draw every random number from \
                     split.rng(), and sort what comes from a set or a directory"
                ));
            }
        }
        let (suite, yardsticks) = self.train()?;
        let scores = || {
            let records = self.score(yardsticks.smooth.clone(), &suite);
            records.map(|all| Vec::from_iter(all.iter().map(|record| record.score)))
        };
        match scores()? == scores()? {
            true => passed("a second run gives the same episodes and the same scores"),
            false => failed("a kernel's score differs from run to run; seed the evaluator"),
        }
    }

    fn is_apart(&self) -> Outcome {
        if self.episodes.is_empty() {
            return in_sample();
        }
        let groups = |split| BTreeSet::from_iter(self.protocol.groups(split));
        let reuses_train =
            !groups(Split::Train).is_empty() && groups(Split::Train) == groups(Split::Validation);
        for (&split, episodes) in &self.episodes {
            let declared = groups(split);
            let is_stray = |episode: &RawEpisode| !declared.contains(episode.group.as_str());
            if let Some(index) = episodes
                .iter()
                .position(is_stray)
                .filter(|_| !declared.is_empty())
            {
                return failed(format_args!(
                    "episode {index} of {split} is of a group that the manifest does not give it"
                ));
            }
            if self.protocol.custom().is_some() {
                self.protocol
                    .suite_of(split, episodes)
                    .map_err(invalid(self.protocol))?;
            }
        }
        let [train, validation, test] = Split::ALL;
        for (earlier, later) in [(train, validation), (train, test), (validation, test)] {
            let (seen, held_out) = (&self.episodes[&earlier], &self.episodes[&later]);
            let repeats = if reuses_train && later == validation {
                held_out.iter().position(|episode| seen.contains(episode))
            } else if groups(earlier).is_disjoint(&groups(later)) {
                let seen = seen
                    .iter()
                    .flat_map(|episode| fit_rows(episode).chain(query_rows(episode)));
                let seen = HashSet::from_iter(seen);
                held_out
                    .iter()
                    .position(|episode| is_copied(episode, &seen))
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
        let [train, validation, test] = Split::ALL.map(|split| self.episodes[&split].len());
        passed(format_args!(
            "{train} train, {validation} validation and {test} test episodes{}",
            if reuses_train {
                "; validation has the train groups, as declared"
            } else {
                ""
            }
        ))
    }

    fn ranks(&self) -> Outcome {
        let (suite, yardsticks) = self.train()?;
        let best = |kernels| {
            let records = self.score(kernels, &suite);
            records.map(|all| {
                all.iter()
                    .map(|record| record.score)
                    .fold(f64::MIN, f64::max)
            })
        };
        let (smooth, constant) = (best(yardsticks.smooth)?, best(vec![yardsticks.constant])?);
        let scores =
            format!("a Matern kernel scores {smooth:.4}, and a constant one {constant:.4}");
        match smooth - constant > MARGIN * constant.abs() {
            true => passed(scores),
            false => failed(format_args!(
                "{scores}; either the inputs say next to nothing about the target, \
                 or a higher score is not a better one"
            )),
        }
    }

    /// Each kernel is valid wherever the benchmark has no episodes, so that verification has to
    /// look where it has.
    fn rejects(&self) -> Outcome {
        let raw = self
            .episodes
            .values()
            .flatten()
            .map(|episode| &episode.fit_x);
        let all = raw.chain(self.protocol.dataset().map(|dataset| dataset.x()));
        let dimensions = Vec::from_iter(BTreeSet::from_iter(all.map(Points::dimension)));
        let rejection = |sign: f64| {
            let source = format!(
                "import numpy as np\n\ndef kernel_matrix(x, parameters):\n    \
                 return np.eye(len(x)) * ({sign} if x.shape[1] in {dimensions:?} else 1)\n"
            );
            let bundle = json!({"name": "check", "contract": "unverified", "source": source});
            let submission = Submission {
                label: "kernel check".to_owned(),
                bundle: Bundle::parse(&bundle.to_string()).expect("it is a bundle"),
            };
            let trials = self.protocol.verification();
            let examined = self.examiner.examine(&submission, trials, &[], None, None);
            examined.map(|examined| examined.findings.evidence.rejection().cloned())
        };
        match (rejection(1.0)?, rejection(-1.0)?) {
            (Some(check), _) => failed(format_args!(
                "a valid kernel failed {}: {}",
                check.name, check.detail
            )),
            (None, Some(check)) if check.name == CheckName::RandomizedPsd => {
                passed("a kernel with a negative variance is rejected, and its valid twin is not")
            }
            _ => failed(format_args!(
                "a kernel with a negative variance passed verification; \
                 set verification.dimensions to those of the episodes, {dimensions:?}"
            )),
        }
    }

    fn penalises(&self) -> Outcome {
        if self.episodes.is_empty() {
            return in_sample();
        }
        let (suite, yardsticks) = self.train()?;
        let Some(failing) = self.score(vec![yardsticks.failing], &suite)?.pop() else {
            return failed(
                "the evaluator lets a CandidateError out; catch it, and list the episode in failures",
            );
        };
        let losses = failing.losses().expect("it has episodes");
        let (penalty, count) = (losses.failure_penalty, suite.episodes().len());
        if failing.failures().count() != count
            || (losses.mean - penalty).abs() > 1e-9 * penalty.abs()
        {
            return failed(format_args!(
                "a kernel that gives no matrix has the loss {}, and not the penalty of {penalty}",
                losses.mean
            ));
        }
        let smooth = self.score(yardsticks.smooth, &suite)?;
        match smooth
            .iter()
            .flat_map(|record| record.losses())
            .any(|losses| losses.mean < penalty)
        {
            true => passed(format_args!(
                "each of {count} failed episodes counts {penalty}"
            )),
            false => failed(format_args!(
                "at a penalty of {penalty}, failing beats a Matern kernel; raise failure_penalty"
            )),
        }
    }

    fn hides_queries(&self) -> Outcome {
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
        let (suite, yardsticks) = self.train()?;
        // All become the first, so that labels stay labels.
        let changed =
            self.train_with(|targets| match targets.iter().all(|&y| y == targets[0]) {
                true => targets.iter_mut().for_each(|y| *y = -*y),
                false => *targets = vec![targets[0]; targets.len()],
            })?;
        let mut pairs = suite.episodes().iter().zip(changed.episodes());
        if pairs.any(|(before, after)| before.x != after.x || before.fit_y != after.fit_y) {
            return failed("changing the query targets changed the scaled inputs or fit targets");
        }
        let fits = |suite| {
            let records = self.score(yardsticks.smooth.clone(), suite);
            records.map(|all| Vec::from_iter(all.iter().map(fitted)))
        };
        let (before, after) = (fits(&suite)?, fits(&changed)?);
        if before != after {
            return failed(
                "changing the query targets changed the points that the kernel gets, or a fitted \
                 value; scale, tune and fit on the fit rows alone",
            );
        }
        match before
            .iter()
            .any(|(_, fits)| fits.iter().all(Value::is_null))
        {
            false => passed("other query targets leave the scaling and every fit as they were"),
            true => Ok((
                Verdict::Warning,
                "the evaluator does not say what it fitted, so only the kernel's points could be \
                 compared; put its fitted values under \"fit\" in each episode's row"
                    .to_owned(),
            )),
        }
    }

    fn states(&self) -> Outcome {
        let (provenance, budget) = (self.protocol.provenance(), self.protocol.budget());
        let texts = [
            (
                "provenance.licence",
                provenance.licence.as_deref().unwrap_or_default().trim(),
            ),
            (
                "provenance.revision",
                provenance.revision.as_deref().unwrap_or_default().trim(),
            ),
        ];
        let with = |wanted: &str| {
            let found = texts
                .iter()
                .filter(|(_, text)| text.eq_ignore_ascii_case(wanted));
            Vec::from_iter(found.map(|(key, _)| *key))
        };
        let mut missing = with("");
        missing.extend(
            budget
                .tuning_trials
                .is_none()
                .then_some("budget.tuning_trials"),
        );
        // A built-in benchmark runs no code but ours and the candidate's, whose calls are timed.
        let is_untimed = budget.run_seconds.is_none() && self.protocol.custom().is_some();
        missing.extend(is_untimed.then_some("budget.run_seconds"));
        match (&missing[..], &with("unspecified")[..]) {
            ([], []) => passed(format_args!("the licence is {}", texts[0].1)),
            ([], vague) => Ok((
                Verdict::Warning,
                format!(
                    "{} is unspecified; state it in the manifest",
                    vague.join(" and ")
                ),
            )),
            _ => failed(format_args!(
                "the manifest does not state {}",
                missing.join(", ")
            )),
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

/// Whether all that it asks for is among `known`. Labels and scores on a short scale repeat by
/// chance, so its targets must be mostly different ones.
fn is_copied(episode: &RawEpisode, known: &HashSet<Row>) -> bool {
    let targets = HashSet::<_>::from_iter(episode.query_y.iter().map(|y| y.to_bits()));
    targets.len() >= TELLING_ROWS.max(episode.query_y.len() / 2)
        && query_rows(episode).all(|row| known.contains(&row))
}

/// All that a record says of its fits: for the whole of it, and for each episode.
fn fitted(record: &EvaluationRecord) -> (Value, Vec<Value>) {
    let (points, each) = match &record.metadata.measures {
        Measures::Episodes(all) => {
            let fits = all
                .tasks
                .iter()
                .map(|row| json!([row.amplitude, row.noise, row.train_nll]));
            (None, fits.collect())
        }
        Measures::Scripted(all) => {
            let fits = all.tasks.iter().map(|row| json!(row.extra.get("fit")));
            (Some(&all.inputs_digest), fits.collect())
        }
        Measures::InSample { .. } => (None, Vec::new()),
    };
    (
        json!([points, record.jitter, record.negative_log_likelihood]),
        each,
    )
}
