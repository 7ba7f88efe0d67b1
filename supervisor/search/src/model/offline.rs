//! A script in place of a model: it submits a straight line, verifies it, evaluates it and stops.

use parlatory_evaluator_base::json::Value;
use parlatory_evaluator_base::{Bundle, Contract};
use serde_json::json;

use crate::journal::count;
use crate::message::{Message, Role, ToolCall};

const SOURCE: &str = include_str!("../../../../resources/kernels/linear_demo.py");

/// The kernel that Kernaut's example has as its baseline.
pub fn linear_demo() -> Bundle {
    line("linear_demo")
}

fn line(name: &str) -> Bundle {
    Bundle::new(name, Contract::FeatureMap, SOURCE, Value::empty_object())
}

pub fn reply(conversation: &[Message]) -> Message {
    let bundle = line("demo_features");
    let fields = json!({"name": bundle.name, "contract": bundle.contract, "source": SOURCE});
    let id = json!({"candidate_id": bundle.candidate_id()});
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
