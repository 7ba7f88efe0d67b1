//! Anthropic's Messages API.

use serde_json::{Value, json};

use super::api::{ApiFormat, Prompt, items, text_of};
use super::failure::unusual;
use super::history::{Reply, Turn, set};
use crate::message::{
    FailureKind, Message, ReplyFailure, Role, TokenUsage, ToolCall, read_arguments,
};

pub(super) const FORMAT: ApiFormat = ApiFormat {
    path: |base| format!("{}/v1/messages", base.trim_end_matches("/v1")),
    headers: |key| {
        let version = ("anthropic-version", "2023-06-01".to_owned());
        let key = key.map(|key| ("x-api-key", key.to_owned()));
        key.into_iter().chain([version]).collect()
    },
    request,
    join_stream,
    reply,
    usage,
    not_found: "check base_url and model",
};

/// The API has no default, and thinking counts towards it. `extra_body` can give another.
const MAX_TOKENS: u64 = 32_000;

/// A reply that may take over ten minutes must be streamed. The SDK reckons 128,000 tokens an hour.
const MAX_UNSTREAMED_TOKENS: u64 = 128_000 / 6;

/// Tokens that were written to the cache or read from it are counted apart from the rest.
const INPUT_TOKENS: [&str; 3] =
    ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];

fn request(prompt: &Prompt<'_>) -> Value {
    // The results of one reply's calls must share a turn, and no turn may be empty.
    let mut turns = Vec::<(Role, Vec<Value>)>::new();
    for turn in prompt.turns {
        let (role, blocks) = match turn {
            Turn::User(text) => (Role::User, vec![json!({"type": "text", "text": text})]),
            Turn::Assistant(reply) => (Role::Assistant, assistant(reply)),
            Turn::Tool { call_id, result } => {
                let block =
                    json!({"type": "tool_result", "tool_use_id": call_id, "content": result});
                (Role::User, vec![block])
            }
        };
        match turns.last_mut() {
            _ if blocks.is_empty() => {}
            Some((last, earlier)) if *last == role => earlier.extend(blocks),
            _ => turns.push((role, blocks)),
        }
    }
    // The next round starts with all of this one, and reads it from the cache.
    if let Some(last) = turns.last_mut().and_then(|(_, blocks)| blocks.last_mut()) {
        set(last, "cache_control", json!({"type": "ephemeral"}));
    }
    let messages = turns.iter().map(|(role, blocks)| json!({"role": role, "content": blocks}));
    let tools = prompt.request.tools.iter().map(|tool| {
        json!({"name": tool.name, "description": tool.description, "input_schema": tool.schema})
    });
    let mut body = prompt.complete(json!({
        "max_tokens": MAX_TOKENS,
        "system": prompt.request.system,
        "tools": tools.collect::<Value>(),
        "messages": messages.collect::<Value>(),
    }));
    if body["max_tokens"].as_u64() > Some(MAX_UNSTREAMED_TOKENS) {
        body["stream"] = true.into();
    }
    body
}

fn assistant(reply: &Reply<'_>) -> Vec<Value> {
    let mut blocks = reply.original.map_or_else(|| rebuilt(reply), |it| items(it).to_vec());
    // The API refuses blank text, and thinking that was cut off before it was signed.
    blocks.retain(|block| block["text"].as_str().is_none_or(|text| !text.trim().is_empty()));
    let is_thought = |block: &mut Value| {
        ["thinking", "redacted_thinking"].iter().any(|kind| block["type"] == *kind)
    };
    while reply.is_cut_off && blocks.pop_if(is_thought).is_some() {}
    let made = blocks.iter_mut().filter(|block| block["type"] == "tool_use");
    for (made, call) in made.zip(&reply.calls) {
        made["id"] = json!(call.id);
        made["name"] = json!(call.name);
        made["input"] = call.arguments();
    }
    blocks
}

/// The text, and a place for each call.
fn rebuilt(reply: &Reply<'_>) -> Vec<Value> {
    let mut blocks = items(reply.reasoning).to_vec();
    blocks.push(json!({"type": "text", "text": reply.text}));
    blocks.extend(reply.calls.iter().map(|_| json!({"type": "tool_use"})));
    blocks
}

/// `None` if the stream ends before the message does.
fn join_stream(stream: &str) -> Option<Value> {
    let mut message = json!({});
    let mut blocks = Vec::<Value>::new();
    for data in stream.lines().filter_map(|line| line.strip_prefix("data:")) {
        let event: Value = serde_json::from_str(data).ok()?;
        match event["type"].as_str()? {
            "error" => return Some(event),
            "message_start" => merge(&mut message, &event["message"]),
            "content_block_start" => blocks.push(event["content_block"].clone()),
            "content_block_delta" => {
                let index = usize::try_from(event["index"].as_u64()?).ok()?;
                extend_block(blocks.get_mut(index)?, &event["delta"])?;
            }
            "message_delta" => {
                merge(&mut message, &event["delta"]);
                merge(&mut message["usage"], &event["usage"]);
            }
            "message_stop" => {
                // Input that cannot be read stays as text, and makes the call malformed.
                for input in blocks.iter_mut().filter_map(|block| block.get_mut("input")) {
                    if let Ok(arguments) = read_arguments(input) {
                        *input = arguments.into();
                    }
                }
                message["content"] = blocks.into();
                return Some(message);
            }
            _ => {}
        }
    }
    None
}

fn extend_block(block: &mut Value, delta: &Value) -> Option<()> {
    let (from, to) = match delta["type"].as_str()? {
        "text_delta" => ("text", "text"),
        "thinking_delta" => ("thinking", "thinking"),
        "signature_delta" => ("signature", "signature"),
        "input_json_delta" => ("partial_json", "input"),
        _ => return Some(()),
    };
    let piece = delta[from].as_str()?;
    match block.get_mut(to) {
        Some(Value::String(text)) => text.push_str(piece),
        _ => set(block, to, piece.into()),
    }
    Some(())
}

/// A null in an event means that the field has not changed.
fn merge(object: &mut Value, fields: &Value) {
    for (key, value) in fields.as_object().into_iter().flatten().filter(|(_, it)| !it.is_null()) {
        set(object, key, value.clone());
    }
}

fn reply(body: &Value) -> Option<Message> {
    let blocks = body["content"].as_array()?;
    let uses = blocks.iter().filter(|block| block["type"] == "tool_use");
    let call = |block: &Value| ToolCall::new(&block["id"], &block["name"], &block["input"]);
    let stop = body["stop_reason"].as_str().unwrap_or_default();
    let details = &body["stop_details"];
    let why = details["explanation"].as_str().or(details["category"].as_str());
    Some(Message {
        tool_calls: uses.map(call).collect(),
        cut_off: stop == "max_tokens",
        finish_reason: unusual(&body["stop_reason"]),
        failure: (stop == "refusal")
            .then(|| ReplyFailure::new(FailureKind::Refusal, why.unwrap_or_default())),
        original: body["content"].clone(),
        ..Message::new(Role::Assistant, text_of(&body["content"]))
    })
}

fn usage(counts: &Value) -> Option<TokenUsage> {
    let inputs = INPUT_TOKENS.iter().filter_map(|key| counts[key].as_u64());
    Some(TokenUsage {
        input_tokens: inputs.reduce(u64::saturating_add)?,
        output_tokens: counts["output_tokens"].as_u64().unwrap_or(0),
    })
}
