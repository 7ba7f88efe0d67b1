//! The known providers, and what the formats of their APIs have in common.

use serde_json::{Map, Value};

use super::history::Turn;
use super::{Request, anthropic, chat, responses};
use crate::message::{Message, TokenUsage};

pub(super) const PROVIDERS: [Provider; 4] = [
    Provider {
        name: "openai",
        format: &responses::FORMAT,
        base_url: Some("https://api.openai.com/v1"),
        api_key_env: Some("OPENAI_API_KEY"),
        may_truncate: false,
    },
    Provider {
        name: "openrouter",
        format: &chat::FORMAT,
        base_url: Some("https://openrouter.ai/api/v1"),
        api_key_env: Some("OPENROUTER_API_KEY"),
        may_truncate: false,
    },
    Provider {
        name: "openai-compatible",
        format: &chat::FORMAT,
        base_url: None,
        api_key_env: None,
        may_truncate: true,
    },
    Provider {
        name: "anthropic",
        format: &anthropic::FORMAT,
        base_url: Some("https://api.anthropic.com"),
        api_key_env: Some("ANTHROPIC_API_KEY"),
        may_truncate: false,
    },
];

/// A known provider and its defaults.
pub(super) struct Provider {
    pub name: &'static str,
    pub format: &'static ApiFormat,
    pub base_url: Option<&'static str>,
    pub api_key_env: Option<&'static str>,
    /// Its servers may drop part of a long prompt without saying so.
    pub may_truncate: bool,
}

/// The request and reply format of an API.
pub(super) struct ApiFormat {
    /// Makes the request's path from that of the base URL.
    pub path: fn(&str) -> String,
    pub headers: fn(Option<&str>) -> Vec<(&'static str, String)>,
    pub request: fn(&Prompt<'_>) -> Value,
    /// Makes a reply's body, or an error's, from the text of an event stream.
    pub join_stream: fn(&str) -> Option<Value>,
    pub reply: fn(&Value) -> Option<Message>,
    /// Reads the `usage` of a body, which an error may have too.
    pub usage: fn(&Value) -> Option<TokenUsage>,
    /// What to check after status 404.
    pub not_found: &'static str,
}

/// A request, as one model is to see it.
pub(super) struct Prompt<'a> {
    pub request: &'a Request<'a>,
    pub turns: &'a [Turn<'a>],
    pub model: &'a str,
    pub extra_body: &'a Map<String, Value>,
}

impl Prompt<'_> {
    /// Adds the model's name and the user's fields to `body`.
    pub fn complete(&self, mut body: Value) -> Value {
        body["model"] = self.model.into();
        for (key, value) in self.extra_body {
            body[key] = value.clone();
        }
        body
    }
}

pub(super) fn bearer(key: Option<&str>) -> Vec<(&'static str, String)> {
    key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
}

/// The items of a list, and nothing of any other value.
pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a message, which is a string or a list of blocks.
pub(super) fn text_of(content: &Value) -> String {
    let blocks = items(content).iter().filter(|block| block["type"] == "text");
    let texts = blocks.filter_map(|block| block["text"].as_str());
    texts.chain(content.as_str()).collect::<Vec<_>>().join("\n")
}
