//! Chooses the kernel for the test split on validation, and records it where search cannot read.
//!
//! ```text
//! sealed-selections/NAME-DIGEST.json    the choice under a protocol or a correction of it
//! sealed-selections/secret.key          the seed of the store's secret episodes
//! ```

mod earlier_tests;
mod predictions;

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use earlier_tests::BenchmarkIdentity;
use jiff::Timestamp;
use parlatory_benchmarks::custom::{CustomBenchmark, SelectionRule};
use parlatory_benchmarks::{Protocol, ProtocolId, Split};
use parlatory_common::{Error, Step, files};
use parlatory_evaluator::EvaluationRecord;
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator_base::{Bundle, Origin, Secret};
use parlatory_held_out::{HeldOutKind, HeldOutUse, UsageLock};
use parlatory_record::{EarlierTest, Selection};
use parlatory_runner::HeldOut;
pub use predictions::has_test_row;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::auxiliary::refusal;
use crate::compare::Difference;
use crate::kernel_store::{self, make_parent};
use crate::tuning::gather;
use crate::{Archive, Progress, Rank, Result, Scorer, Submission, secret};

#[derive(Clone, Serialize, Deserialize)]
pub struct KernelChoice {
    pub schema_version: u32,
    #[serde(flatten)]
    pub protocol: ProtocolId,
    /// The digest of a user's data. Other protocols may share it.
    pub data_digest: Option<String>,
    /// The digest of a user's benchmark without its options, which do not change the test rows.
    pub manifest_digest: Option<String>,
    pub rule: SelectionRule,
    pub candidate_id: String,
    pub candidate_name: String,
    pub origin: Origin,
    pub bundle: Bundle,
    /// All that were scored on validation, the best first.
    pub candidates: Vec<Finalist>,
    pub selected_at: Timestamp,
    /// When the test split was first opened to it.
    pub tested_at: Option<Timestamp>,
    /// Set when a user's benchmark is first tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) test: Option<TestRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct TestRecord {
    pub benchmark: BenchmarkIdentity,
    /// What was given with `--again --reason`.
    reason: Option<String>,
    earlier: Vec<EarlierTest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    predicted_at: Option<Timestamp>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Finalist {
    pub candidate_id: String,
    pub candidate_name: String,
    pub origin: Origin,
    pub score: f64,
    pub failed_tasks: usize,
    pub run_id: Option<String>,
}

pub struct ChoiceStore(PathBuf);

impl KernelChoice {
    pub fn submission(&self) -> Submission {
        Submission { label: format!("selected:{}", self.candidate_id), bundle: self.bundle.clone() }
    }

    /// The selection, as each run on test records it.
    fn selection(&self, tested_at: Timestamp) -> Selection {
        let finalist = |it: &Finalist| parlatory_record::Finalist {
            candidate_id: it.candidate_id.clone(),
            candidate_name: it.candidate_name.clone(),
            is_baseline: it.origin == Origin::Baseline,
            score: it.score,
            run_id: it.run_id.clone(),
        };
        let test = self.test.as_ref();
        Selection {
            protocol: self.protocol.protocol_digest.clone(),
            directory: test.map(|it| it.benchmark.directory.clone()),
            data: self.data_digest.clone(),
            rule: self.rule.to_string(),
            candidate_id: self.candidate_id.clone(),
            candidate_name: self.candidate_name.clone(),
            selected_at: self.selected_at,
            tested_at,
            finalists: self.candidates.iter().map(finalist).collect(),
            reason: test.and_then(|it| it.reason.clone()),
            earlier_tests: test.map(|it| it.earlier.clone()).unwrap_or_default(),
            predicted_at: test.and_then(|it| it.predicted_at),
        }
    }
}

/// The archive's accepted candidates that go on to validation.
pub fn shortlist(
    protocol: &Protocol,
    archive: &Archive,
    mut all: Vec<Submission>,
) -> Result<Vec<Submission>> {
    if let Some(count) = protocol.selection().shortlist {
        let ranked = archive.ranked(protocol.id())?;
        all.sort_by_cached_key(|submission| {
            let id = submission.bundle.candidate_id();
            ranked.iter().position(|entry| entry.candidate_id == id).unwrap_or(usize::MAX)
        });
        all.truncate(count);
    }
    Ok(all)
}

impl Scorer<'_> {
    /// Scores the candidates, and applies the protocol's rule to them and the baselines.
    ///
    /// # Panics
    /// Unless this scores validation.
    pub fn choose(
        &self,
        candidates: &[Submission],
        jobs: usize,
        progress: &Progress<'_>,
    ) -> Result<(KernelChoice, Vec<BundleFindings>)> {
        assert_eq!(self.suite.split(), Split::Validation);
        let protocol = self.protocol;
        let score = |index: usize| {
            let submission = &candidates[index];
            let mut findings = self.evaluate(submission)?.findings;
            self.finalise(submission, &mut findings).map(|()| findings)
        };
        let all = gather(candidates.len(), jobs, score, progress)?;

        // The baselines come first, and so win a tie.
        let mut field: Vec<_> = self.baseline_bundles().collect();
        for (submission, findings) in candidates.iter().zip(&all) {
            field.extend(findings.evaluation.iter().map(|record| (&submission.bundle, record)));
        }
        field.sort_by(|a, b| Rank::of(a.1).order(&Rank::of(b.1)));
        let rule = protocol.selection().rule;
        let is_baseline = |record: &EvaluationRecord| record.metadata.origin == Origin::Baseline;
        let best_baseline = field.iter().find(|(_, record)| is_baseline(record));
        let qualifies = |record: &EvaluationRecord| match (rule, best_baseline) {
            (SelectionRule::BeatsBaselines, Some((_, baseline))) if !is_baseline(record) => {
                Difference::between(record, baseline)
                    .is_some_and(|gap| !gap.is_noise() && gap.mean < 0.0)
            }
            _ => true,
        };
        let Some(&(bundle, record)) = field.iter().find(|(_, record)| qualifies(record)) else {
            let message = "no kernel could be scored on validation; `kernel check` may say why";
            return Err(refusal(protocol, message));
        };
        let finalist = |record: &EvaluationRecord| Finalist {
            candidate_id: record.candidate_id.clone(),
            candidate_name: record.metadata.candidate_name.clone(),
            origin: record.metadata.origin,
            score: record.score,
            failed_tasks: record.failures().count(),
            run_id: record.metadata.run_id.clone(),
        };
        let choice = KernelChoice {
            schema_version: 1,
            protocol: protocol.id().clone(),
            data_digest: protocol.custom().map(CustomBenchmark::data_digest),
            manifest_digest: protocol.custom().map(CustomBenchmark::manifest_digest),
            rule,
            candidate_id: record.candidate_id.clone(),
            candidate_name: bundle.name.clone(),
            origin: record.metadata.origin,
            bundle: bundle.clone(),
            candidates: field.iter().map(|(_, record)| finalist(record)).collect(),
            selected_at: Timestamp::now(),
            tested_at: None,
            test: None,
        };
        Ok((choice, all))
    }
}

impl ChoiceStore {
    pub fn in_store(store: &Path) -> Self {
        Self(store.join("sealed-selections"))
    }

    fn path(&self, protocol: &Protocol) -> PathBuf {
        self.0.join(kernel_store::name_of(protocol.lineage_id()) + ".json")
    }

    pub fn of(&self, protocol: &Protocol) -> Result<Option<KernelChoice>> {
        read(&self.path(protocol))
    }

    /// The store's own key, which is made when it is first needed.
    pub fn secret(&self) -> Result<Secret> {
        let path = self.0.join("secret.key");
        secret::create_if_missing(&path)?;
        secret::load(&path)
    }

    /// Refuses a user's benchmark whose test split has been opened.
    pub fn check_open(&self, protocol: &Protocol) -> Result<()> {
        self.check_other_options(protocol)?;
        match self.of(protocol)? {
            Some(choice) if choice.tested_at.is_some() && protocol.custom().is_some() => {
                let message = format!(
                    "{} ({}) has been scored on test, so the selection cannot change; \
                     another needs a new benchmark with new test data",
                    choice.candidate_name, choice.candidate_id
                );
                Err(refusal(protocol, message))
            }
            _ => Ok(()),
        }
    }

    /// Refuses a user's benchmark whose test split has been opened under other options.
    fn check_other_options(&self, protocol: &Protocol) -> Result<()> {
        let Some(digest) = protocol.custom().map(CustomBenchmark::manifest_digest) else {
            return Ok(());
        };
        let name = Some(protocol.id().protocol_name.as_str());
        for path in self.files().filter(|path| benchmark_of(path) == name) {
            if let Some(other) = read::<KernelChoice>(&path)?
                && other.tested_at.is_some()
                && path != self.path(protocol)
                && other.manifest_digest.as_ref() == Some(&digest)
            {
                let message = format!(
                    "{} ({}) has been scored on test under other options, so the selection cannot \
                     change; give those options to score it again",
                    other.candidate_name, other.candidate_id
                );
                return Err(refusal(protocol, message));
            }
        }
        Ok(())
    }

    pub fn record(&self, protocol: &Protocol, choice: &KernelChoice) -> Result<()> {
        let _lock = self.lock()?;
        self.check_open(protocol)?;
        write(&self.path(protocol), choice)
    }

    /// The choice, if the test split may take the `named` bundles. A built-in one takes any.
    pub fn for_test<'a>(
        &self,
        protocol: &Protocol,
        mut named: impl Iterator<Item = &'a Submission>,
    ) -> Result<Option<KernelChoice>> {
        self.check_other_options(protocol)?;
        let choice = self.of(protocol)?;
        let message = match &choice {
            _ if protocol.custom().is_none() => return Ok(choice),
            None => "its test split takes only the selected kernel, and this protocol has none; \
                     run `parlatory kernel select` first"
                .to_owned(),
            Some(chosen) => {
                match named.find(|one| one.bundle.candidate_id() != chosen.candidate_id) {
                    None => return Ok(choice),
                    Some(other) => format!(
                        "its test split takes only the selected kernel, {} ({}), and {} is another; \
                     name no bundle",
                        chosen.candidate_name, chosen.candidate_id, other.label
                    ),
                }
            }
        };
        Err(refusal(protocol, message))
    }

    /// Makes `choice` final. Call it before anything is scored on test. `again` is the reason for a
    /// further test of a user's benchmark, or on its data.
    pub fn open_test(
        &self,
        protocol: &Protocol,
        choice: &KernelChoice,
        again: Option<&str>,
    ) -> Result<HeldOut> {
        let refuse = |message: &str| Err(refusal(protocol, message));
        let lock = self.lock()?;
        self.check_other_options(protocol)?;
        let current = self.of(protocol)?.filter(|it| it.candidate_id == choice.candidate_id);
        let Some(mut current) = current else {
            return refuse("the selection changed just now; run the command again");
        };
        if let Some(custom) = protocol.custom().filter(|_| current.test.is_none()) {
            let benchmark = BenchmarkIdentity::of(custom)?;
            let mut earlier = self.tests_before(protocol, &benchmark)?;
            earlier.retain(|test| current.tested_at.is_none_or(|own| test.tested_at < own));
            match (earlier.last(), again) {
                _ if current.tested_at.is_some() => {}
                (Some(last), None) => {
                    return refuse(&format!(
                        "it, or data that are largely its own, has had a test already: of {} on {}. \
                         `--again --reason TEXT` makes a further one, which lists those before it",
                        last.candidate_name,
                        last.tested_at.strftime("%F")
                    ));
                }
                (None, Some(_)) => {
                    return refuse("it has had no test yet; leave --again out");
                }
                _ => {}
            }
            let reason = again.filter(|_| current.tested_at.is_none()).map(str::to_owned);
            let predicted_at = self.first_prediction(&benchmark)?;
            let predicted_at = predicted_at.filter(|_| current.tested_at.is_none());
            current.test = Some(TestRecord { benchmark, reason, earlier, predicted_at });
        }
        let tested_at = *current.tested_at.get_or_insert_with(Timestamp::now);
        write(&self.path(protocol), &current)?;
        let selection = current.selection(tested_at);
        let sketch = current.test.and_then(|it| it.benchmark.sketch);
        Ok(lock.into_held_out(HeldOutUse::Test(selection), sketch))
    }

    /// The tests of a user's benchmark, or on its data.
    pub fn earlier_tests(&self, protocol: &Protocol) -> Result<Vec<EarlierTest>> {
        protocol
            .custom()
            .map_or(Ok(Vec::new()), |it| self.tests_before(protocol, &BenchmarkIdentity::of(it)?))
    }

    fn tests_before(
        &self,
        protocol: &Protocol,
        benchmark: &BenchmarkIdentity,
    ) -> Result<Vec<EarlierTest>> {
        let files = self.files().filter(|path| benchmark_of(path).is_some());
        let choices: Vec<_> =
            files.filter_map(|path| read(&path).transpose()).collect::<Result<_>>()?;
        earlier_tests::find(self.store(), protocol.id(), benchmark, &choices)
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        files.map(|file| file.path())
    }

    fn lock(&self) -> Result<UsageLock> {
        UsageLock::acquire(self.store(), HeldOutKind::TestSplit)
    }

    fn store(&self) -> &Path {
        self.0.parent().expect("it is in the store")
    }
}

/// The name in `NAME-DIGEST.json`.
fn benchmark_of(path: &Path) -> Option<&str> {
    let stem = path.file_name()?.to_str()?.strip_suffix(".json")?;
    Some(stem.rsplit_once('-')?.0)
}

/// A damaged record is an error, since otherwise damaging it would reopen the test split.
fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    match fs::read(path).and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)) {
        Ok(choice) => Ok(Some(choice)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::invalid(path, format!("cannot be read: {error}; restore it"))),
    }
}

fn write(path: &Path, choice: &KernelChoice) -> Result<()> {
    let json = serde_json::to_vec_pretty(choice).expect("its keys are strings");
    make_parent(path)
        .and_then(|()| files::write_atomic(path, json))
        .step(format_args!("write {}", path.display()))
}
