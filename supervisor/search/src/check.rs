//! Tries each model on one tool call, before a search depends on it.

use parlatory_broker::shorten;
use serde::Serialize;
use serde_json::json;

use crate::message::{Message, Role, TokenUsage};
use crate::model::{CUT_OFF, Model, Request, RequestError, RequestHooks};
use crate::{Ensemble, Objective, prompt, tools};

const INSTRUCTION: &str = "This is a test of the connection. Call query_archive with a limit of 1, \
                           and then say that you are done.";

const NO_CALL: &str = "choose a model that supports tool calls, and turn them on in the server: \
                       --jinja for llama.cpp, or --enable-auto-tool-choice and --tool-call-parser \
                       for vLLM";

#[derive(Serialize)]
pub struct ModelCheck {
    pub model: String,
    pub ok: bool,
    /// It may quote the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    pub usage: TokenUsage,
}

/// Checks the models one at a time, as the iterator is read.
pub fn check(models: &Ensemble, has_token_budget: bool) -> impl Iterator<Item = ModelCheck> {
    models.members().map(move |model| {
        let mut messages = vec![Message::new(Role::User, INSTRUCTION)];
        let error = exchange(model, has_token_budget, &mut messages).err();
        let usage = messages.iter().filter_map(|message| message.usage).sum();
        ModelCheck { model: model.name.clone(), ok: error.is_none(), error, usage }
    })
}

/// Asks for a call and returns its result, since a server may refuse only the second request.
fn exchange(
    model: &Model,
    has_token_budget: bool,
    messages: &mut Vec<Message>,
) -> Result<(), String> {
    // A search's own system prompt and tools, with the policy that makes them largest.
    let objective = Objective { novelty_threshold: Some(parlatory_evaluator::novelty::THRESHOLD) };
    let (system, tools) = (prompt::system(objective), tools::offered(objective));
    let ask = |messages: &mut Vec<Message>| {
        let request = Request { system: &system, messages, tools: &tools };
        let hooks = RequestHooks { notify: &|_| (), interrupted: &|| false, may_retry: false };
        let reply = model.reply(&request, &hooks).map_err(|error| match error {
            RequestError::Failed(message) => message,
            RequestError::Interrupted => "the check was interrupted".to_owned(),
        })?;
        messages.push(reply.clone());
        if has_token_budget {
            model.require_usage(&reply)?;
        }
        match &reply.failure {
            Some(failure) => Err(failure.to_string()),
            None if reply.cut_off => Err(reply.unfinished(CUT_OFF).to_string()),
            None => Ok(reply),
        }
    };

    let reply = ask(messages)?;
    if reply.tool_calls.is_empty() {
        let said = shorten(reply.text().trim(), 200);
        return Err(format!("the model called no tool ({NO_CALL}); it said: {said}"));
    }
    for call in &reply.tool_calls {
        if let Some(why) = &call.malformed {
            return Err(format!("the model's call is malformed: {why}; choose a stronger model"));
        }
        if tools.iter().all(|tool| tool.name != call.name) {
            let name = shorten(&call.name, 80);
            return Err(format!("the model called {name:?}, which is not a tool; {NO_CALL}"));
        }
        let result = json!({"ok": true, "candidates": []}).to_string();
        let tool_call_id = Some(call.call_id.clone());
        messages.push(Message { tool_call_id, ..Message::new(Role::Tool, result) });
    }
    let after = |error| format!("the model made the call, but not the next reply: {error}");
    ask(messages).map(drop).map_err(after)
}
