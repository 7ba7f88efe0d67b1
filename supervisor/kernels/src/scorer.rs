//! Scores bundles and baselines on one split.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use parlatory_benchmarks::{Protocol, Split, Suite};
use parlatory_evaluator::baseline::{self, ScoredBaselines};
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator::{CheckName, EvaluationRecord, EvidenceRecord};
use parlatory_evaluator_base::{Bundle, Origin};
use parlatory_runner::Turn;

use crate::auxiliary::refusal;
use crate::baselines::{BaselineScorer, Progress};
use crate::ranking::{declared_score, selection_score};
use crate::references::References;
use crate::secret_check::SecretEpisodes;
use crate::{Archive, KernelRun, KernelRunner, KernelStore, Rank, Result, Submission};

pub struct Scorer<'a> {
    pub kernel_runner: &'a KernelRunner,
    pub(crate) kernel_store: &'a KernelStore,
    /// As it is on train, where the baselines are chosen.
    pub protocol: &'a Protocol,
    pub suite: Suite,
    pub(crate) baselines: ScoredBaselines,
    /// Baselines for this command alone. [`Self::score_baselines`] treats them as a benchmark's own.
    pub named_baselines: Vec<Bundle>,
    own_baselines: Vec<OwnBaseline>,
    /// The id of the kernel that `kernel select` chose. Each record on test says whether it is of it.
    pub selected: Option<String>,
    pub(crate) secret_episodes: Option<SecretEpisodes>,
    /// `None` on validation and test, so that their results cannot reach the archive.
    train: Option<Mutex<Train<'a>>>,
}

type OwnBaseline = (Bundle, EvidenceRecord, EvaluationRecord);

pub(crate) struct Train<'a> {
    pub archive: Archive,
    references: Option<References<'a>>,
}

impl<'a> Scorer<'a> {
    /// The `archive` is opened only if `suite` is of the train split.
    pub fn new(
        kernel_runner: &'a KernelRunner,
        kernel_store: &'a KernelStore,
        protocol: &'a Protocol,
        suite: Suite,
        archive: &Path,
    ) -> Result<Self> {
        let archive = (suite.split() == Split::Train).then(|| Archive::create(archive));
        let train = |archive| Mutex::new(Train { archive, references: None });
        Ok(Self {
            kernel_runner,
            kernel_store,
            protocol,
            train: archive.transpose()?.map(train),
            suite,
            baselines: Vec::new(),
            named_baselines: Vec::new(),
            own_baselines: Vec::new(),
            selected: None,
            secret_episodes: None,
        })
    }

    fn is_selected(&self, record: &EvaluationRecord) -> Option<bool> {
        let is_test = self.suite.split() == Split::Test;
        is_test.then(|| self.selected.as_ref() == Some(&record.candidate_id))
    }

    /// Scores the best baseline of each kind, and the benchmark's own. If they have not been chosen
    /// yet, that is done only if `choose` is set. A user's benchmark tunes them on its own budget,
    /// and a built-in one for `tuning_trials`, if given.
    ///
    /// Call it before [`Self::finalise`] and [`Self::tune`], whose selection scores depend on it.
    pub fn score_baselines(
        &mut self,
        choose: bool,
        tuning_trials: Option<usize>,
        progress: &Progress<'_>,
    ) -> Result<()> {
        let (kernel_runner, protocol) = (self.kernel_runner, self.protocol);
        let baselines = BaselineScorer { kernel_runner, protocol, progress };
        let trials = protocol.custom().map(|_| protocol.budget().trials()).or(tuning_trials);
        self.baselines =
            baselines.winners(self.kernel_store, &self.suite, choose, trials.unwrap_or(0))?;
        if !self.suite.is_plain_train() {
            let winners = self.baselines.drain(..).map(|(winner, _)| winner);
            self.baselines = baselines.score(winners.collect(), &self.suite)?;
        }
        let own = protocol.custom().into_iter().flat_map(|custom| &custom.baselines);
        let own = own.chain(&self.named_baselines).map(|bundle| self.score_own(bundle));
        self.own_baselines = own.collect::<Result<_>>()?;
        let notes: Vec<_> = self
            .baselines()
            .map(|record| {
                let score = self.train.is_some().then(|| self.selection_score(record));
                (score, self.is_selected(record))
            })
            .collect();
        let records = self.baselines.iter_mut().map(|(_, record)| record);
        let own = self.own_baselines.iter_mut().map(|(_, _, record)| record);
        for (record, notes) in records.chain(own).zip(notes) {
            (record.metadata.selection_score, record.metadata.selected) = notes;
        }
        let Some(mut train) = self.train() else {
            return Ok(());
        };
        let archive = &mut train.archive;
        let trials = protocol.verification();
        for (baseline, record) in &self.baselines {
            archive.add_baseline(
                &baseline.bundle,
                || baseline::verify(baseline, trials),
                record,
            )?;
        }
        for (bundle, evidence, record) in &self.own_baselines {
            archive.add_baseline(bundle, || evidence.clone(), record)?;
        }
        Ok(())
    }

    /// A benchmark's own baseline is any bundle, so it runs in the jail like a candidate.
    fn score_own(&self, bundle: &Bundle) -> Result<OwnBaseline> {
        let submission =
            Submission { label: format!("baseline:{}", bundle.name), bundle: bundle.clone() };
        let findings = match self.earlier(&submission)? {
            Some(findings) if findings.evaluation.is_some() => findings,
            _ => self.evaluate_with(&submission, &[], None)?.findings,
        };
        let Some(mut record) = findings.evaluation else {
            let check = findings.evidence.rejection().expect("it was not scored");
            let message = format!(
                "its baseline {} failed {}; fix it or remove it: {}",
                bundle.name, check.name, check.detail
            );
            return Err(refusal(self.protocol, message));
        };
        record.metadata.origin = Origin::Baseline;
        Ok((submission.bundle, findings.evidence, record))
    }

    pub fn baselines(&self) -> impl Iterator<Item = &EvaluationRecord> {
        self.baseline_bundles().map(|(_, record)| record)
    }

    pub(crate) fn baseline_bundles(&self) -> impl Iterator<Item = (&Bundle, &EvaluationRecord)> {
        let ours = self.baselines.iter().map(|(baseline, record)| (&baseline.bundle, record));
        ours.chain(self.own_baselines.iter().map(|(bundle, _, record)| (bundle, record)))
    }

    /// What the archive holds of a bundle that was scored or rejected on this suite, unless that
    /// was under other conditions.
    pub fn earlier(&self, submission: &Submission) -> Result<Option<BundleFindings>> {
        let id = submission.bundle.candidate_id();
        let found =
            self.train().map_or(Ok(None), |train| train.archive.findings(&id, &self.suite))?;
        let Some(findings) = found else {
            return Ok(None);
        };
        Ok(self.kernel_runner.may_reuse(&id, &findings, &self.suite)?.then_some(findings))
    }

    /// Runs a built-in baseline in the jails as well, so that its test has a record to verify and pack.
    pub fn record_baseline(&mut self, submission: &Submission) -> Result<()> {
        let id = submission.bundle.candidate_id();
        if let Some(index) = self.baselines.iter().position(|(_, it)| it.candidate_id == id) {
            let run_id = self.evaluate(submission)?.run_id;
            self.baselines[index].1.metadata.run_id = Some(run_id);
        }
        Ok(())
    }

    /// Verifies a bundle, and scores it if it passes. Several threads may do so at once.
    pub fn evaluate(&self, submission: &Submission) -> Result<KernelRun> {
        let mut run = self.evaluate_with(submission, self.probes(submission), None)?;
        self.check_advantage(submission, &mut run.findings)?;
        Ok(run)
    }

    /// The same, as an item of a batch.
    pub(crate) fn evaluate_in_turn(
        &self,
        submission: &Submission,
        turn: &Turn<'_>,
    ) -> Result<KernelRun> {
        match self.suite.split() {
            // It may take a second run, on secret episodes.
            Split::Test => turn.begin().and_then(|_| self.evaluate(submission)),
            _ => self.evaluate_with(submission, self.probes(submission), Some(turn)),
        }
    }

    pub(crate) fn evaluate_with(
        &self,
        submission: &Submission,
        probes: &[usize],
        turn: Option<&Turn<'_>>,
    ) -> Result<KernelRun> {
        let (trials, suite) = (self.protocol.verification(), Some(&self.suite));
        self.kernel_runner.evaluate(submission, trials, probes, suite, self.best_baseline(), turn)
    }

    pub fn best_baseline(&self) -> Option<&EvaluationRecord> {
        self.baselines().min_by(|a, b| Rank::of(a).order(&Rank::of(b)))
    }

    /// Completes what [`Self::evaluate`] found, and on train archives it. A bundle's novelty is
    /// measured against those that were finalised before it.
    pub fn finalise(&self, submission: &Submission, findings: &mut BundleFindings) -> Result<()> {
        let origin =
            if self.is_baseline(submission) { Origin::Baseline } else { Origin::Discovered };
        if let Some(record) = &mut findings.evaluation {
            record.metadata.origin = origin;
            record.metadata.selected = self.is_selected(record);
        }
        let Some(mut train) = self.train() else {
            return Ok(());
        };
        if !self.probes(submission).is_empty() {
            self.measure_novelty(&mut train, submission, findings)?;
        }
        if let Some(record) = &mut findings.evaluation {
            record.metadata.selection_score = Some(self.selection_score(record));
        }
        // A run that failed says nothing about the bundle.
        if findings.evidence.checks[0].name == CheckName::Run {
            return Ok(());
        }
        let evaluation = findings.evaluation.as_ref();
        train.archive.add(&submission.bundle, origin, &findings.evidence, evaluation)
    }

    pub(crate) fn train(&self) -> Option<MutexGuard<'_, Train<'a>>> {
        self.train.as_ref().map(|train| train.lock().expect("no other job has panicked"))
    }

    pub fn is_baseline(&self, submission: &Submission) -> bool {
        let id = submission.bundle.candidate_id();
        self.baselines().any(|record| record.candidate_id == id)
    }

    pub(crate) fn probes(&self, submission: &Submission) -> &[usize] {
        if self.train.is_some() && !self.is_baseline(submission) {
            self.protocol.novelty_dimensions()
        } else {
            &[]
        }
    }

    fn measure_novelty(
        &self,
        train: &mut Train<'a>,
        submission: &Submission,
        findings: &mut BundleFindings,
    ) -> Result<()> {
        let Some(record) = &mut findings.evaluation else {
            return Ok(());
        };
        let references = match &mut train.references {
            Some(references) => references,
            none => none.insert(References::gather(
                self.kernel_runner,
                self.kernel_store,
                self.protocol,
                &train.archive,
            )?),
        };
        let fingerprint = findings.fingerprint.take();
        let novelty = references.novelty(&record.candidate_id, fingerprint.as_ref());
        record.metadata.novelty = Some(novelty);
        if findings.evidence.accepted {
            references.add(&submission.bundle, fingerprint)?;
        }
        Ok(())
    }

    pub(crate) fn selection_score(&self, record: &EvaluationRecord) -> f64 {
        if self.protocol.custom().is_some() {
            return declared_score(record, self.baselines());
        }
        // Against Kernaut's baselines alone, so that the number is Kernaut's.
        let theirs = self.baselines.iter().filter(|(baseline, _)| baseline.is_from_kernaut());
        selection_score(record, &theirs.map(|(_, record)| record).collect::<Vec<_>>())
    }
}
