//! A search's messages. Each is written to the archive before it is acted on.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use jiff::Timestamp;
use parlatory_common::Error;
use parlatory_kernels::Archive;
use serde::Serialize;
use serde_json::{Value, json};

use crate::Result;
use crate::message::{Message, ReplyFailure, Role, ToolCall};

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
    pub messages: Vec<Message>,
    pub is_resumed: bool,
    /// How many messages it had when it was opened.
    earlier_messages: usize,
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
        let messages: Vec<_> = archive.events(run_id.as_str())?;
        archive.put_search(run_id.as_str(), &payload)?;
        let earlier_messages = messages.len();
        Ok(Self { archive, run_id, messages, is_resumed: !earlier.is_null(), earlier_messages })
    }

    /// How many conversations have begun.
    pub fn iterations(&self) -> usize {
        self.messages.last().map_or(0, |last| last.iteration + 1)
    }

    /// The messages of the latest conversation.
    pub fn conversation(&self) -> &[Message] {
        let mut all = self.messages.chunk_by(|a, b| a.iteration == b.iteration);
        all.next_back().unwrap_or_default()
    }

    /// The last message, if it is the model's. A resumed search asks again after a failed reply.
    pub fn last_reply(&self) -> Option<&Message> {
        let is_new = self.messages.len() > self.earlier_messages;
        let last = self.messages.last();
        last.filter(|last| last.role == Role::Assistant && (is_new || last.failure.is_none()))
    }

    /// The failed replies with which conversations ended.
    pub fn failures(&self) -> Vec<ReplyFailure> {
        let conversations = self.messages.chunk_by(|a, b| a.iteration == b.iteration);
        conversations.filter_map(|messages| messages.last()?.failure.clone()).collect()
    }

    /// The first call of the latest reply that has no result.
    pub fn unanswered(&self) -> Option<&ToolCall> {
        let mut from_the_end = self.messages.iter().rev().enumerate();
        let (answered, reply) = from_the_end.find(|(_, message)| message.role != Role::Tool)?;
        reply.tool_calls.get(answered)
    }

    /// The label prefix for the next tool call's runs.
    pub fn next_label(&self) -> String {
        let number = count(&self.messages, Role::Tool) + 1;
        format!("search:{}/{number}:", self.run_id)
    }

    pub fn begin_conversation(&mut self, prompt: String) -> Result<()> {
        self.write(self.iterations(), Message::new(Role::User, prompt))
    }

    pub fn add(&mut self, message: Message) -> Result<()> {
        self.write(self.iterations() - 1, message)
    }

    fn write(&mut self, iteration: usize, mut message: Message) -> Result<()> {
        message.iteration = iteration;
        self.archive.add_event(self.run_id.as_str(), &message)?;
        self.messages.push(message);
        Ok(())
    }
}

pub fn count(messages: &[Message], role: Role) -> usize {
    messages.iter().filter(|one| one.role == role).count()
}
