//! The loop: ask the model, run its tools, and stop at the end or at a budget.

use std::path::Path;

use parlatory_benchmarks::{Protocol, Stamp};
use parlatory_engine::Error;
use parlatory_evaluator::job::Findings;
use parlatory_kernels::{Examiner, Scorer};
use serde::Serialize;
use serde_json::json;

use crate::journal::{Journal, count};
use crate::message::{Call, Message, Role, Usage};
use crate::model::{Request, Unanswered, Waiting};
use crate::tools::{self, Tools};
use crate::{Ensemble, Objective, Result, RunId, Standing, prompt};

/// The budgets count from the start of the search, however often it is resumed.
#[derive(Serialize)]
pub struct Plan {
    /// Without it, the search is one conversation.
    #[serde(flatten)]
    pub evolution: Option<Evolution>,
    pub max_rounds: usize,
    pub max_tool_calls: usize,
    #[serde(skip)]
    pub objective: Objective,
    #[serde(skip)]
    pub seed: u64,
    /// What the model is told of the problem.
    #[serde(skip)]
    pub context: Option<String>,
}

#[derive(Clone, Copy, Serialize)]
pub struct Evolution {
    pub iterations: usize,
    pub rounds_per_iteration: usize,
    pub tool_calls_per_iteration: usize,
}

pub struct Watcher<'a> {
    /// Is told each step, in words that may be the model's or a candidate's.
    pub tell: &'a dyn Fn(&Tally, &str),
    pub interrupted: &'a dyn Fn() -> bool,
}

/// How far a search has come.
#[derive(Serialize)]
pub struct Tally {
    pub iterations: usize,
    pub rounds: usize,
    pub tool_calls: usize,
    pub usage: Usage,
    /// Of the accepted candidates that it has scored.
    pub best: Option<Standing>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "stop_reason", rename_all = "snake_case")]
pub enum Stop {
    Finished,
    MaxRounds,
    MaxToolCalls,
    Interrupted,
    ModelError { error: String },
}

#[derive(Serialize)]
pub struct Summary {
    pub run_id: RunId,
    #[serde(flatten)]
    pub protocol: Stamp,
    #[serde(flatten)]
    pub stop: Stop,
    pub final_message: String,
    #[serde(flatten)]
    pub tally: Tally,
    pub best_baseline: Option<Standing>,
}

pub struct Campaign<'a> {
    plan: &'a Plan,
    models: &'a Ensemble,
    journal: Journal,
}

impl Plan {
    fn iterations(&self) -> usize {
        self.evolution.map_or(1, |evolution| evolution.iterations)
    }
}

impl<'a> Campaign<'a> {
    /// Begins a search, or takes up the one that the `archive` has under this id.
    pub fn open(
        archive: &Path,
        run_id: RunId,
        protocol: &Protocol,
        plan: &'a Plan,
        models: &'a Ensemble,
    ) -> Result<Self> {
        let terms = json!({
            "protocol_digest": protocol.stamp().protocol_digest,
            "strategy": plan.evolution.map_or("conversational", |_| "evolutionary"),
            "novelty_threshold": plan.objective.novelty_threshold.unwrap_or(0.0),
            "offline": models.is_offline(),
            "models": models.names(),
            "campaign": plan,
        });
        Ok(Self {
            journal: Journal::open(archive, run_id, plan.seed, terms)?,
            plan,
            models,
        })
    }

    /// Takes up the runs that had ended when the search was killed, but were not yet archived.
    pub fn recover(&self, examiner: &mut Examiner) -> Result<()> {
        if self.journal.is_resumed {
            examiner.recall(&[&self.journal.next_label(), "baseline:"])
        } else {
            Ok(())
        }
    }

    pub fn rounds(&self) -> usize {
        count(self.journal.messages(), Role::Assistant)
    }

    /// `scorer` scores train, and has scored its baselines. Gives the search's candidates too, by
    /// their names. An error is the host's, and leaves the search ready to be resumed.
    pub fn run(
        mut self,
        scorer: &mut Scorer<'_>,
        archive: &Path,
        jobs: usize,
        watcher: &Watcher<'_>,
    ) -> Result<(Summary, Vec<(String, Findings)>)> {
        let mut tools = Tools::new(scorer, archive, self.plan.objective, jobs)?;
        for id in (self.journal.messages().iter()).flat_map(|message| &message.candidate_id) {
            tools.restore(id)?;
        }
        let stop = loop {
            match self.step(&mut tools, watcher) {
                Ok(None) => {}
                Ok(Some(stop)) => break stop,
                Err(Error::Interrupted) => break Stop::Interrupted,
                Err(error) => return Err(error),
            }
        };
        let mut latest_first = self.journal.messages().iter().rev();
        let last_reply = latest_first.find(|message| message.role == Role::Assistant);
        let summary = Summary {
            run_id: self.journal.run_id().clone(),
            protocol: tools.scorer().protocol().stamp().clone(),
            stop,
            final_message: last_reply.map_or("", Message::text).to_owned(),
            tally: self.tally(&tools),
            best_baseline: tools.baselines().into_iter().next(),
        };
        Ok((summary, tools.into_candidates()))
    }

    /// Adds one message to the journal, or says why there will be no more.
    fn step(&mut self, tools: &mut Tools<'_, '_>, watcher: &Watcher<'_>) -> Result<Option<Stop>> {
        let (tally, plan) = (self.tally(tools), self.plan);
        let call = self.journal.unanswered().filter(|_| self.has_calls_left());
        let is_over = self.conversation_is_over();
        match call {
            None if is_over && tally.iterations >= plan.iterations() => {
                return Ok(Some(Stop::Finished));
            }
            _ if (watcher.interrupted)() => return Ok(Some(Stop::Interrupted)),
            _ if tally.tool_calls >= plan.max_tool_calls => return Ok(Some(Stop::MaxToolCalls)),
            Some(call) => self.answer(&call.clone(), tools, watcher)?,
            None if tally.rounds >= plan.max_rounds => return Ok(Some(Stop::MaxRounds)),
            None if is_over => {
                let opening = prompt::opening(plan, &tally, tools)?;
                self.journal.begin_conversation(opening)?;
            }
            None if self.last_reply().is_some() => {
                (self.journal).add(Message::new(Role::User, prompt::CUT_OFF))?;
            }
            None => return self.ask(&tally, tools, watcher),
        }
        Ok(None)
    }

    /// The last message, if it is the model's.
    fn last_reply(&self) -> Option<&Message> {
        (self.journal.messages().last()).filter(|last| last.role == Role::Assistant)
    }

    /// Of those that one conversation of an evolution may make.
    fn has_calls_left(&self) -> bool {
        let calls = count(self.journal.conversation(), Role::Tool);
        (self.plan.evolution).is_none_or(|each| calls < each.tool_calls_per_iteration)
    }

    fn conversation_is_over(&self) -> bool {
        let conversation = self.journal.conversation();
        let rounds = count(conversation, Role::Assistant);
        conversation.is_empty()
            || !self.has_calls_left()
            || self.last_reply().is_some_and(|reply| !reply.cut_off)
            || (self.plan.evolution).is_some_and(|each| rounds >= each.rounds_per_iteration)
    }

    fn ask(
        &mut self,
        tally: &Tally,
        tools: &Tools<'_, '_>,
        watcher: &Watcher<'_>,
    ) -> Result<Option<Stop>> {
        let request = Request {
            system: &prompt::system(self.plan.objective),
            messages: self.journal.conversation(),
            tools: &tools::offered(self.plan.objective),
        };
        let waiting = Waiting {
            tell: &|news| (watcher.tell)(tally, news),
            interrupted: watcher.interrupted,
        };
        let model = self.models.draw(self.plan.seed, tally.rounds);
        let reply = match model.reply(&request, &waiting) {
            Ok(reply) => reply,
            Err(Unanswered::Interrupted) => return Ok(Some(Stop::Interrupted)),
            Err(Unanswered::Failed(error)) => return Ok(Some(Stop::ModelError { error })),
        };
        let news = match (reply.cut_off, reply.tool_calls.is_empty()) {
            (true, _) => Some("the reply was cut off at the model's limit on tokens"),
            (false, true) => Some("the model called no tool, which ends its conversation"),
            (false, false) => None,
        };
        self.journal.add(reply)?;
        news.inspect(|news| (watcher.tell)(&self.tally(tools), news));
        Ok(None)
    }

    fn answer(
        &mut self,
        call: &Call,
        tools: &mut Tools<'_, '_>,
        watcher: &Watcher<'_>,
    ) -> Result<()> {
        let (result, candidate_id) = tools.answer(call, self.journal.next_label())?;
        self.journal.add(Message {
            tool_call_id: Some(call.call_id.clone()),
            candidate_id,
            ..Message::new(Role::Tool, result.to_string())
        })?;
        (watcher.tell)(&self.tally(tools), &tools::headline(call, &result));
        Ok(())
    }

    fn tally(&self, tools: &Tools<'_, '_>) -> Tally {
        let messages = self.journal.messages();
        let accepted = tools.candidates().filter(|found| found.evidence.accepted);
        let records = accepted.filter_map(|found| found.evaluation.as_ref());
        let ranked = self.plan.objective.ranked(records);
        Tally {
            iterations: self.journal.iterations(),
            rounds: self.rounds(),
            tool_calls: count(messages, Role::Tool),
            usage: messages.iter().filter_map(|message| message.usage).sum(),
            best: ranked.into_iter().next(),
        }
    }
}
