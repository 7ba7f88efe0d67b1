//! The source of replies: the offline script, or a provider's model.

mod anthropic;
mod api;
mod chat;
mod endpoint;
mod failure;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod history;
mod offline;
mod proxy;
mod responses;
mod retry;
mod truncation;

use api::PROVIDERS;
use endpoint::Endpoint;
pub(crate) use failure::CUT_OFF;
pub use offline::linear_demo;

use crate::config::Llm;
use crate::message::Message;
use crate::tools::Tool;
use crate::{Config, Result};

const OFFLINE: &str = "offline";

const CUT_OFF_CALL: &str = "the reply was cut off at the limit on tokens, so be briefer";

const UNCOUNTED: &str = "the server reports no token counts, so the budget of tokens cannot be \
                         kept; use --max-rounds in its place";

/// What `extra_body` may not replace.
const RESERVED_KEYS: [&str; 6] = ["input", "instructions", "messages", "stream", "system", "tools"];

pub(crate) struct Request<'a> {
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [Tool],
}

/// Callbacks that report a retry, and that cancel the wait.
pub(crate) struct RequestHooks<'a> {
    pub notify: &'a dyn Fn(&str),
    pub interrupted: &'a dyn Fn() -> bool,
    pub may_retry: bool,
}

pub(crate) enum RequestError {
    Interrupted,
    /// The message never contains the key.
    Failed(String),
}

/// The models of a config file.
pub struct Ensemble(Vec<Model>);

pub(crate) struct Model {
    /// `provider/model`.
    pub name: String,
    /// See [`Message::source`].
    source: String,
    weight: f64,
    checks_truncation: bool,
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
        self.0.iter().all(Model::is_offline)
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.iter().map(|model| model.name.as_str()).collect()
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = &Model> {
        self.0.iter()
    }

    pub(crate) fn draw(&self, seed: u64, round: usize) -> &Model {
        let weights: Vec<_> = self.0.iter().map(|model| model.weight).collect();
        &self.0[crate::draw(&weights, seed, round)]
    }
}

impl Model {
    fn offline() -> Self {
        let name = OFFLINE.to_owned();
        Self { source: name.clone(), name, weight: 1.0, checks_truncation: false, endpoint: None }
    }

    pub fn is_offline(&self) -> bool {
        self.endpoint.is_none()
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

        let name = format!("{}/{}", provider.name, llm.model);
        let endpoint = Endpoint::new(provider, llm)?;
        Ok(Self {
            source: format!("{name}@{}", endpoint.identity),
            name,
            weight: llm.weight,
            checks_truncation: provider.may_truncate && !llm.allow_truncation,
            endpoint: Some(endpoint),
        })
    }

    pub fn reply(
        &self,
        request: &Request<'_>,
        hooks: &RequestHooks<'_>,
    ) -> Result<Message, RequestError> {
        let mut reply = self.ask(request, hooks)?;
        if self.checks_truncation {
            truncation::check(request, &reply, |longer| self.ask(longer, hooks))?;
        }
        let failure = reply.failure.take().or_else(|| failure::of_reply(&reply, request.messages));
        if let Some(failure) = failure {
            reply.fail(failure);
        }
        // A server may return a truncated call as though it were complete.
        if let Some(call) = reply.tool_calls.last_mut().filter(|_| reply.cut_off) {
            call.malformed = Some(CUT_OFF_CALL.to_owned());
        }
        Ok(reply)
    }

    /// A budget of tokens needs the counts of every reply that a conversation goes on from.
    pub fn require_usage(&self, reply: &Message) -> Result<(), String> {
        let is_counted = self.is_offline() || reply.usage.is_some_and(|it| it.total() > 0);
        if is_counted || reply.failure.is_some() { Ok(()) } else { Err(UNCOUNTED.to_owned()) }
    }

    fn ask(
        &self,
        request: &Request<'_>,
        hooks: &RequestHooks<'_>,
    ) -> Result<Message, RequestError> {
        let reply = match &self.endpoint {
            None => offline::reply(request.messages),
            Some(endpoint) => {
                let turns = history::turns(request.messages, &self.name, &self.source);
                endpoint.post(request, &turns, hooks)?
            }
        };
        Ok(Message { model: Some(self.name.clone()), source: Some(self.source.clone()), ..reply })
    }
}
