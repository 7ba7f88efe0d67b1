//! The loop: ask the model, run its tools, and stop at the end or at a budget.

use std::path::Path;

use parlatory_benchmarks::{Protocol, ProtocolId};
use parlatory_common::Error;
use parlatory_evaluator::job::BundleFindings;
use parlatory_kernels::{KernelRunner, Scorer};
use serde::Serialize;
use serde_json::json;

use crate::journal::{Journal, count};
use crate::message::{FailureKind, Message, ReplyFailure, Role, ToolCall};
use crate::model::{self, Request, RequestError, RequestHooks};
use crate::tools::{self, Tools};
use crate::{Ensemble, KernelScore, Result, RunId, SearchProgress, SearchSettings, prompt};

const CUT_OFF: &str = "the reply was cut off at the model's limit on tokens";
const NO_CALL: &str = "the model called no tool, which ends its conversation";

pub struct SearchObserver<'a> {
    /// Called at each step. The text may come from the model or a candidate.
    pub notify: &'a dyn Fn(&SearchProgress, &str),
    pub interrupted: &'a dyn Fn() -> bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "stop_reason", rename_all = "snake_case")]
pub enum StopReason {
    Finished,
    MaxRounds,
    MaxToolCalls,
    MaxTokens,
    Refusal,
    ContentFilter,
    EmptyReply,
    IncompleteReply,
    Interrupted,
    ModelError { error: String },
}

#[derive(Serialize)]
pub struct SearchSummary {
    pub run_id: RunId,
    #[serde(flatten)]
    pub protocol: ProtocolId,
    #[serde(flatten)]
    pub stop: StopReason,
    pub final_message: String,
    /// One for each conversation that ended without an answer.
    pub failed_replies: Vec<ReplyFailure>,
    #[serde(flatten)]
    pub progress: SearchProgress,
    pub best_baseline: Option<KernelScore>,
}

pub struct Campaign<'a> {
    settings: &'a SearchSettings,
    models: &'a Ensemble,
    journal: Journal,
}

impl<'a> Campaign<'a> {
    /// Begins a search, or resumes the one that the `archive` has under this id.
    pub fn open(
        archive: &Path,
        run_id: RunId,
        protocol: &Protocol,
        settings: &'a SearchSettings,
        models: &'a Ensemble,
    ) -> Result<Self> {
        let config = json!({
            "protocol_digest": protocol.id().protocol_digest,
            "strategy": settings.evolution.map_or("conversational", |_| "evolutionary"),
            "novelty_threshold": settings.objective.novelty_threshold.unwrap_or(0.0),
            "offline": models.is_offline(),
            "models": models.names(),
            "campaign": settings,
        });
        Ok(Self {
            journal: Journal::open(archive, run_id, settings.seed, config)?,
            settings,
            models,
        })
    }

    /// Recovers the runs that had ended when the search was killed, but were not yet archived.
    pub fn recover(&self, kernel_runner: &KernelRunner) -> Result<()> {
        if self.journal.is_resumed {
            kernel_runner.past_runs(&[&self.journal.next_label(), "baseline:"])?;
        }
        Ok(())
    }

    pub fn rounds(&self) -> usize {
        count(&self.journal.messages, Role::Assistant)
    }

    /// `scorer` must be for train, with its baselines scored. Also returns the search's candidates
    /// by name. An error is the host's, and the search can be resumed after it.
    pub fn run(
        mut self,
        scorer: &mut Scorer<'_>,
        archive: &Path,
        jobs: usize,
        observer: &SearchObserver<'_>,
    ) -> Result<(SearchSummary, Vec<(String, BundleFindings)>)> {
        let mut tools = Tools::new(scorer, archive, self.settings.objective, jobs)?;
        for id in self.journal.messages.iter().flat_map(|message| &message.candidate_id) {
            tools.restore(id)?;
        }
        let stop = loop {
            match self.step(&mut tools, observer) {
                Ok(None) => {}
                Ok(Some(stop)) => break stop,
                Err(Error::Interrupted) => break StopReason::Interrupted,
                Err(error) => return Err(error),
            }
        };
        let mut latest_first = self.journal.up_to_current().iter().rev();
        let last_reply = latest_first.find(|message| message.role == Role::Assistant);
        let summary = SearchSummary {
            run_id: self.journal.run_id.clone(),
            protocol: tools.scorer.protocol.id().clone(),
            stop,
            final_message: last_reply.map_or("", Message::text).to_owned(),
            failed_replies: self.journal.failures(),
            progress: self.progress(&tools),
            best_baseline: tools.baselines().into_iter().next(),
        };
        Ok((summary, tools.candidates))
    }

    /// Adds one message to the journal, or says why there will be no more.
    fn step(
        &mut self,
        tools: &mut Tools<'_, '_>,
        observer: &SearchObserver<'_>,
    ) -> Result<Option<StopReason>> {
        if self.next_call().is_none() && self.conversation_is_over() {
            self.journal.return_to_failed();
        }
        let progress = self.progress(tools);
        let settings = self.settings;
        let is_over = self.conversation_is_over();
        match self.next_call() {
            None if is_over
                && progress.iterations >= settings.evolution.map_or(1, |it| it.iterations) =>
            {
                return Ok(Some(self.ending(&progress)));
            }
            _ if (observer.interrupted)() => return Ok(Some(StopReason::Interrupted)),
            _ if progress.tool_calls >= settings.max_tool_calls => {
                return Ok(Some(StopReason::MaxToolCalls));
            }
            Some(call) => self.answer(&call.clone(), tools, observer)?,
            None if progress.rounds >= settings.max_rounds => {
                return Ok(Some(StopReason::MaxRounds));
            }
            None if settings.max_tokens.is_some_and(|most| progress.usage.total() >= most) => {
                return Ok(Some(StopReason::MaxTokens));
            }
            None if is_over => {
                let opening = prompt::opening(settings, &progress, tools)?;
                self.journal.begin_conversation(opening)?;
            }
            None if self.journal.last_reply().is_some() => {
                self.journal.add(Message::new(Role::User, prompt::CUT_OFF))?;
            }
            None => return self.ask(&progress, tools, observer),
        }
        Ok(None)
    }

    /// How a search ended whose conversations are all over. An evolution that found a kernel has
    /// finished, even if some of them failed.
    fn ending(&self, progress: &SearchProgress) -> StopReason {
        match self.journal.failures().last().map(|failure| failure.kind) {
            None => StopReason::Finished,
            _ if self.settings.evolution.is_some() && progress.best.is_some() => {
                StopReason::Finished
            }
            Some(FailureKind::Refusal) => StopReason::Refusal,
            Some(FailureKind::ContentFilter) => StopReason::ContentFilter,
            Some(FailureKind::EmptyReply) => StopReason::EmptyReply,
            Some(FailureKind::IncompleteReply) => StopReason::IncompleteReply,
        }
    }

    fn next_call(&self) -> Option<&ToolCall> {
        self.journal.unanswered().filter(|_| self.has_calls_left())
    }

    /// Whether the current conversation of an evolution may make another tool call.
    fn has_calls_left(&self) -> bool {
        let calls = count(self.journal.conversation(), Role::Tool);
        self.settings.evolution.is_none_or(|each| calls < each.tool_calls_per_iteration)
    }

    /// Whether a budget would leave the model no round after `reply`.
    fn is_last_round(&self, reply: &Message, progress: &SearchProgress) -> bool {
        let (settings, conversation) = (self.settings, self.journal.conversation());
        let calls = reply.tool_calls.len();
        let tokens = progress.usage.total().saturating_add(reply.usage.unwrap_or_default().total());
        progress.rounds + 1 >= settings.max_rounds
            || progress.tool_calls + calls >= settings.max_tool_calls
            || settings.max_tokens.is_some_and(|most| tokens >= most)
            || settings.evolution.is_some_and(|each| {
                count(conversation, Role::Assistant) + 1 >= each.rounds_per_iteration
                    || count(conversation, Role::Tool) + calls >= each.tool_calls_per_iteration
            })
    }

    fn conversation_is_over(&self) -> bool {
        if self.journal.needs_retry() {
            return false;
        }
        let conversation = self.journal.conversation();
        let rounds = count(conversation, Role::Assistant);
        conversation.is_empty()
            || !self.has_calls_left()
            || self.journal.last_reply().is_some_and(|reply| !reply.cut_off)
            || self.settings.evolution.is_some_and(|each| rounds >= each.rounds_per_iteration)
    }

    fn ask(
        &mut self,
        progress: &SearchProgress,
        tools: &Tools<'_, '_>,
        observer: &SearchObserver<'_>,
    ) -> Result<Option<StopReason>> {
        let request = Request {
            system: &prompt::system(self.settings.objective),
            messages: self.journal.conversation(),
            tools: &tools::offered(self.settings.objective),
        };
        let hooks = RequestHooks {
            notify: &|text| (observer.notify)(progress, text),
            interrupted: observer.interrupted,
            may_retry: true,
        };
        let model = self.models.draw(self.settings.seed, self.journal.replies());
        let mut reply = match model.reply(&request, &hooks) {
            Ok(reply) => reply,
            Err(RequestError::Interrupted) => return Ok(Some(StopReason::Interrupted)),
            Err(RequestError::Failed(error)) => return Ok(Some(StopReason::ModelError { error })),
        };
        if let (Some(_), Err(why)) = (self.settings.max_tokens, model.require_usage(&reply)) {
            return Ok(Some(StopReason::ModelError { error: format!("{}: {why}", model.name) }));
        }
        if reply.is_cut_off_early() && self.is_last_round(&reply, progress) {
            reply.fail(reply.unfinished(model::CUT_OFF));
        }
        let text = match &reply.failure {
            Some(failure) => Some(failure.to_string()),
            None if reply.cut_off => Some(CUT_OFF.to_owned()),
            None => reply.tool_calls.is_empty().then(|| NO_CALL.to_owned()),
        };
        self.journal.add(reply)?;
        text.inspect(|text| (observer.notify)(&self.progress(tools), text));
        Ok(None)
    }

    fn answer(
        &mut self,
        call: &ToolCall,
        tools: &mut Tools<'_, '_>,
        observer: &SearchObserver<'_>,
    ) -> Result<()> {
        let (result, candidate_id) = tools.answer(call, self.journal.next_label())?;
        self.journal.add(Message {
            tool_call_id: Some(call.call_id.clone()),
            candidate_id,
            ..Message::new(Role::Tool, result.to_string())
        })?;
        (observer.notify)(&self.progress(tools), &tools::log_line(call, &result));
        Ok(())
    }

    fn progress(&self, tools: &Tools<'_, '_>) -> SearchProgress {
        let messages = &self.journal.messages;
        let accepted = tools.candidates.iter().filter(|(_, found)| found.evidence.accepted);
        let records = accepted.filter_map(|(_, found)| found.evaluation.as_ref());
        let ranked = self.settings.objective.ranked(records);
        SearchProgress {
            iterations: self.journal.iterations(),
            current_iteration: self.journal.current + 1,
            rounds: self.rounds(),
            tool_calls: count(messages, Role::Tool),
            usage: self.journal.usage(),
            best: ranked.into_iter().next(),
        }
    }
}
