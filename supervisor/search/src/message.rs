//! One turn of a conversation, as the archive's `events` hold it.

use std::fmt;
use std::iter::Sum;
use std::ops::Not;

use parlatory_broker::shorten;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// Well below the nesting that can be read back from the archive.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    User,
    #[default]
    Assistant,
    Tool,
}

/// The first four fields are Kernaut's.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Message {
    pub role: Role,
    pub content: Option<String>,
    pub tool_calls: Vec<ToolCall>,
    pub tool_call_id: Option<String>,
    /// Which conversation of its search it belongs to, from 0.
    pub iteration: usize,
    /// Who wrote it, as `provider/model`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usage: Option<TokenUsage>,
    /// It ran into the model's limit on tokens.
    #[serde(skip_serializing_if = "Not::not")]
    pub cut_off: bool,
    /// Why the server ended it, unless that is one of the usual reasons.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finish_reason: Option<String>,
    /// Why it is no answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<ReplyFailure>,
    /// The reply as it came, in its API's format.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub original: Value,
    /// The model and its server. No other is sent `original`, or the ids of the calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The model's reasoning, in an archive from the first release, which has no `original`.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub reasoning: Value,
    /// The candidate that a tool verified or scored.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub candidate_id: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ToolCall {
    pub call_id: String,
    pub name: String,
    pub arguments: Map<String, Value>,
    /// Why the call is invalid. Arguments that could not be read are left empty, since servers
    /// refuse a conversation that holds them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub malformed: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReplyFailure {
    pub kind: FailureKind,
    /// The provider's explanation, which may be empty.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    Refusal,
    ContentFilter,
    EmptyReply,
    IncompleteReply,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TokenUsage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: Some(content.into()), ..Self::default() }
    }

    pub fn text(&self) -> &str {
        self.content.as_deref().unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.tool_calls.is_empty() && self.text().trim().is_empty()
    }

    /// Whether it was cut off with no whole call. The last call of such a reply is never run.
    pub fn is_cut_off_early(&self) -> bool {
        self.cut_off && self.tool_calls.len() <= 1
    }

    /// The failure of a reply that the model did not finish. `why` may be empty.
    pub fn unfinished(&self, why: &str) -> ReplyFailure {
        let kind =
            if self.is_empty() { FailureKind::EmptyReply } else { FailureKind::IncompleteReply };
        let detail = match &self.finish_reason {
            None => why.to_owned(),
            Some(reason) if why.is_empty() => format!("the server ended it with {reason}"),
            Some(reason) => format!("the server ended it with {reason}; {why}"),
        };
        ReplyFailure::new(kind, &detail)
    }

    /// Makes it a failed reply, which may have stopped in the middle of a call.
    pub fn fail(&mut self, failure: ReplyFailure) {
        self.failure = Some(failure);
        self.tool_calls.clear();
        self.cut_off = false;
    }
}

impl ReplyFailure {
    pub fn new(kind: FailureKind, detail: &str) -> Self {
        Self { kind, detail: shorten(detail.trim(), 500).into_owned() }
    }
}

impl fmt::Display for ReplyFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            FailureKind::Refusal => "the model refused to answer",
            FailureKind::ContentFilter => "the provider's content filter stopped the reply",
            FailureKind::EmptyReply => "the model's reply was empty",
            FailureKind::IncompleteReply => "the model's reply was incomplete",
        })?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, ": {}", self.detail) }
    }
}

impl ToolCall {
    /// Takes whatever a model sent. `arguments` is an object, or the text of one.
    pub fn new(id: &Value, name: &Value, arguments: &Value) -> Self {
        let read = read_arguments(arguments);
        let word = |value: &Value| value.as_str().filter(|s| !s.is_empty()).map(str::to_owned);
        Self {
            call_id: word(id).unwrap_or_else(|| format!("call_{}", uuid::Uuid::new_v4().simple())),
            name: word(name).unwrap_or("unnamed".to_owned()),
            malformed: read.as_ref().err().cloned(),
            arguments: read.unwrap_or_default(),
        }
    }
}

pub fn read_arguments(given: &Value) -> Result<Map<String, Value>, String> {
    let value = match given {
        Value::String(text) if text.trim().is_empty() => Value::Null,
        Value::String(text) => serde_json::from_str(text)
            .map_err(|error| format!("the arguments are not valid JSON: {error}"))?,
        _ => given.clone(),
    };
    match value {
        _ if depth(&value) > MAX_DEPTH => {
            Err(format!("the arguments nest deeper than {MAX_DEPTH}"))
        }
        Value::Object(members) => Ok(members),
        Value::Null => Ok(Map::new()),
        _ => Err("the arguments are not a JSON object".to_owned()),
    }
}

fn depth(value: &Value) -> usize {
    let deepest = match value {
        Value::Array(items) => items.iter().map(depth).max(),
        Value::Object(members) => members.values().map(depth).max(),
        _ => None,
    };
    deepest.map_or(0, |depth| depth + 1)
}

impl TokenUsage {
    pub fn total(&self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl Sum for TokenUsage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            input_tokens: sum.input_tokens.saturating_add(one.input_tokens),
            output_tokens: sum.output_tokens.saturating_add(one.output_tokens),
        })
    }
}
