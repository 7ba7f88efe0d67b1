//! OpenAI's Responses API. Nothing is stored at the provider, so each request has the whole
//! conversation, with the model's reasoning in encrypted form.

use serde_json::{Value, json};

use super::api::{ApiFormat, Prompt, bearer, items};
use super::failure::unusual;
use super::history::{Reply, Turn};
use crate::message::{FailureKind, Message, ReplyFailure, Role, TokenUsage, ToolCall};

pub(super) const FORMAT: ApiFormat = ApiFormat {
    path: |base| format!("{base}/responses"),
    headers: bearer,
    request,
    join_stream: |_| None,
    reply,
    usage,
    not_found: "check base_url and model; for a server that has only Chat Completions, set \
                provider to openai-compatible",
};

/// What the other APIs call `max_output_tokens`.
const TOKEN_LIMITS: [&str; 2] = ["max_tokens", "max_completion_tokens"];

fn request(prompt: &Prompt<'_>) -> Value {
    let input = prompt.turns.iter().flat_map(|turn| match turn {
        Turn::User(text) => vec![json!({"role": "user", "content": text})],
        Turn::Assistant(reply) => assistant(reply),
        Turn::Tool { call_id, result } => {
            vec![json!({"type": "function_call_output", "call_id": call_id, "output": result})]
        }
    });
    let tools = prompt.request.tools.iter().map(|tool| {
        json!({
            "type": "function",
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
            // Strict mode allows no object with free keys, and a kernel's parameters are one.
            "strict": false,
        })
    });
    let mut body = prompt.complete(json!({
        "instructions": prompt.request.system,
        "tools": tools.collect::<Value>(),
        "input": input.collect::<Value>(),
        "store": false,
        "include": ["reasoning.encrypted_content"],
    }));
    for key in TOKEN_LIMITS {
        if let Some(limit) = body.as_object_mut().and_then(|fields| fields.shift_remove(key)) {
            body["max_output_tokens"] = limit;
        }
    }
    body
}

fn assistant(reply: &Reply<'_>) -> Vec<Value> {
    let mut sent = reply.original.map_or_else(|| rebuilt(reply), |output| items(output).to_vec());
    // The API refuses reasoning that led to nothing, as in a reply that was cut off.
    while sent.pop_if(|item| item["type"] == "reasoning").is_some() {}
    let made = sent.iter_mut().filter(|item| item["type"] == "function_call");
    for (made, call) in made.zip(&reply.calls) {
        made["call_id"] = json!(call.id);
        call.write_function(made);
    }
    sent
}

/// The text, and a place for each call.
fn rebuilt(reply: &Reply<'_>) -> Vec<Value> {
    let text = Some(reply.text).filter(|text| !text.trim().is_empty());
    let text = text.map(|text| json!({"role": "assistant", "content": text}));
    text.into_iter().chain(reply.calls.iter().map(|_| json!({"type": "function_call"}))).collect()
}

fn reply(body: &Value) -> Option<Message> {
    let output = body["output"].as_array()?;
    let status = body["status"].as_str().unwrap_or("completed");
    if !["completed", "incomplete"].contains(&status) {
        return None;
    }
    let of_kind = |kind: &'static str| output.iter().filter(move |item| item["type"] == kind);
    let said = |key: &str| {
        let parts = of_kind("message").flat_map(|message| items(&message["content"]));
        parts.filter_map(|part| part[key].as_str()).collect::<Vec<_>>()
    };
    let failure = match &said("refusal")[..] {
        [refusal, ..] => Some(ReplyFailure::new(FailureKind::Refusal, refusal)),
        [] => (body["incomplete_details"]["reason"] == "content_filter")
            .then(|| ReplyFailure::new(FailureKind::ContentFilter, "")),
    };
    let call = |item: &Value| ToolCall::new(&item["call_id"], &item["name"], &item["arguments"]);
    Some(Message {
        tool_calls: of_kind("function_call").map(call).collect(),
        cut_off: status == "incomplete",
        finish_reason: unusual(&body["incomplete_details"]["reason"]),
        failure,
        original: body["output"].clone(),
        ..Message::new(Role::Assistant, said("text").join("\n"))
    })
}

fn usage(counts: &Value) -> Option<TokenUsage> {
    Some(TokenUsage {
        input_tokens: counts["input_tokens"].as_u64()?,
        output_tokens: counts["output_tokens"].as_u64().unwrap_or(0),
    })
}
