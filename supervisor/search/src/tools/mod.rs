//! What a model can do. It all goes through a scorer of train and that split's archive.

mod catalogue;
mod drafts;
mod novelty;
mod views;

use std::path::Path;

use catalogue::{CandidateArgument, DraftArgument, Object, Query, Submit, View, WithParameters};
pub use catalogue::{Tool, offered};
pub use novelty::NICHES;
use parlatory_broker::shorten;
use parlatory_common::Error;
use parlatory_evaluator::job::BundleFindings;
use parlatory_evaluator_base::{Bundle, Origin};
use parlatory_kernels::archive::Entry;
use parlatory_kernels::{Archive, Scorer, Submission};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
pub use views::log_line;

use crate::message::ToolCall;
use crate::{KernelScore, Objective, Result};

pub struct Tools<'a, 's> {
    pub scorer: &'a mut Scorer<'s>,
    archive: Archive,
    objective: Objective,
    jobs: usize,
    /// The candidates that this search has verified or scored, with their names.
    pub candidates: Vec<(String, BundleFindings)>,
    /// The label prefix for the current call's runs.
    label: String,
    /// The candidate that the current call is about.
    current_candidate: Option<String>,
}

/// Why a call has no result.
enum ToolError {
    /// The model can correct it.
    BadCall(String),
    /// It ends the search, and is not shown to the model.
    Host(Error),
}

type ToolResult = std::result::Result<Value, ToolError>;

impl From<Error> for ToolError {
    fn from(error: Error) -> Self {
        Self::Host(error)
    }
}

impl From<String> for ToolError {
    fn from(message: String) -> Self {
        Self::BadCall(message)
    }
}

impl<'a, 's> Tools<'a, 's> {
    pub fn new(
        scorer: &'a mut Scorer<'s>,
        archive: &Path,
        objective: Objective,
        jobs: usize,
    ) -> Result<Self> {
        Ok(Self {
            archive: Archive::create(archive)?,
            scorer,
            objective,
            jobs,
            candidates: Vec::new(),
            label: String::new(),
            current_candidate: None,
        })
    }

    /// The result for the model, and the id of the candidate that was verified or scored for it.
    pub fn answer(&mut self, call: &ToolCall, label: String) -> Result<(Value, Option<String>)> {
        self.label = label;
        let result = match self.dispatch(call) {
            Ok(result) => views::join(json!({"ok": true}), result),
            Err(ToolError::BadCall(message)) => views::error(&message),
            Err(ToolError::Host(error)) => return Err(error),
        };
        Ok((result, self.current_candidate.take()))
    }

    fn dispatch(&mut self, call: &ToolCall) -> ToolResult {
        match call.name.as_str() {
            "submit_candidate" => self.submit(&arguments(call)?),
            "verify_candidate" => Ok(views::checks(&self.findings_of(&arguments(call)?)?)),
            "evaluate_candidate" => {
                let findings = self.findings_of(&arguments(call)?)?;
                Ok(self.detail_view(&findings))
            }
            "inspect_candidate" => {
                let CandidateArgument { candidate_id } = arguments(call)?;
                Ok(views::bundle(&self.find(&candidate_id)?.bundle))
            }
            "query_archive" => self.query(&arguments(call)?),
            "stage_candidate" => self.stage(arguments(call)?),
            "verify_staged_candidate" => {
                let DraftArgument { draft_id } = arguments(call)?;
                self.evaluate_draft(&WithParameters { draft_id, parameters: Object::new() })
            }
            "evaluate_parameters" => self.evaluate_draft(&arguments(call)?),
            "optimize_parameters" => self.optimize(&arguments(call)?),
            "submit_staged_candidate" => self.submit_draft(&arguments(call)?),
            "propose_formulation" if self.objective.wants_novelty() => {
                self.propose(&arguments(call)?)
            }
            other => {
                let names: Vec<_> = offered(self.objective).iter().map(|tool| tool.name).collect();
                let other = shorten(other, 80);
                let names = names.join(", ");
                Err(format!("there is no tool {other:?}; the tools are {names}").into())
            }
        }
    }

    fn submit(&mut self, fields: &Submit) -> ToolResult {
        let bundle = self.validate(fields)?;
        let findings = self.evaluate(bundle)?;
        Ok(self.summary_view(&findings))
    }

    /// The bundle, if the search's rules allow it.
    fn validate(&self, fields: &Submit) -> Result<Bundle, ToolError> {
        let mut document = json!(fields);
        if self.objective.wants_novelty() {
            document = views::join(document, self.notes(&fields.formulation_id)?);
        }
        let bundle = Bundle::parse(&document.to_string())
            .map_err(|all| all.iter().map(ToString::to_string).collect::<Vec<_>>().join("; "))?;
        let mut parents = Vec::new();
        for id in &bundle.parents {
            parents.push(self.find(id)?.bundle);
        }
        if self.objective.wants_novelty() {
            novelty::check(&bundle, &parents)?;
        }
        Ok(bundle)
    }

    fn find(&self, id: &str) -> Result<Submission, ToolError> {
        match self.archive.find(id) {
            Ok(found) if found.bundle.candidate_id() == id => Ok(found),
            Ok(_) | Err(Error::Invalid(_)) => Err(format!(
                "no candidate has the id {:?}; query_archive lists the ids",
                shorten(id, 80)
            )
            .into()),
            Err(error) => Err(error.into()),
        }
    }

    fn findings_of(&mut self, named: &CandidateArgument) -> Result<BundleFindings, ToolError> {
        let bundle = self.find(&named.candidate_id)?.bundle;
        Ok(self.evaluate(bundle)?)
    }

    /// Runs a bundle, unless the archive has its result.
    fn evaluate(&mut self, bundle: Bundle) -> Result<BundleFindings> {
        let label = self.label.clone() + &bundle.name;
        let submission = &Submission { label, bundle };
        let findings = match self.scorer.earlier(submission)? {
            Some(findings) => findings,
            None => {
                let mut findings = self.scorer.evaluate(submission)?.findings;
                self.scorer.finalise(submission, &mut findings)?;
                findings
            }
        };
        self.current_candidate = Some(submission.bundle.candidate_id());
        self.keep(submission, &findings);
        Ok(findings)
    }

    /// Counts a candidate from before the search was resumed as its own.
    pub fn restore(&mut self, id: &str) -> Result<()> {
        match self.find(id) {
            Ok(submission) => {
                let findings = self.scorer.earlier(&submission)?;
                findings.inspect(|findings| self.keep(&submission, findings));
                Ok(())
            }
            // Its run failed, so it was never archived.
            Err(ToolError::BadCall(_)) => Ok(()),
            Err(ToolError::Host(error)) => Err(error),
        }
    }

    fn keep(&mut self, submission: &Submission, findings: &BundleFindings) {
        let origin = findings.evaluation.as_ref().map(|it| it.metadata.origin);
        if origin != Some(Origin::Baseline) && !self.scorer.is_baseline(submission) {
            let id = &findings.evidence.candidate_id;
            self.candidates.retain(|(_, other)| other.evidence.candidate_id != *id);
            self.candidates.push((submission.bundle.name.clone(), findings.clone()));
        }
    }

    fn query(&self, query: &Query) -> ToolResult {
        if !(1..=Query::MAX_LIMIT).contains(&query.limit) {
            return Err(format!("limit: must be from 1 to {}", Query::MAX_LIMIT).into());
        }
        let entries = self.entries()?;
        let listed = match query.view {
            View::Recent => entries.iter().rev().collect(),
            View::Frontier => self.objective.frontier(&entries),
        };
        let rows = listed.iter().take(query.limit).map(|it| self.row(it));
        Ok(json!({"candidates": rows.collect::<Value>()}))
    }

    fn entries(&self) -> Result<Vec<Entry>> {
        self.archive.entries(self.scorer.protocol.id())
    }

    /// The frontier of the archive's discoveries, the best first.
    pub fn frontier(&self) -> Result<Vec<Value>> {
        let mut entries = self.entries()?;
        entries.retain(|entry| entry.origin == Origin::Discovered);
        let frontier = self.objective.frontier(&entries);
        Ok(frontier.into_iter().map(|entry| self.row(entry)).collect())
    }

    /// All that a model needs to build on a candidate.
    pub fn describe(&self, id: &str) -> Result<Value> {
        let submission = self.archive.find(id)?;
        let results = self.scorer.earlier(&submission)?;
        let results = results.map_or(json!({}), |findings| self.detail_view(&findings));
        Ok(views::join(views::bundle(&submission.bundle), results))
    }

    /// The best first.
    pub fn baselines(&self) -> Vec<KernelScore> {
        self.objective.ranked(self.scorer.baselines())
    }
}

fn arguments<T: DeserializeOwned>(call: &ToolCall) -> Result<T, ToolError> {
    if let Some(why) = &call.malformed {
        return Err(format!("{why}; send the call again").into());
    }
    // Models write null for what they mean to leave out.
    let mut given = call.arguments.clone();
    given.retain(|_, value| !value.is_null());
    serde_path_to_error::deserialize(Value::Object(given)).map_err(|error| error.to_string().into())
}
