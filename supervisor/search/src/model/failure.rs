//! Which replies are no answer, whatever their API.

use parlatory_broker::shorten;
use serde_json::Value;

use crate::message::{FailureKind, Message, ReplyFailure, Role};

pub(crate) const CUT_OFF: &str = "it was cut off at the limit on tokens; raise \
                                  extra_body.max_tokens or the server's context window, or lower \
                                  the reasoning effort";

const CONTEXT_FULL: &str = "the conversation has filled the model's context window, so name a \
                            model with a larger one, or start another search";

/// What servers call the end of a whole reply, or of one that reached the limit on tokens.
const USUAL_REASONS: [&str; 12] = [
    "stop",
    "stop_sequence",
    "end_turn",
    "eos",
    "eos_token",
    "completed",
    "tool_calls",
    "tool_use",
    "function_call",
    "length",
    "max_tokens",
    "max_output_tokens",
];

/// Anthropic's and Mistral's. Asking the model to go on would only make the prompt longer.
const CONTEXT_FULL_REASONS: [&str; 2] = ["model_context_window_exceeded", "model_length"];

/// The codes of errors with which a provider's policy blocks a prompt or a reply.
const POLICY_CODES: [&str; 6] = [
    "bio_policy",
    "cyber_policy",
    "misalignment_policy_violation",
    "content_policy_violation",
    "image_content_policy_violation",
    "content_filter",
];

/// See [`Message::finish_reason`].
pub(super) fn unusual(reason: &Value) -> Option<String> {
    let reason = reason.as_str().filter(|reason| !reason.is_empty())?;
    let is_usual = USUAL_REASONS.iter().any(|usual| usual.eq_ignore_ascii_case(reason));
    (!is_usual).then(|| shorten(reason, 100).into_owned())
}

/// A model that was cut off before it made a call gets one more try.
pub(super) fn of_reply(reply: &Message, earlier: &[Message]) -> Option<ReplyFailure> {
    let reason = reply.finish_reason.as_deref();
    if reason.is_some_and(|reason| CONTEXT_FULL_REASONS.contains(&reason)) {
        return Some(reply.unfinished(CONTEXT_FULL));
    }
    if reply.cut_off {
        let previous = earlier.iter().rfind(|message| message.role == Role::Assistant);
        let is_second = reply.is_cut_off_early() && previous.is_some_and(Message::is_cut_off_early);
        return is_second.then(|| reply.unfinished(CUT_OFF));
    }
    let was_stopped = reason.is_some() && reply.tool_calls.is_empty();
    (was_stopped || reply.is_empty()).then(|| reply.unfinished(""))
}

/// A policy's block comes as an error, but concerns only one conversation.
pub(super) fn of_error(error: &Value) -> Option<ReplyFailure> {
    let message = error["message"].as_str().unwrap_or_default();
    let detail = match error["code"].as_str() {
        Some(code) if POLICY_CODES.contains(&code) => format!("{code}: {message}"),
        // OpenAI also uses this code for a prompt that is merely malformed.
        Some(code @ "invalid_prompt") if message.contains("polic") => format!("{code}: {message}"),
        // OpenRouter's moderation has only a status for its code.
        _ if error["metadata"]["flagged_input"].is_string() => message.to_owned(),
        _ => return None,
    };
    Some(ReplyFailure::new(FailureKind::ContentFilter, &detail))
}

#[cfg(test)]
mod tests {
    use std::slice;

    use serde_json::json;

    use super::super::{anthropic, chat, responses};
    use super::*;

    fn chat(finish: &str, message: &Value) -> Message {
        let body = json!({"choices": [{"finish_reason": finish, "message": message}]});
        (chat::FORMAT.reply)(&body).unwrap()
    }

    fn calls(count: usize) -> Value {
        json!({"tool_calls": vec![json!({"function": {"name": "f", "arguments": "{}"}}); count]})
    }

    #[test]
    fn an_unknown_reason_for_a_reply_without_a_call_is_named() {
        let reason = "function_call_filter: MALFORMED_FUNCTION_CALL";
        let text = json!({"content": "I will"});
        for (message, kind) in
            [(&json!({}), FailureKind::EmptyReply), (&text, FailureKind::IncompleteReply)]
        {
            let failure = of_reply(&chat(reason, message), &[]).unwrap();
            assert!(failure.kind == kind && failure.detail.ends_with(reason), "{failure}");
        }
        assert!(of_reply(&chat(reason, &calls(1)), &[]).is_none());
        for usual in ["stop", "STOP", "eos", ""] {
            assert!(of_reply(&chat(usual, &text), &[]).is_none());
        }

        let routed = json!({"finish_reason": "stop", "native_finish_reason": "odd", "message": {}});
        let late = json!({
            "status": "incomplete", "incomplete_details": {"reason": "odd"}, "output": [],
        });
        for reply in [
            (chat::FORMAT.reply)(&json!({"choices": [routed]})).unwrap(),
            (responses::FORMAT.reply)(&late).unwrap(),
            (anthropic::FORMAT.reply)(&json!({"stop_reason": "odd", "content": []})).unwrap(),
        ] {
            let failure = of_reply(&reply, slice::from_ref(&reply)).unwrap();
            assert!(failure.detail.contains("ended it with odd"), "{failure}");
        }
    }

    #[test]
    fn a_full_context_window_gets_no_second_try() {
        for (stop, fails) in [("model_context_window_exceeded", true), ("max_tokens", false)] {
            let body = json!({"stop_reason": stop, "content": [{"type": "text", "text": "I"}]});
            let failure = of_reply(&(anthropic::FORMAT.reply)(&body).unwrap(), &[]);
            assert_eq!(failure.is_some_and(|it| it.detail.ends_with(CONTEXT_FULL)), fails);
        }
    }

    #[test]
    fn a_second_reply_that_is_cut_off_with_no_whole_call_fails() {
        for (message, fails) in
            [(json!({"content": "<think>"}), true), (calls(1), true), (calls(2), false)]
        {
            let reply = chat("length", &message);
            assert!(of_reply(&reply, &[]).is_none());
            assert_eq!(of_reply(&reply, slice::from_ref(&reply)).is_some(), fails);
        }
    }

    #[test]
    fn a_policys_block_is_told_from_other_errors() {
        for (error, is_block) in [
            (json!({"code": "bio_policy"}), true),
            (json!({"code": "misalignment_policy_violation"}), true),
            (json!({"code": "invalid_prompt", "message": "against our usage policy"}), true),
            (json!({"code": 403, "metadata": {"flagged_input": "x"}}), true),
            (json!({"code": "invalid_prompt", "message": "too long"}), false),
            (json!({"code": "data_residency_mismatch", "message": "see the policy"}), false),
            (json!("bio_policy"), false),
        ] {
            assert_eq!(of_error(&error).is_some(), is_block, "{error}");
        }
    }
}
