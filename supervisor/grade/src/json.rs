//! Looks into JSON as Python writes it, which may hold NaN and integers of any size.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;
use serde_json::value::RawValue;

/// As long as the words that they replace, so that every value keeps its place in the text.
const NOT_FINITE: [(&str, &str); 3] =
    [("NaN", "0.0"), ("-Infinity", "0.0000000"), ("Infinity", "0.000000")];

/// An object whose members are still text, exactly as they were given.
pub struct Object<'a> {
    pub text: &'a str,
    pub members: IndexMap<String, &'a str>,
}

impl<'a> Object<'a> {
    pub fn parse(text: &'a str) -> Result<Self, String> {
        if !text.trim_start().starts_with('{') {
            return Err("is not a JSON object".into());
        }
        let strict = strict(text);
        let members: IndexMap<String, &RawValue> =
            serde_json::from_str(&strict).map_err(|error| {
                let error = error.to_string().replace("at line 1 column", "at column");
                format!("is not JSON: {error}")
            })?;
        let original = |raw: &RawValue| {
            &text[raw.get().as_ptr() as usize - strict.as_ptr() as usize..][..raw.get().len()]
        };
        let members = members.into_iter().map(|(key, raw)| (key, original(raw)));
        Ok(Self { text, members: members.collect() })
    }

    /// Tables write null or an empty text for a column that a row does not use.
    pub fn raw(&self, key: &str) -> Option<&'a str> {
        self.members.get(key).copied().filter(|it| !["null", "\"\""].contains(it))
    }

    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, String> {
        let read = |text| {
            serde_json::from_str(&strict(text)).map_err(|error| {
                let error = error.to_string();
                let cause = error.rsplit_once(" at line ").map_or(&*error, |it| it.0);
                format!("has an invalid `{key}`: {}", parlatory_common::excerpt(cause))
            })
        };
        self.raw(key).map(read).transpose()
    }

    /// The length of a list, which is 0 if it is absent.
    pub fn count(&self, key: &str) -> Result<usize, String> {
        Ok(self.get::<Vec<IgnoredAny>>(key)?.map_or(0, |it| it.len()))
    }

    /// What a problem is called, or which one a sample is for.
    pub fn id(&self) -> Option<Value> {
        let keys = ["task_id", "question_id", "problem_id", "id", "name"];
        let mut ids = keys.into_iter().filter_map(|key| self.get::<Value>(key).ok()?);
        ids.find(|it| it.is_string() || it.is_number())
    }
}

/// The same for 11 and "11".
pub fn id_text(id: &Value) -> String {
    id.as_str().map_or_else(|| id.to_string(), Into::into)
}

/// A model that is cut off may leave half of a pair. It becomes U+FFFD, whose escape is as long.
pub fn without_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    let unit = |at: usize| {
        let digits = json.get(at..at + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let (mut result, mut at) = (Cow::from(json), 0);
    while let Some(offset) = json.get(at..).and_then(|it| it.iter().position(|it| *it == b'\\')) {
        at += offset;
        match unit(at) {
            Some(0xd800..=0xdbff) if matches!(unit(at + 6), Some(0xdc00..=0xdfff)) => at += 6,
            Some(0xd800..=0xdfff) => result.to_mut()[at..at + 6].copy_from_slice(b"\\ufffd"),
            _ => {}
        }
        at += 2;
    }
    result
}

fn strict(text: &str) -> Cow<'_, str> {
    let bytes = without_lone_surrogates(text.as_bytes());
    if matches!(bytes, Cow::Borrowed(_)) && !text.contains("NaN") && !text.contains("Infinity") {
        return text.into();
    }
    let (mut bytes, mut at, mut in_string) = (bytes.into_owned(), 0, false);
    while let Some(&byte) = bytes.get(at) {
        match byte {
            b'"' => in_string = !in_string,
            b'\\' => at += 1,
            _ if in_string => {}
            _ => {
                let found = NOT_FINITE.iter().find(|it| bytes[at..].starts_with(it.0.as_bytes()));
                if let Some((word, number)) = found {
                    bytes[at..][..word.len()].copy_from_slice(number.as_bytes());
                }
            }
        }
        at += 1;
    }
    String::from_utf8(bytes).expect("only ASCII was replaced").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_lone_surrogate_is_replaced() {
        let object = Object::parse(r#"{"a": "\ud83d\ud83d\ude00\uDE00\\ud83d"}"#).unwrap();
        assert_eq!(object.get("a"), Ok(Some("\u{fffd}\u{1f600}\u{fffd}\\ud83d".to_owned())));
    }

    #[test]
    fn members_keep_what_python_wrote() {
        let huge = "9".repeat(400);
        let text =
            format!(r#"{{"a": [NaN, -Infinity, Infinity, {huge}], "id": "\"NaN", "b": null}}"#);
        let object = Object::parse(&text).unwrap();
        assert_eq!(object.raw("a"), Some(&*format!("[NaN, -Infinity, Infinity, {huge}]")));
        assert_eq!((object.count("a"), object.count("b")), (Ok(4), Ok(0)));
        assert_eq!(object.id(), Some("\"NaN".into()));
    }
}
