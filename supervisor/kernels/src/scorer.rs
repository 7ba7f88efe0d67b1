//! Scores bundles on one split, beside the baselines.

use std::path::Path;

use parlatory_evaluator::benchmark::{Protocol, Split, Suite};
use parlatory_evaluator::job::Findings;
use parlatory_evaluator::{CheckName, EvaluationRecord, Origin};

use crate::baselines::{self, Progress, Scored};
use crate::references::References;
use crate::selection::selection_score;
use crate::{Archive, Examined, Examiner, Result, Shelf, Submission};

pub struct Scorer<'a> {
    examiner: &'a Examiner,
    shelf: &'a Shelf,
    /// As it is on train, where the baselines are chosen.
    protocol: &'a Protocol,
    suite: Suite,
    baselines: Scored,
    /// There is none on validation and test, so nothing of them can reach it.
    archive: Option<Archive>,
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
        Ok(Self {
            examiner,
            shelf,
            protocol,
            archive: (suite.split() == Split::Train)
                .then(|| Archive::create(archive))
                .transpose()?,
            suite,
            baselines: Vec::new(),
            references: None,
        })
    }

    /// Scores the best baseline of each kind. If they have not been chosen yet, that is done only
    /// if `choose` is set. Call it before [`Self::score`], whose selection scores depend on it.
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
        if self.archive.is_none() {
            return Ok(());
        }
        let scores = Vec::from_iter(self.baselines().map(|record| self.selection_score(record)));
        for ((_, record), score) in self.baselines.iter_mut().zip(scores) {
            record.metadata.selection_score = Some(score);
        }
        let trials = self.protocol.verification();
        (self.archive.iter_mut())
            .try_for_each(|archive| archive.add_baselines(&self.baselines, trials))
    }

    pub fn suite(&self) -> &Suite {
        &self.suite
    }

    pub fn baselines(&self) -> impl Iterator<Item = &EvaluationRecord> {
        self.baselines.iter().map(|(_, record)| record)
    }

    /// Verifies a bundle, scores it if it passes, and on train archives what was found.
    pub fn score(&mut self, submission: &Submission) -> Result<Examined> {
        let id = submission.bundle.candidate_id();
        let origin = match self.baselines().any(|record| record.candidate_id == id) {
            true => Origin::Baseline,
            false => Origin::Discovered,
        };
        let probes = match (&self.archive, origin) {
            (Some(_), Origin::Discovered) => self.protocol.novelty_dimensions(),
            _ => &[],
        };
        let (trials, suite) = (self.protocol.verification(), Some(&self.suite));
        let mut examined = self.examiner.examine(submission, trials, probes, suite)?;

        let findings = &mut examined.findings;
        if !probes.is_empty() {
            self.measure_novelty(submission, findings)?;
        }
        if let Some(record) = &mut findings.evaluation {
            record.metadata.origin = origin;
            let on_train = self.archive.is_some();
            record.metadata.selection_score = on_train.then(|| self.selection_score(record));
        }
        // A run that broke down says nothing about the bundle.
        let broke_down = findings.evidence.checks[0].name == CheckName::Run;
        if let Some(archive) = self.archive.as_mut().filter(|_| !broke_down) {
            let evaluation = findings.evaluation.as_ref();
            archive.add(&submission.bundle, origin, &findings.evidence, evaluation)?;
        }
        Ok(examined)
    }

    fn measure_novelty(&mut self, submission: &Submission, findings: &mut Findings) -> Result<()> {
        let (Some(archive), Some(record)) = (&self.archive, &mut findings.evaluation) else {
            return Ok(());
        };
        let references = match &mut self.references {
            Some(references) => references,
            none => {
                let gathered =
                    References::gather(self.examiner, self.shelf, self.protocol, archive);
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
