//! Reads a user's policy file, and lays it over the defaults.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use parlatory_common::{Invalid, Problem, position, utf8};
use parlatory_record::Policy;
use parlatory_record::policy::DEFAULTS;
use serde_json::Value as Json;
use toml::{Table, Value};

const MAX_BYTES: u64 = 1 << 20;

pub fn load(path: &Path) -> Result<Policy, Invalid> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| Problem::new(path, format!("cannot be read: {error}")))?;
    if bytes.len() as u64 > MAX_BYTES {
        return Err(Problem::new(path, "is larger than 1 MiB; name a policy file").into());
    }
    parse(path, utf8(path, &bytes)?)
}

/// Lays `text` over the defaults. `file` only names it in messages.
pub fn parse(file: &Path, text: &str) -> Result<Policy, Invalid> {
    let changes: Table = text.parse().map_err(|error: toml::de::Error| {
        let start = error.span().map_or(0, |span| span.start);
        Problem::new(file, format!("is not TOML: {}", error.message()))
            .at(position(&text.as_bytes()[..start]))
    })?;
    let at = |(key, message): (String, String)| Problem::new(file, message).at(key);

    let schema = Policy::schema().to_value();
    let mut problems = Vec::new();
    check(&changes, &schema, "", &keys(&schema, ""), &mut problems);
    Invalid::unless_empty(problems.into_iter().map(at).collect())?;

    let mut merged = DEFAULTS.parse().expect("the default policy is TOML");
    overlay(&mut merged, changes);
    let policy: Policy = serde_path_to_error::deserialize(merged)
        .map_err(|error| at((error.path().to_string(), error.inner().message().into())))?;
    Invalid::unless_empty(conflicts(&policy).into_iter().map(at).collect())?;
    Ok(policy)
}

/// The rules that the schema cannot express, as keys and messages.
fn conflicts(policy: &Policy) -> Vec<(String, String)> {
    let mut found = crate::language_rows::problems(policy);
    if policy.candidate.host_uid == policy.evaluator.host_uid {
        let message = "is the evaluator's too; give each role its own";
        found.push(("candidate.host_uid".into(), message.into()));
    }
    if policy.signing_key.as_ref().is_some_and(|path| path.is_relative()) {
        found.push(("signing_key".into(), "is relative; write it from /".into()));
    }
    let is_word =
        |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
    let preload = policy.preload.iter().flatten().map(|name| ("preload", name));
    for (key, name) in preload.chain(policy.preloadable.iter().map(|it| ("preloadable", it))) {
        if !name.split('.').all(is_word) {
            let message = format!("{name:?} is no module; write it as `import` takes it");
            found.push((key.into(), message));
        }
    }
    for (name, role) in [("evaluator", &policy.evaluator), ("candidate", &policy.candidate)] {
        for path in &role.mounts {
            let message = match path.canonicalize() {
                _ if path.is_relative() => "is relative; write it from /".into(),
                Ok(real) if real.parent().is_none() => "is the whole host; name less".into(),
                Ok(real) if real.starts_with("/proc") || real == Path::new("/dev") => {
                    "cannot be mounted: a jail has its own".into()
                }
                Ok(_) => continue,
                Err(error) => format!("cannot be mounted: {error}"),
            };
            found.push((format!("{name}.mounts"), format!("{path:?} {message}")));
        }
        for (key, value) in &role.environment {
            if key.is_empty() || key.contains(['=', '\0']) || value.contains('\0') {
                let message = format!("{key:?} cannot be set; remove any NUL, and = from names");
                found.push((format!("{name}.environment"), message));
            }
        }
    }
    found
}

/// Finds unknown keys, and values that do not fit the schema. Serde judges the rest.
fn check(
    table: &Table,
    schema: &Json,
    prefix: &str,
    known: &[String],
    problems: &mut Vec<(String, String)>,
) {
    let Some(properties) = schema["properties"].as_object() else {
        // A table of tables, whose names are the user's.
        let row = &schema["additionalProperties"];
        for (name, value) in table.iter().filter(|_| row["properties"].is_object()) {
            let prefix = format!("{prefix}{name}.");
            match value {
                Value::Table(table) => check(table, row, &prefix, &keys(row, &prefix), problems),
                _ => problems.push((prefix[..prefix.len() - 1].into(), "must be a table".into())),
            }
        }
        return;
    };
    for (name, value) in table {
        let key = format!("{prefix}{name}");
        let problem = match (properties.get(name), value) {
            (None, _) => {
                Some(format!("is not a policy key; did you mean {}?", nearest(&key, known)))
            }
            (Some(schema), Value::Table(table)) => {
                check(table, schema, &format!("{key}."), known, problems);
                None
            }
            (Some(schema), value) => misfit(value, schema),
        };
        problems.extend(problem.map(|message| (key, message)));
    }
}

/// What a value must be, if it is not that.
fn misfit(value: &Value, schema: &Json) -> Option<String> {
    if let Some(choices) = schema["oneOf"].as_array() {
        let words: Vec<_> = choices.iter().filter_map(|choice| choice["const"].as_str()).collect();
        let known = value.as_str().is_some_and(|word| words.contains(&word));
        return (!known).then(|| format!("must be one of {words:?}"));
    }
    // An optional key's type is a list, with null last.
    match (schema["type"].as_str().or(schema["type"][0].as_str())?, value) {
        // Serde would take an array for a table's values in order, past these checks.
        ("object", _) => Some("must be a table".into()),
        ("integer" | "number", Value::Integer(number)) => out_of_range(*number as f64, schema),
        ("number", Value::Float(number)) => out_of_range(*number, schema),
        ("integer", _) => Some("must be a whole number, with no quotes or unit".into()),
        ("number", _) => Some("must be a number, with no quotes or unit".into()),
        _ => None,
    }
}

fn out_of_range(number: f64, schema: &Json) -> Option<String> {
    let least = schema["minimum"].as_f64()?;
    let most = schema["maximum"].as_f64().unwrap_or(u32::MAX.into());
    (!(least..=most).contains(&number)).then(|| {
        if least == most {
            format!("must be {least}")
        } else {
            format!("must be from {least} to {most}")
        }
    })
}

/// Every key of the schema, in dotted form.
fn keys(schema: &Json, prefix: &str) -> Vec<String> {
    let properties = schema["properties"].as_object().into_iter().flatten();
    properties
        .flat_map(|(name, schema)| {
            let key = format!("{prefix}{name}");
            keys(schema, &format!("{key}.")).into_iter().chain([key])
        })
        .collect()
}

/// The last part counts most, since a key under the wrong heading is as common as a slip.
fn nearest<'a>(key: &str, known: &'a [String]) -> &'a str {
    fn parts(key: &str) -> (&str, &str) {
        key.rsplit_once('.').unwrap_or(("", key))
    }
    // Comparing takes time that grows with the square of the length.
    let key = &key[..key.floor_char_boundary(200)];
    let likeness = |other: &String| {
        let ((heading, name), (other_heading, other_name)) = (parts(key), parts(other));
        8.0 * strsim::jaro_winkler(name, other_name) + strsim::jaro_winkler(heading, other_heading)
    };
    // Of equals this gives the last, and so the candidate's key before the evaluator's.
    let best = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    best.expect("the schema has keys")
}

fn overlay(base: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(Value::Table(base)), Value::Table(changes)) => overlay(base, changes),
            (_, change) => _ = base.insert(key, change),
        }
    }
}
