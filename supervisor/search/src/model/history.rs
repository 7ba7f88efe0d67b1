//! A conversation as one model is to see it.
//!
//! A model gets its own replies back as they came. Of another model's it gets only the text and the
//! calls, under new ids. Providers sign a model's reasoning together with all that came before it,
//! so a turn must look the same in every request.

use serde_json::{Value, json};

use crate::message::{Message, Role, ToolCall, read_arguments};

/// The longest tool name or call id that is sent back.
const MAX_ID_CHARS: usize = 64;

pub(super) enum Turn<'a> {
    User(&'a str),
    Assistant(Reply<'a>),
    Tool { call_id: String, result: &'a str },
}

pub(super) struct Reply<'a> {
    pub text: &'a str,
    pub calls: Vec<Call<'a>>,
    /// The reply as it came, if it came from this model.
    pub original: Option<&'a Value>,
    /// This model's [`Message::reasoning`], or null.
    pub reasoning: &'a Value,
    pub is_cut_off: bool,
}

pub(super) struct Call<'a> {
    pub id: String,
    pub name: String,
    made: &'a ToolCall,
}

/// `model` and `source` are what the reader's own replies have in those fields.
pub(super) fn turns<'a>(messages: &'a [Message], model: &str, source: &str) -> Vec<Turn<'a>> {
    let mut turns = Vec::new();
    let mut calls_so_far = 0;
    let mut unanswered = Vec::new().into_iter();
    for message in messages {
        turns.push(match message.role {
            Role::User => Turn::User(message.text()),
            Role::Tool => Turn::Tool {
                call_id: unanswered.next().unwrap_or_default(),
                result: message.text(),
            },
            Role::Assistant => {
                let is_own = match &message.source {
                    Some(theirs) => theirs == source,
                    None => message.model.as_deref() == Some(model),
                };
                let original = Some(&message.original).filter(|it| is_own && !it.is_null());
                let call = |made: &'a ToolCall| {
                    calls_so_far += 1;
                    let id = match (original, is_own) {
                        (Some(_), _) => made.call_id.clone(),
                        (None, true) => sanitise(&made.call_id),
                        // Mistral's models take only nine letters and digits.
                        (None, false) => format!("c{calls_so_far:08}"),
                    };
                    Call { id, name: sanitise(&made.name), made }
                };
                let calls: Vec<_> = message.tool_calls.iter().map(call).collect();
                unanswered = calls.iter().map(|it| it.id.clone()).collect::<Vec<_>>().into_iter();
                Turn::Assistant(Reply {
                    text: message.text(),
                    calls,
                    original,
                    reasoning: if is_own { &message.reasoning } else { &Value::Null },
                    is_cut_off: message.cut_off,
                })
            }
        });
    }
    turns
}

impl Call<'_> {
    pub fn arguments(&self) -> Value {
        json!(self.made.arguments)
    }

    /// Writes `name` and `arguments` as OpenAI's APIs have them. The model's own text is kept if it
    /// is valid, since servers refuse a conversation in which it is not.
    pub fn write_function(&self, function: &mut Value) {
        set(function, "name", json!(self.name));
        let given = &function["arguments"];
        let is_object = given.as_str().is_some_and(|text| text.trim_start().starts_with('{'));
        if !is_object || read_arguments(given).is_err() {
            function["arguments"] = self.arguments().to_string().into();
        }
    }
}

/// Sets a key of what should be an object. A server may have sent anything in its place.
pub(super) fn set(object: &mut Value, key: &str, value: Value) {
    if !object.is_object() {
        *object = json!({});
    }
    object[key] = value;
}

/// Makes a model's tool name or call id acceptable to servers, which would otherwise refuse every
/// later request of the conversation.
fn sanitise(word: &str) -> String {
    let start: String = word.chars().take(MAX_ID_CHARS).collect();
    start.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
