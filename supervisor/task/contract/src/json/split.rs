//! Takes one level of well-formed JSON apart, without holding its parts.

use std::borrow::Cow;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// A string's content, as bytes because Python can write lone surrogates and `str` has none.
#[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
pub struct JsonString<'a>(#[serde(borrow)] Cow<'a, [u8]>);

impl JsonString<'_> {
    pub fn text(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(&self.0)
    }
}

/// Visits the items of an array, and counts them. `None` if `json` is something else.
pub(super) fn items<'a>(json: &'a str, visit: impl FnMut(usize, &'a str)) -> Option<usize> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_seq(Items(visit)).ok()
}

struct Items<F>(F);

impl<'de, F: FnMut(usize, &'de str)> Visitor<'de> for Items<F> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<usize, A::Error> {
        let mut count = 0;
        while let Some(item) = array.next_element::<&RawValue>()? {
            (self.0)(count, item.get());
            count += 1;
        }
        Ok(count)
    }
}

/// Visits the members of an object, and returns their keys. `None` if `json` is something else.
pub(super) fn members<'a>(
    json: &'a str,
    visit: impl FnMut(&str, &'a str),
) -> Option<Vec<JsonString<'a>>> {
    let mut parser = serde_json::Deserializer::from_str(json);
    parser.deserialize_map(Members(visit)).ok()
}

struct Members<F>(F);

impl<'de, F: FnMut(&str, &'de str)> Visitor<'de> for Members<F> {
    type Value = Vec<JsonString<'de>>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self::Value, A::Error> {
        let mut keys = Vec::new();
        while let Some((key, value)) = object.next_entry::<JsonString, &RawValue>()? {
            (self.0)(&key.text(), value.get());
            keys.push(key);
        }
        Ok(keys)
    }
}
