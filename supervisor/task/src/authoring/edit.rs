//! Changes a part of some JSON text, and leaves every other byte as its author wrote it.

use std::collections::HashMap;

use serde_json::Value;
use serde_json::value::RawValue;

fn members(object: &str) -> HashMap<String, &RawValue> {
    serde_json::from_str(object).unwrap_or_default()
}

pub(super) fn member<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    members(object).remove(key).map(RawValue::get)
}

/// A member that is a string, trimmed.
pub(super) fn text(object: &str, key: &str) -> Option<String> {
    let text: String = serde_json::from_str(member(object, key)?).ok()?;
    Some(text.trim().to_owned())
}

pub(super) fn items(array: &str) -> Option<Vec<&str>> {
    let items: Vec<&RawValue> = serde_json::from_str(array).ok()?;
    Some(items.into_iter().map(RawValue::get).collect())
}

/// The text before and after `part`, which is a slice of `whole`.
fn around<'a>(whole: &'a str, part: &str) -> (&'a str, &'a str) {
    let start = part.as_ptr().addr() - whole.as_ptr().addr();
    (&whole[..start], &whole[start + part.len()..])
}

fn leading_space(text: &str) -> &str {
    &text[..text.len() - text.trim_start().len()]
}

fn trailing_space(text: &str) -> &str {
    &text[text.trim_end().len()..]
}

/// `object` with `json` under `key`. A new member goes first.
pub(super) fn with(object: &str, key: &str, json: &str) -> String {
    if let Some(old) = member(object, key) {
        let (before, after) = around(object, old);
        return format!("{before}{json}{after}");
    }
    let (before, inside) = object.split_once('{').expect("it is an object");
    let comma = if members(object).is_empty() { "" } else { "," };
    let space = leading_space(inside);
    format!("{before}{{{space}{key:?}: {json}{comma}{inside}")
}

pub(super) fn with_text(object: &str, key: &str, text: &str) -> String {
    with(object, key, &Value::from(text).to_string())
}

/// The members of a new object.
pub(super) type Members = Vec<(&'static str, String)>;

/// `array`, a slice of `file`, with each item replaced or left out as `kept` says, and then the
/// objects `added`. Those are laid out as their neighbours are, or else as the file is.
pub(super) fn with_items(
    file: &str,
    array: &str,
    kept: &[Option<String>],
    added: &[Members],
) -> String {
    let old = items(array).unwrap_or_default();
    if old.is_empty() && added.is_empty() {
        return array.to_owned();
    }
    let newline = if file.contains("\r\n") { "\r\n" } else { "\n" };
    let indent = file.trim().lines().nth(1).map(leading_space);
    let space_before = |item: &str| trailing_space(around(array, item).0);
    let (opening, closing) = match (old.last(), indent) {
        (Some(last), _) => {
            (space_before(last).to_owned(), leading_space(around(array, last).1).to_owned())
        }
        (None, Some(indent)) => {
            let line = around(file, array).0.rsplit('\n').next();
            let margin = leading_space(line.unwrap_or_default());
            (format!("{newline}{margin}{indent}"), format!("{newline}{margin}"))
        }
        (None, None) => Default::default(),
    };
    let multiline = opening.contains('\n') && old.last().is_none_or(|last| last.contains('\n'));
    let object = |members: &Members| {
        let member = |(key, text): &(_, String)| format!("{key:?}: {}", Value::from(&**text));
        let members: Vec<_> = members.iter().map(member).collect();
        if !multiline {
            return format!("{opening}{{{}}}", members.join(", "));
        }
        let inner = format!("{opening}{}", indent.unwrap_or_default());
        let members = members.join(&format!(",{inner}"));
        format!("{opening}{{{inner}{members}{opening}}}")
    };
    let kept = old
        .iter()
        .zip(kept)
        .filter_map(|(old, new)| Some(format!("{}{}", space_before(old), new.as_ref()?)));
    match kept.chain(added.iter().map(object)).collect::<Vec<_>>().join(",") {
        all if all.is_empty() => "[]".into(),
        all => format!("[{all}{closing}]"),
    }
}
