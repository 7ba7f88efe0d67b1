//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::{ApiFormat, Request, items, sanitise_id, text_of};
use crate::message::{Message, Role, TokenUsage, ToolCall};

pub(super) const FORMAT: ApiFormat = ApiFormat {
    path: |base| format!("{}/v1/messages", base.trim_end_matches("/v1")),
    headers: |key| {
        let version = ("anthropic-version", "2023-06-01".to_owned());
        let key = key.map(|key| ("x-api-key", key.to_owned()));
        key.into_iter().chain([version]).collect()
    },
    request,
    reply,
};

/// The API has no default. `extra_body` can give another.
const MAX_TOKENS: u32 = 8_192;

/// Tokens that were written to the cache or read from it are counted apart from the rest.
const INPUT_TOKENS: [&str; 3] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];

fn request(request: &Request<'_>, model: &str) -> Value {
    // The results of one reply's calls must share a turn, and no turn may be empty.
    let mut turns = Vec::<(Role, Vec<Value>)>::new();
    for message in request.messages {
        let role = match message.role {
            Role::Tool => Role::User,
            role => role,
        };
        match (turns.last_mut(), blocks(message, model)) {
            (_, blocks) if blocks.is_empty() => {}
            (Some((last, earlier)), blocks) if *last == role => earlier.extend(blocks),
            (_, blocks) => turns.push((role, blocks)),
        }
    }
    // The next round starts with all of this one, and reads it from the cache.
    if let Some(last) = turns.last_mut().and_then(|(_, blocks)| blocks.last_mut()) {
        last["cache_control"] = json!({"type": "ephemeral"});
    }
    let messages = turns.iter().map(|(role, blocks)| json!({"role": role, "content": blocks}));
    let tools = request.tools.iter().map(|tool| {
        json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema})
    });
    json!({
        "max_tokens": MAX_TOKENS,
        "system": request.system,
        "tools": tools.collect::<Value>(),
        "messages": messages.collect::<Value>(),
    })
}

fn blocks(message: &Message, model: &str) -> Vec<Value> {
    let text = message.text();
    if let Some(id) = &message.tool_call_id {
        return vec![
            json!({"type": "tool_result", "tool_use_id": sanitise_id(id), "content": text}),
        ];
    }
    let mut blocks = Vec::new();
    if !message.tool_calls.is_empty() {
        blocks.extend_from_slice(items(message.reasoning_for(model)));
    }
    if !text.trim().is_empty() {
        blocks.push(json!({"type": "text", "text": text}));
    }
    blocks.extend(message.tool_calls.iter().map(|call| {
        let (id, name) = (sanitise_id(&call.call_id), sanitise_id(&call.name));
        json!({"type": "tool_use", "id": id, "name": name, "input": call.arguments})
    }));
    blocks
}

fn reply(body: &Value) -> Option<Message> {
    let blocks = body["content"].as_array()?;
    let usage = &body["usage"];
    let of_kind = |kinds: &'static [&str]| {
        blocks.iter().filter(move |block| kinds.iter().any(|kind| block["type"] == *kind))
    };
    let call = |block: &Value| ToolCall::new(&block["id"], &block["name"], &block["input"]);
    let reasoning: Vec<_> = of_kind(&["thinking", "redacted_thinking"]).cloned().collect();
    let inputs = INPUT_TOKENS.iter().filter_map(|key| usage[key].as_u64());
    Some(Message {
        tool_calls: of_kind(&["tool_use"]).map(call).collect(),
        usage: Some(TokenUsage {
            input_tokens: inputs.fold(0, u64::saturating_add),
            output_tokens: usage["output_tokens"].as_u64().unwrap_or(0),
        }),
        cut_off: body["stop_reason"] == "max_tokens",
        reasoning: (!reasoning.is_empty()).then_some(reasoning).into(),
        ..Message::new(Role::Assistant, text_of(&body["content"]))
    })
}
