//! Notices that a server dropped part of the prompt. Ollama does so without an error, and only
//! its count of the prompt's tokens shows it.

use serde_json::json;

use super::{Request, RequestError};
use crate::message::{Message, Role};

/// No context window is this small. A server that reports less is not counting the whole prompt.
const MIN_WINDOW: u64 = 256;

/// Context windows are multiples of this.
const WINDOW_STEP: u64 = 1_024;

const PADDING: &str = "\nThis line only makes the prompt a little longer.";

/// `ask` sends another request to the model that wrote `reply`.
pub(super) fn check(
    request: &Request<'_>,
    reply: &Message,
    ask: impl FnOnce(&Request<'_>) -> Result<Message, RequestError>,
) -> Result<(), RequestError> {
    let Some(counted) = input_tokens(reply).filter(|counted| *counted >= MIN_WINDOW) else {
        return Ok(());
    };
    let mut is_cut = counted < min_prompt(request, reply);
    // The prompt may have been cut to this size, or have it by chance. A longer one tells which.
    if !is_cut && counted.is_multiple_of(WINDOW_STEP) {
        let longer = ask(&Request { system: &format!("{}{PADDING}", request.system), ..*request })?;
        is_cut = input_tokens(&longer).is_some_and(|again| again <= counted);
    }
    if !is_cut {
        return Ok(());
    }
    Err(RequestError::Failed(format!(
        "the server of {} read only {counted} tokens of the prompt, and dropped the rest; give \
         the model a larger context window (for Ollama, start the server with \
         OLLAMA_CONTEXT_LENGTH=32768), or set allow_truncation = true",
        reply.model.as_deref().unwrap_or_default()
    )))
}

/// The fewest tokens that the prompt can have for the model that wrote `reply`.
fn min_prompt(request: &Request<'_>, reply: &Message) -> u64 {
    let messages = request.messages;
    let least = min_tokens(request.system) + messages.iter().map(min_size).sum::<u64>();
    // The prompt has grown since this model last counted it. That holds only since the last message
    // from the user, at which a chat template may drop earlier reasoning.
    let mut added = 0;
    for message in messages.iter().rev().take_while(|message| message.role != Role::User) {
        added += min_size(message);
        if let Some(before) = input_tokens(message).filter(|_| message.source == reply.source) {
            return least.max(before.saturating_add(added));
        }
    }
    least
}

fn input_tokens(message: &Message) -> Option<u64> {
    message.usage.map(|usage| usage.input_tokens)
}

/// Some chat templates show only a reply's text, and some only its calls.
fn min_size(message: &Message) -> u64 {
    let calls =
        message.tool_calls.iter().map(|call| min_tokens(&json!(call.arguments).to_string()));
    let text = min_tokens(message.text());
    match message.role {
        Role::Assistant => text.min(calls.sum()),
        _ => text,
    }
}

/// Tokenisers spend at least one token on nearly every word or number.
fn min_tokens(text: &str) -> u64 {
    let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.count() as u64 * 3 / 4
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::TokenUsage;

    fn reply(source: &str, input_tokens: u64) -> Message {
        let usage = Some(TokenUsage { input_tokens, output_tokens: 1 });
        Message { usage, source: Some(source.into()), ..Message::default() }
    }

    fn is_cut(messages: &[Message], counted: u64) -> bool {
        let request = Request { system: "", messages, tools: &[] };
        check(&request, &reply("a", counted), |_| unreachable!()).is_err()
    }

    #[test]
    fn a_count_that_is_the_size_of_a_window_is_tested_with_a_longer_prompt() {
        let request = Request { system: "", messages: &[], tools: &[] };
        for window in [2_048, 8_192] {
            let checked = check(&request, &reply("a", 2_048), |longer| {
                Ok(reply("a", window.min(2_048 + min_tokens(longer.system))))
            });
            assert_eq!(checked.is_err(), window == 2_048);
        }
    }

    #[test]
    fn a_count_that_is_too_low_for_the_text_is_noticed() {
        let messages = [Message::new(Role::User, "word ".repeat(4_000))];
        assert_eq!([4_000, 2_048, 0].map(|it| is_cut(&messages, it)), [false, true, false]);
    }

    #[test]
    fn a_count_must_grow_with_the_conversation() {
        let result = Message::new(Role::Tool, "word ".repeat(100));
        let own = [reply("a", 4_000), result.clone()];
        assert_eq!([4_100, 4_010, 3_000].map(|it| is_cut(&own, it)), [false, true, true]);
        assert!(!is_cut(&[reply("b", 4_000), result], 3_000));
        assert!(!is_cut(&[reply("a", 4_000), Message::new(Role::User, "Go on.")], 3_000));
    }
}
