//! Chat Completions, as OpenRouter, Gemini, vLLM, llama.cpp and Ollama speak it.

use serde_json::{Value, json};

use super::api::{ApiFormat, Prompt, bearer, items, text_of};
use super::failure::unusual;
use super::history::{Reply, Turn, set};
use crate::message::{FailureKind, Message, ReplyFailure, Role, TokenUsage, ToolCall};

pub(super) const FORMAT: ApiFormat = ApiFormat {
    path: |base| format!("{base}/chat/completions"),
    headers: bearer,
    request,
    join_stream: |_| None,
    reply,
    usage,
    not_found: "check base_url and model",
};

/// Gemini refuses a call without a thought signature, and takes this for one that it did not make.
const NO_SIGNATURE: &str = "skip_thought_signature_validator";

fn request(prompt: &Prompt<'_>) -> Value {
    let mut messages = vec![json!({"role": "system", "content": prompt.request.system})];
    messages.extend(prompt.turns.iter().map(|turn| match turn {
        Turn::User(text) => json!({"role": "user", "content": text}),
        Turn::Assistant(reply) => assistant(reply, prompt.model),
        Turn::Tool { call_id, result } => {
            json!({"role": "tool", "content": result, "tool_call_id": call_id})
        }
    }));
    let tools = prompt.request.tools.iter().map(|tool| {
        json!({"type": "function", "function": {
            "name": tool.name,
            "description": tool.description,
            "parameters": tool.schema,
        }})
    });
    prompt.complete(json!({"tools": tools.collect::<Value>(), "messages": messages}))
}

fn assistant(reply: &Reply<'_>, model: &str) -> Value {
    let mut sent = reply.original.cloned().unwrap_or_else(|| rebuilt(reply, model));
    set(&mut sent, "role", json!("assistant"));
    if reply.calls.is_empty() {
        // Servers send an empty list of calls, or no content, but do not take either back.
        sent.as_object_mut().and_then(|fields| fields.shift_remove("tool_calls"));
        if sent["content"].is_null() {
            sent["content"] = json!("");
        }
        return sent;
    }
    for (made, call) in sent["tool_calls"].as_array_mut().into_iter().flatten().zip(&reply.calls) {
        set(made, "id", json!(call.id));
        made["type"] = json!("function");
        call.write_function(&mut made["function"]);
    }
    sent
}

/// The message, with a place for each call.
fn rebuilt(reply: &Reply<'_>, model: &str) -> Value {
    let mut sent = json!({"content": reply.text, "tool_calls": vec![json!({}); reply.calls.len()]});
    for (key, value) in reply.reasoning.as_object().into_iter().flatten() {
        sent[key] = value.clone();
    }
    if model.trim_start_matches("models/").starts_with("gemini")
        && let Some(first) = sent["tool_calls"].get_mut(0)
    {
        set(first, "extra_content", json!({"google": {"thought_signature": NO_SIGNATURE}}));
    }
    sent
}

fn reply(body: &Value) -> Option<Message> {
    let choice = &body["choices"][0];
    let message = &choice["message"];
    let finish = choice["finish_reason"].as_str().unwrap_or_default();
    let refusal = text_of(&message["refusal"]);
    let failure = if !refusal.trim().is_empty() {
        Some(ReplyFailure::new(FailureKind::Refusal, &refusal))
    } else if let Some(rest) = finish.strip_prefix("content_filter") {
        // Gemini adds the filter's name, and OpenRouter gives the upstream provider's reason.
        let detail = choice["native_finish_reason"].as_str().unwrap_or(rest);
        Some(ReplyFailure::new(FailureKind::ContentFilter, detail.trim_start_matches([':', ' '])))
    } else if finish == "error" || !message.is_object() {
        return None;
    } else {
        None
    };
    let call = |call: &Value| {
        let function = &call["function"];
        ToolCall::new(&call["id"], &function["name"], &function["arguments"])
    };
    let mut reply = Message {
        tool_calls: items(&message["tool_calls"]).iter().map(call).collect(),
        cut_off: finish == "length",
        finish_reason: unusual(&choice["finish_reason"]),
        failure,
        original: message.clone(),
        ..Message::new(Role::Assistant, text_of(&message["content"]))
    };
    // Upstream providers have many words for a usual end, so theirs only explains an empty reply.
    if reply.is_empty() && reply.finish_reason.is_none() {
        reply.finish_reason = unusual(&choice["native_finish_reason"]);
    }
    Some(reply)
}

fn usage(counts: &Value) -> Option<TokenUsage> {
    let input_tokens = counts["prompt_tokens"].as_u64()?;
    // Gemini counts its thinking only in the total.
    let rest = counts["total_tokens"].as_u64().unwrap_or(0).saturating_sub(input_tokens);
    let output_tokens = counts["completion_tokens"].as_u64().unwrap_or(0).max(rest);
    Some(TokenUsage { input_tokens, output_tokens })
}
