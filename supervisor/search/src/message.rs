//! One turn of a conversation, as the archive's `events` hold it.

use std::iter::Sum;
use std::ops::Not;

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
    /// What its provider wants back unchanged. No other model is sent it.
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

    pub fn reasoning_for(&self, model: &str) -> &Value {
        if self.model.as_deref() == Some(model) { &self.reasoning } else { &Value::Null }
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

fn read_arguments(given: &Value) -> Result<Map<String, Value>, String> {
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
