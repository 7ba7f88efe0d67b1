//! The source of replies: the offline script, or a provider's model.

mod anthropic;
mod endpoint;
mod offline;
mod openai;

use endpoint::Endpoint;
pub use offline::linear_demo;
use serde_json::Value;

use crate::config::Llm;
use crate::message::Message;
use crate::tools::Tool;
use crate::{Config, Result};

const OFFLINE: &str = "offline";

const CUT_OFF_CALL: &str = "the reply was cut off at the limit on tokens, so be briefer";

/// What `extra_body` may not replace.
const RESERVED_KEYS: [&str; 4] = ["messages", "stream", "system", "tools"];

/// The longest tool name or call id that is sent back.
const MAX_ID_CHARS: usize = 64;

const PROVIDERS: [Provider; 4] = [
    Provider {
        name: "openai",
        format: &openai::FORMAT,
        base_url: Some("https://api.openai.com/v1"),
        api_key_env: Some("OPENAI_API_KEY"),
    },
    Provider {
        name: "openrouter",
        format: &openai::FORMAT,
        base_url: Some("https://openrouter.ai/api/v1"),
        api_key_env: Some("OPENROUTER_API_KEY"),
    },
    Provider {
        name: "openai-compatible",
        format: &openai::FORMAT,
        base_url: None,
        api_key_env: None,
    },
    Provider {
        name: "anthropic",
        format: &anthropic::FORMAT,
        base_url: Some("https://api.anthropic.com"),
        api_key_env: Some("ANTHROPIC_API_KEY"),
    },
];

/// A known provider and its defaults.
struct Provider {
    name: &'static str,
    format: &'static ApiFormat,
    base_url: Option<&'static str>,
    api_key_env: Option<&'static str>,
}

/// The request and reply format of an API.
struct ApiFormat {
    /// Makes the request's path from that of the base URL.
    path: fn(&str) -> String,
    headers: fn(Option<&str>) -> Vec<(&'static str, String)>,
    /// Makes the body, except `model`. The second argument is `provider/model`.
    request: fn(&Request<'_>, &str) -> Value,
    reply: fn(&Value) -> Option<Message>,
}

pub(crate) struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
}

/// Callbacks that report a retry, and that cancel the wait.
pub(crate) struct RequestHooks<'a> {
    pub notify: &'a dyn Fn(&str),
    pub interrupted: &'a dyn Fn() -> bool,
}

pub(crate) enum RequestError {
    Interrupted,
    /// The message never contains the key.
    Failed(String),
}

/// The models of a config file.
pub struct Ensemble(Vec<Model>);

pub(crate) struct Model {
    name: String,
    weight: f64,
    /// The offline provider has none.
    endpoint: Option<Endpoint>,
}

impl Ensemble {
    /// Reads the keys from the environment, and contacts nobody.
    pub fn new(config: &Config) -> Result<Self> {
        let model = |(table, llm)| {
            Model::new(llm).map_err(|problem| config.refuse(format!("{table}.{problem}")))
        };
        let mut models = config.models().into_iter().map(model).collect::<Result<Vec<_>>>()?;
        if models.is_empty() {
            models.push(Model::offline());
        }
        Ok(Self(models))
    }

    pub fn is_offline(&self) -> bool {
        self.0.iter().all(|model| model.endpoint.is_none())
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(|model| model.name.as_str()).collect()
    }

    pub(crate) fn draw(&self, seed: u64, round: usize) -> &Model {
        let weights: Vec<_> = self.0.iter().map(|model| model.weight).collect();
        &self.0[crate::draw(&weights, seed, round)]
    }
}

impl Model {
    fn offline() -> Self {
        Self { name: OFFLINE.to_owned(), weight: 1.0, endpoint: None }
    }

    /// An error starts with the config key that caused it.
    fn new(llm: &Llm) -> Result<Self, String> {
        // The second is what Kernaut's example calls it.
        if [OFFLINE, "offline-demo"].contains(&llm.provider.as_str()) {
            return Ok(Self::offline());
        }
        let Some(provider) = PROVIDERS.iter().find(|known| known.name == llm.provider) else {
            let names = PROVIDERS.map(|known| known.name).join(", ");
            return Err(format!("provider: must be {names} or {OFFLINE}"));
        };
        if llm.model.is_empty() {
            return Err("model: is missing; add it".to_owned());
        }
        if !(llm.weight > 0.0 && llm.weight.is_finite()) {
            return Err("weight: must be above 0".to_owned());
        }
        if let Some(key) = RESERVED_KEYS.iter().find(|key| llm.extra_body.contains_key(**key)) {
            return Err(format!("extra_body.{key}: cannot be changed; take it out"));
        }

        Ok(Self {
            name: format!("{}/{}", provider.name, llm.model),
            weight: llm.weight,
            endpoint: Some(Endpoint::new(provider, llm)?),
        })
    }

    pub fn reply(
        &self,
        request: &Request<'_>,
        hooks: &RequestHooks<'_>,
    ) -> Result<Message, RequestError> {
        let mut reply = match &self.endpoint {
            None => offline::reply(request.messages),
            Some(endpoint) => endpoint.post(request, &self.name, hooks)?,
        };
        // A server may return a truncated call as though it were complete.
        if let Some(call) = reply.tool_calls.last_mut().filter(|_| reply.cut_off) {
            call.malformed = Some(CUT_OFF_CALL.to_owned());
        }
        reply.model = Some(self.name.clone());
        Ok(reply)
    }
}

/// Makes a model's tool name or call id acceptable to servers, which would otherwise refuse every
/// later request of the conversation.
fn sanitise_id(word: &str) -> String {
    let start: String = word.chars().take(MAX_ID_CHARS).collect();
    start.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

/// The items of a list, and nothing of any other value.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The text of a message, which is a string or a list of blocks.
fn text_of(content: &Value) -> String {
    let blocks = items(content).iter().filter(|block| block["type"] == "text");
    let texts = blocks.filter_map(|block| block["text"].as_str());
    texts.chain(content.as_str()).collect::<Vec<_>>().join("\n")
}
