//! OpenAI's Chat Completions, which OpenRouter, vLLM, llama.cpp and Ollama speak too.

use serde_json::{Map, Value, json};

use super::{ApiFormat, Request, items, sanitise_id, text_of};
use crate::message::{Message, Role, TokenUsage, ToolCall};

pub(super) const FORMAT: ApiFormat = ApiFormat {
    path: |base| format!("{base}/chat/completions"),
    headers: |key| key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect(),
    request,
    reply,
};

/// Where servers put a model's reasoning, and want it back with the results of its calls.
const REASONING: [&str; 2] = ["reasoning_content", "reasoning_details"];

fn request(request: &Request<'_>, model: &str) -> Value {
    let mut messages = vec![json!({"role": "system", "content": request.system})];
    messages.extend(request.messages.iter().map(|one| message(one, model)));
    let tools = request.tools.iter().map(|tool| {
        json!({"type": "function", "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
        }})
    });
    json!({"tools": tools.collect::<Value>(), "messages": messages})
}

fn message(message: &Message, model: &str) -> Value {
    let mut sent = json!({"role": message.role, "content": message.text()});
    if let Some(id) = &message.tool_call_id {
        sent["tool_call_id"] = json!(id);
    }
    if !message.tool_calls.is_empty() {
        sent["tool_calls"] = message
            .tool_calls
            .iter()
            .map(|call| {
                json!({"id": call.call_id, "type": "function", "function": {
                    "name": sanitise_id(&call.name),
                    "arguments": json!(call.arguments).to_string(),
                }})
            })
            .collect();
        for (key, value) in message.reasoning_for(model).as_object().into_iter().flatten() {
            sent[key] = value.clone();
        }
    }
    sent
}

fn reply(body: &Value) -> Option<Message> {
    let choice = &body["choices"][0];
    let usage = &body["usage"];
    // OpenRouter reports an upstream failure in a reply whose status is 200.
    let message = choice.get("message").filter(|it| it.is_object() && choice["error"].is_null())?;
    let call = |call: &Value| {
        let function = &call["function"];
        ToolCall::new(&call["id"], &function["name"], &function["arguments"])
    };
    let reasoning = REASONING.into_iter().filter(|key| !message[key].is_null());
    let reasoning: Map<_, _> =
        reasoning.map(|key| (key.to_owned(), message[key].clone())).collect();
    let text = text_of(&message["content"]) + &text_of(&message["refusal"]);
    Some(Message {
        tool_calls: items(&message["tool_calls"]).iter().map(call).collect(),
        usage: Some(TokenUsage {
            input_tokens: usage["prompt_tokens"].as_u64().unwrap_or(0),
            output_tokens: usage["completion_tokens"].as_u64().unwrap_or(0),
        }),
        cut_off: choice["finish_reason"] == "length",
        reasoning: (!reasoning.is_empty()).then_some(reasoning).into(),
        ..Message::new(Role::Assistant, text)
    })
}
