//! The input of an executed process, in the form that the rules for requests can read.

use parlatory_broker::ProcessRequest;
use serde_json::{Map, Value};

/// The request as JSON, and the parts of it that are not text.
///
/// Each line becomes a list of its numbers and words. The names of the files that the process is
/// given or asked for are left out, since it is meant to know those.
pub fn as_json(request: &ProcessRequest) -> (String, Vec<String>) {
    let mut members = Map::new();
    let mut inputs = Vec::new();
    match request {
        ProcessRequest::Interact(turn) => inputs.push(("stdin".to_owned(), &turn.stdin)),
        ProcessRequest::Execute(start) => {
            let is_file = |name: &String| {
                start.files.contains_key(name)
                    || start.return_files.iter().flatten().any(|it| it == name)
            };
            let args = start.args.iter().filter(|it| !is_file(it));
            members.insert("args".into(), args.map(|it| token(it)).collect());
            inputs.push(("stdin".to_owned(), &start.stdin));
            inputs.extend(start.files.values().zip(1..).map(|(it, n)| (format!("file_{n}"), it)));
        }
    }
    // Written as text, since a tree of values takes thirty times the memory.
    let mut json = Value::from(members).to_string();
    let mut binary = Vec::new();
    for (name, bytes) in inputs {
        let Ok(text) = str::from_utf8(bytes) else {
            binary.push(name);
            continue;
        };
        let row = |line: &str| {
            let words = line.split(|c: char| c.is_whitespace() || c == ',');
            let words = words.filter(|it| !it.is_empty()).map(|it| token(it).to_string());
            format!("[{}]", words.collect::<Vec<_>>().join(","))
        };
        let rows = text.lines().map(row).collect::<Vec<_>>().join(",");
        json.pop();
        json += &format!(r#"{}"{name}":[{rows}]}}"#, if json.len() > 1 { "," } else { "" });
    }
    (json, binary)
}

fn token(word: &str) -> Value {
    word.parse().map_or_else(|_| word.into(), Value::Number)
}
