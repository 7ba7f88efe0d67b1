//! Scores bundles on one split, beside the baselines.

use std::path::Path;
use std::sync::{Mutex, MutexGuard};

use parlatory_evaluator::benchmark::{Protocol, Split, Suite};
use parlatory_evaluator::job::Findings;
use parlatory_evaluator::{CheckName, EvaluationRecord, Origin};

use crate::baselines::{self, Progress, Scored};
use crate::references::References;
use crate::selection::selection_score;
use crate::{Archive, Examined, Examiner, Rank, Result, Shelf, Submission};

pub struct Scorer<'a> {
    examiner: &'a Examiner,
    shelf: &'a Shelf,
    /// As it is on train, where the baselines are chosen.
    protocol: &'a Protocol,
    suite: Suite,
    baselines: Scored,
    /// There is none on validation and test, so nothing of them can reach it.
    train: Option<Mutex<Train<'a>>>,
}

struct Train<'a> {
    archive: Archive,
    references: Option<References<'a>>,
}

impl<'a> Scorer<'a> {
    /// The `archive` is opened only if `suite` is of the train split.
    pub fn new(
        examiner: &'a Examiner,
        shelf: &'a Shelf,
        protocol: &'a Protocol,
        suite: Suite,
        archive: &Path,
    ) -> Result<Self> {
        let archive = (suite.split() == Split::Train).then(|| Archive::create(archive));
        let train = |archive| Train {
            archive,
            references: None,
        };
        Ok(Self {
            examiner,
            shelf,
            protocol,
            train: archive.transpose()?.map(train).map(Mutex::new),
            suite,
            baselines: Vec::new(),
        })
    }

    /// Scores the best baseline of each kind. If they have not been chosen yet, that is done only
    /// if `choose` is set. Call it before [`Self::settle`], whose selection scores depend on it.
    pub fn score_baselines(&mut self, choose: bool, progress: &Progress<'_>) -> Result<()> {
        self.baselines = match baselines::cached(self.shelf, self.protocol) {
            Some(winners) => winners,
            None if choose => baselines::choose(self.shelf, self.protocol, progress)?,
            None => return Ok(()),
        };
        if self.suite.split() != Split::Train || self.suite.has_rollouts() {
            let winners = self.baselines.drain(..).map(|(winner, _)| winner);
            self.baselines = baselines::score(winners.collect(), &self.suite, progress);
        }
        if self.train.is_none() {
            return Ok(());
        }
        let scores = Vec::from_iter(self.baselines().map(|record| self.selection_score(record)));
        for ((_, record), score) in self.baselines.iter_mut().zip(scores) {
            record.metadata.selection_score = Some(score);
        }
        let trials = self.protocol.verification();
        (self.train().iter_mut())
            .try_for_each(|train| train.archive.add_baselines(&self.baselines, trials))
    }

    pub fn suite(&self) -> &Suite {
        &self.suite
    }

    pub fn baselines(&self) -> impl Iterator<Item = &EvaluationRecord> {
        self.baselines.iter().map(|(_, record)| record)
    }

    /// What the archive holds of a bundle that was scored or rejected on this suite.
    pub fn earlier(&self, submission: &Submission) -> Result<Option<Findings>> {
        let id = submission.bundle.candidate_id();
        (self.train()).map_or(Ok(None), |train| train.archive.findings(&id, &self.suite))
    }

    /// Verifies a bundle, and scores it if it passes. Several threads may do so at once.
    pub fn examine(&self, submission: &Submission) -> Result<Examined> {
        let (trials, suite) = (self.protocol.verification(), Some(&self.suite));
        let best = self
            .baselines()
            .min_by(|a, b| Rank::of(a).order(&Rank::of(b)));
        (self.examiner).examine(submission, trials, self.probes(submission), suite, best)
    }

    /// Completes what [`Self::examine`] found, and on train archives it. A bundle's novelty is
    /// measured against those that were settled before it.
    pub fn settle(&self, submission: &Submission, findings: &mut Findings) -> Result<()> {
        let origin = self.origin(submission);
        if let Some(record) = &mut findings.evaluation {
            record.metadata.origin = origin;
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
        // A run that broke down says nothing about the bundle.
        if findings.evidence.checks[0].name == CheckName::Run {
            return Ok(());
        }
        let evaluation = findings.evaluation.as_ref();
        (train.archive).add(&submission.bundle, origin, &findings.evidence, evaluation)
    }

    fn train(&self) -> Option<MutexGuard<'_, Train<'a>>> {
        (self.train.as_ref()).map(|train| train.lock().expect("no other job has panicked"))
    }

    fn origin(&self, submission: &Submission) -> Origin {
        let id = submission.bundle.candidate_id();
        match self.baselines().any(|record| record.candidate_id == id) {
            true => Origin::Baseline,
            false => Origin::Discovered,
        }
    }

    fn probes(&self, submission: &Submission) -> &[usize] {
        match (&self.train, self.origin(submission)) {
            (Some(_), Origin::Discovered) => self.protocol.novelty_dimensions(),
            _ => &[],
        }
    }

    fn measure_novelty(
        &self,
        train: &mut Train<'a>,
        submission: &Submission,
        findings: &mut Findings,
    ) -> Result<()> {
        let Some(record) = &mut findings.evaluation else {
            return Ok(());
        };
        let references = match &mut train.references {
            Some(references) => references,
            none => {
                let gathered =
                    References::gather(self.examiner, self.shelf, self.protocol, &train.archive);
                none.insert(gathered?)
            }
        };
        let fingerprint = findings.fingerprint.take();
        let novelty = references.novelty(&record.candidate_id, fingerprint.as_ref());
        record.metadata.novelty = Some(novelty);
        if findings.evidence.accepted {
            references.add(&submission.bundle, fingerprint)?;
        }
        Ok(())
    }

    /// Against Kernaut's baselines alone, so that the number is Kernaut's.
    fn selection_score(&self, record: &EvaluationRecord) -> f64 {
        let theirs = (self.baselines.iter()).filter(|(baseline, _)| baseline.kind().is_some());
        selection_score(record, &Vec::from_iter(theirs.map(|(_, record)| record)))
    }
}
