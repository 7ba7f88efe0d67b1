//! Accepts well-formed JSON, and explains the usual ways of getting it wrong.

use std::fmt;
use std::path::Path;

use parlatory_common::{Problem, position, utf8};
use serde::de::{self, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::path::JsonPath;

/// The one JSON value in `bytes`. This parser does not recurse, so any depth is safe.
pub(super) fn check<'a>(file: &Path, bytes: &'a [u8]) -> Result<&'a str, Problem> {
    let text = utf8(file, bytes)?;
    serde_json::from_str(text).map(RawValue::get).map_err(|error| explain(file, text, &error))
}

fn explain(file: &Path, text: &str, error: &serde_json::Error) -> Problem {
    if text.trim().is_empty() {
        return Problem::new(file, "is empty; write a JSON object");
    }
    let earlier_lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let offset = earlier_lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    let (before, rest) = text.split_at(text.floor_char_boundary(offset));
    let position = position(before.as_bytes());

    if let Some(token) = ["NaN", "Infinity"].iter().find(|&t| rest.starts_with(t)) {
        let sign = if before.ends_with('-') { "-" } else { "" };
        let message = format!("is {sign}{token}, which JSON does not have; write a finite number");
        let place = place_of(error, text).map_or(position, |place| place.to_string());
        return Problem::new(file, message).at(place);
    }
    let message = match rest.chars().next() {
        _ if error.is_eof() => "ends too early; close every string, array and object",
        Some('\u{feff}') => "has a byte order mark; save the file as UTF-8 without a BOM",
        Some('\0') => "has a NUL byte; save the file as UTF-8, not as UTF-16",
        Some('}' | ']') if before.trim_end().ends_with(',') => {
            "has a trailing comma before this bracket; remove it"
        }
        Some('/' | '#') => "has a comment, which JSON does not allow; remove it",
        Some('\'' | '“' | '”') => "has the wrong quotation mark; use a plain \"",
        Some('`') => "has a Markdown code fence; remove it",
        Some(c) if c.is_whitespace() && !c.is_ascii() => {
            "has an unusual space, such as a no-break one; type a plain space"
        }
        Some('T' | 'F' | 'N') => "has a bare word; write true, false, null or a quoted string",
        _ => {
            let error = error.to_string();
            let cause = error.split(" at line ").next().unwrap_or_default();
            return Problem::new(file, format!("is not valid JSON: {cause}")).at(position);
        }
    };
    Problem::new(file, message).at(position)
}

/// The path of the value at which `error` arose, found by parsing again.
fn place_of(error: &serde_json::Error, text: &str) -> Option<JsonPath> {
    let mut place = JsonPath::default();
    let mut parser = serde_json::Deserializer::from_str(text);
    let again = PathTracker(&mut place).deserialize(&mut parser).err()?;
    // This pass is the stricter one, so it may have stopped earlier.
    (again.line() == error.line() && again.column() == error.column()).then_some(place)
}

/// Discards a value, and builds no tree of it. After an error, it holds the innermost path.
struct PathTracker<'a>(&'a mut JsonPath);

impl<'de> DeserializeSeed<'de> for PathTracker<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! ignore_scalars {
    ($($method:ident: $scalar:ty),*) => {
        $(fn $method<E: de::Error>(self, _: $scalar) -> Result<(), E> {
            Ok(())
        })*
    };
}

impl<'de> Visitor<'de> for PathTracker<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any value")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        let parent = self.0.clone();
        for index in 0.. {
            *self.0 = parent.index(index);
            if array.next_element_seed(PathTracker(self.0))?.is_none() {
                break;
            }
        }
        *self.0 = parent;
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<(), A::Error> {
        let parent = self.0.clone();
        while let Some(key) = object.next_key::<String>()? {
            *self.0 = parent.key(&key);
            object.next_value_seed(PathTracker(self.0))?;
            *self.0 = parent.clone();
        }
        Ok(())
    }

    fn visit_unit<E: de::Error>(self) -> Result<(), E> {
        Ok(())
    }

    ignore_scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);
}
