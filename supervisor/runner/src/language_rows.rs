//! The rules for a policy's `[languages.NAME]` that its schema cannot express.

use std::collections::HashMap;

use parlatory_record::Policy;
use parlatory_record::languages::{Language, PYTHON};
use parlatory_runtime::toolchain::PLACEHOLDERS;

/// What is wrong with the rows, as keys and messages.
pub fn problems(policy: &Policy) -> Vec<(String, String)> {
    let mut found = Vec::new();
    let mut owners = HashMap::from([("py".to_owned(), PYTHON)]);
    for (name, changes) in &policy.languages {
        let heading = format!("languages.{name}");
        if [PYTHON, "built_in"].contains(&name.as_str()) {
            found.push((heading, "cannot be a row; choose a Python with --python".into()));
            continue;
        }
        let mut add =
            |key: &str, message: String| found.push((format!("{heading}.{key}"), message));
        let row: Language = match serde_path_to_error::deserialize(Language::merged(name, changes))
        {
            Ok(row) => row,
            Err(error) => {
                add(&error.path().to_string(), error.inner().to_string());
                continue;
            }
        };
        for (key, values) in
            [("extensions", &row.extensions), ("tools", &row.tools), ("start", &row.start)]
        {
            if values.is_empty() {
                add(key, "is missing or empty; every language needs it".into());
            }
        }
        for (key, _) in changes.iter().filter(|(_, value)| has_nul(value)) {
            add(key, "holds a NUL; remove it".into());
        }
        for extension in row.extensions.iter().filter(|_| changes.contains_key("extensions")) {
            if extension.is_empty() || extension.contains(['.', '/']) {
                add(
                    "extensions",
                    format!("{extension:?} is no extension; write it without the dot"),
                );
            } else if let Some(other) =
                owners.insert(extension.clone(), name).filter(|it| it != name)
            {
                add("extensions", format!("{extension:?} is an extension of {other} too"));
            }
        }
        for (key, names) in [("tools", &row.tools), ("helpers", &row.helpers)] {
            for name in names.iter().filter(|it| it.contains('/') && !it.starts_with('/')) {
                add(key, format!("{name:?} is relative; write it from /, or as a name on PATH"));
            }
        }
        for path in &row.paths {
            let top = path.split('/').find(|it| !matches!(*it, "" | "."));
            if path.starts_with('~') {
                add("paths", format!("{path:?} starts with ~; write it from /"));
            } else if path.starts_with('/') && matches!(top, None | Some("*" | "proc" | "dev")) {
                add("paths", format!("{path:?} cannot be mounted; name less"));
            }
        }
        for name in row.environment.keys().filter(|it| it.is_empty() || it.contains(['=', '\0'])) {
            add("environment", format!("{name:?} cannot be the name of a variable"));
        }
        let words = row.start.iter().map(|it| ("start", it, &PLACEHOLDERS[..]));
        // A jail's variables are the same for every program.
        let values = row.environment.values().map(|it| ("environment", it, &PLACEHOLDERS[..4]));
        for (key, text, known) in words.chain(values) {
            for name in placeholders(text).filter(|it| !known.contains(it)) {
                add(key, format!("{{{name}}} is not a placeholder; use one of {known:?}"));
            }
        }
    }
    found
}

fn has_nul(value: &serde_json::Value) -> bool {
    match value {
        serde_json::Value::Array(items) => items.iter().any(has_nul),
        serde_json::Value::Object(members) => members.values().any(has_nul),
        _ => value.as_str().is_some_and(|it| it.contains('\0')),
    }
}

fn placeholders(text: &str) -> impl Iterator<Item = &str> {
    let names = text.split('{').skip(1).filter_map(|it| Some(it.split_once('}')?.0));
    names.filter(|it| !it.is_empty() && it.chars().all(|c| c.is_ascii_lowercase() || c == '_'))
}
