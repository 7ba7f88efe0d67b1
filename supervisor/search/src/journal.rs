//! A search's messages. Each is written to the archive before it is acted on.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::str::FromStr;

use jiff::Timestamp;
use parlatory_common::Error;
use parlatory_kernels::Archive;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Result;
use crate::message::{Message, ReplyFailure, Role, TokenUsage, ToolCall};

/// The settings that cannot change when a search is resumed, and the flag for each.
const FIXED: [(&str, &str); 4] = [
    ("protocol_digest", "the benchmark and its options"),
    ("offline", "--config"),
    ("strategy", "--strategy"),
    ("novelty_threshold", "--novelty-threshold"),
];

/// A search's id. It is safe to use in a file name.
#[derive(Clone, Debug, Serialize)]
pub struct RunId(String);

pub struct Journal {
    archive: Archive,
    pub run_id: RunId,
    /// By conversation, and without the `discarded` ones.
    pub messages: Vec<Message>,
    pub is_resumed: bool,
    /// The conversation that messages are added to.
    pub current: usize,
    /// The failed replies from before it was opened. A model that sees a refusal refuses again.
    discarded: Vec<Message>,
    /// The conversations that ended in one of those, and have had no reply since.
    to_retry: BTreeMap<usize, ReplyFailure>,
}

impl RunId {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().simple().to_string()[..12].to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for RunId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        if (1..=64).contains(&text.len()) && text.chars().all(is_plain) {
            Ok(Self(text.to_owned()))
        } else {
            Err("use 1 to 64 ASCII letters, digits, dots, dashes and underscores")
        }
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Journal {
    /// Begins the search, or resumes it if the archive has it and `config` matches.
    pub fn open(path: &Path, run_id: RunId, seed: u64, config: Value) -> Result<Self> {
        let mut archive = Archive::create(path)?;
        let earlier = archive.search(run_id.as_str())?.unwrap_or_default();
        for (key, source) in FIXED {
            // A search that Kernaut began has none of them.
            if let Some(was) = earlier["config"].get(key).filter(|was| **was != config[key]) {
                let message = format!(
                    "the search {run_id} has the {key} {was}, not {}; give {source} as when it \
                     began, or name another --run-id",
                    config[key]
                );
                return Err(Error::invalid(path, message));
            }
        }
        let now = json!(format!("{:.6}", Timestamp::now()));
        let payload = json!({
            "run_id": run_id,
            "seed": seed,
            "config": config,
            "python_version": "",
            "platform": concat!("parlatory ", env!("CARGO_PKG_VERSION")),
            "started_at": earlier.get("started_at").unwrap_or(&now),
        });
        let mut events: Vec<Message> = archive.events(run_id.as_str())?;
        archive.put_search(run_id.as_str(), &payload)?;
        let current = events.last().map_or(0, |last| last.iteration);
        events.sort_by_key(|message| message.iteration);
        let to_retry = final_failures(&events).collect();
        let (discarded, messages) = events.into_iter().partition(|it| it.failure.is_some());
        let is_resumed = !earlier.is_null();
        Ok(Self { archive, run_id, messages, is_resumed, current, discarded, to_retry })
    }

    /// How many conversations have begun.
    pub fn iterations(&self) -> usize {
        self.messages.last().map_or(0, |last| last.iteration + 1)
    }

    /// The messages up to the end of the current conversation.
    pub fn up_to_current(&self) -> &[Message] {
        &self.messages[..self.messages.partition_point(|it| it.iteration <= self.current)]
    }

    /// The messages of the current conversation.
    pub fn conversation(&self) -> &[Message] {
        let messages = self.up_to_current();
        &messages[messages.partition_point(|it| it.iteration < self.current)..]
    }

    /// The conversation's last message, if it is the model's.
    pub fn last_reply(&self) -> Option<&Message> {
        self.conversation().last().filter(|last| last.role == Role::Assistant)
    }

    /// The failed replies with which conversations ended.
    pub fn failures(&self) -> Vec<ReplyFailure> {
        let mut failures = self.to_retry.clone();
        failures.extend(final_failures(&self.messages));
        failures.into_values().collect()
    }

    /// Whether the current conversation failed before the search was resumed.
    pub fn needs_retry(&self) -> bool {
        self.to_retry.contains_key(&self.current)
    }

    /// Goes back to the first conversation that needs a retry, if there is one.
    pub fn return_to_failed(&mut self) {
        if let Some(first) = self.to_retry.keys().next() {
            self.current = *first;
        }
    }

    /// How many replies there have been, with the discarded ones.
    pub fn replies(&self) -> usize {
        count(&self.messages, Role::Assistant) + self.discarded.len()
    }

    /// The tokens of all those replies.
    pub fn usage(&self) -> TokenUsage {
        self.messages.iter().chain(&self.discarded).filter_map(|message| message.usage).sum()
    }

    /// The first call of the conversation's latest reply that has no result.
    pub fn unanswered(&self) -> Option<&ToolCall> {
        let mut from_the_end = self.conversation().iter().rev().enumerate();
        let (answered, reply) = from_the_end.find(|(_, message)| message.role != Role::Tool)?;
        reply.tool_calls.get(answered)
    }

    /// The label prefix for the next tool call's runs.
    pub fn next_label(&self) -> String {
        let number = count(&self.messages, Role::Tool) + 1;
        format!("search:{}/{number}:", self.run_id)
    }

    pub fn begin_conversation(&mut self, prompt: String) -> Result<()> {
        self.current = self.iterations();
        self.add(Message::new(Role::User, prompt))
    }

    pub fn add(&mut self, mut message: Message) -> Result<()> {
        message.iteration = self.current;
        self.archive.add_event(self.run_id.as_str(), &message)?;
        self.messages.insert(self.up_to_current().len(), message);
        self.to_retry.remove(&self.current);
        Ok(())
    }
}

/// Each conversation that ends in a failed reply, with the failure.
fn final_failures(messages: &[Message]) -> impl Iterator<Item = (usize, ReplyFailure)> {
    let ends = messages.chunk_by(|a, b| a.iteration == b.iteration).filter_map(<[_]>::last);
    ends.filter_map(|last| Some((last.iteration, last.failure.clone()?)))
}

pub fn count(messages: &[Message], role: Role) -> usize {
    messages.iter().filter(|one| one.role == role).count()
}
