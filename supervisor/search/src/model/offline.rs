//! A script in place of a model: it submits a straight line, verifies it, evaluates it and stops.

use parlatory_evaluator_base::Bundle;
use serde_json::{Value, json};

use crate::journal::count;
use crate::message::{Message, Role, ToolCall};

const SOURCE: &str = include_str!("../../../../resources/kernels/linear_demo.py");

/// The kernel that Kernaut's example has as its baseline.
pub fn linear_demo() -> Bundle {
    parse(&line("linear_demo"))
}

fn line(name: &str) -> Value {
    json!({"name": name, "contract": "feature_map", "source": SOURCE})
}

fn parse(fields: &Value) -> Bundle {
    Bundle::parse(&fields.to_string()).expect("it is a bundle")
}

pub fn reply(conversation: &[Message]) -> Message {
    let fields = line("demo_features");
    let id = json!({"candidate_id": parse(&fields).candidate_id()});
    let round = count(conversation, Role::Assistant);
    let (tool, arguments) = match round {
        0 => ("submit_candidate", fields),
        1 => ("verify_candidate", id),
        2 => ("evaluate_candidate", id),
        _ => {
            let text = "That was the offline script. Name a model with --config to search.";
            return Message::new(Role::Assistant, text);
        }
    };
    let call = ToolCall::new(&json!(format!("call_{round}")), &json!(tool), &arguments);
    Message { tool_calls: vec![call], ..Message::new(Role::Assistant, "") }
}
