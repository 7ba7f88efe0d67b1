//! One value of a JSON file, and the types that a schema can ask of it.

use std::fmt::Display;
use std::str::FromStr;

use parlatory_broker::Seed;
use parlatory_common::excerpt;
use serde_json::Number;

use super::path::JsonPath;
use super::split::JsonString;
use super::{Validator, split};

/// A value, or the absence of one.
///
/// A getter returns `None` for a value of the wrong kind, and reports it. For an absent field it
/// returns `None` in silence: the absence is allowed or already reported, so nothing cascades.
#[derive(Clone)]
pub struct Field<'a> {
    pub(super) validator: &'a Validator,
    pub(super) place: JsonPath,
    json: Option<&'a str>,
}

impl<'a> Field<'a> {
    pub(super) fn new(validator: &'a Validator, place: JsonPath, json: Option<&'a str>) -> Self {
        Self { validator, place, json }
    }

    /// The value as it was written.
    pub fn json(&self) -> Option<&'a str> {
        self.json
    }

    pub fn place(&self) -> String {
        self.place.to_string()
    }

    /// Reports a problem at this place.
    pub(crate) fn reject(&self, message: impl Into<String>) {
        self.validator.add(&self.place, message.into());
    }

    /// Passes `value` on. If there is none, reports that the field must be `wanted`.
    pub(crate) fn require<T>(&self, value: Option<T>, wanted: impl Display) -> Option<T> {
        if let (None, Some(json)) = (&value, self.json) {
            let found = match json.as_bytes() {
                [b'{', ..] => "an object".to_owned(),
                [b'[', ..] => "an array".to_owned(),
                _ => excerpt(json),
            };
            self.reject(format!("must be {wanted}, not {found}"));
        }
        value
    }

    /// This field, with `null` taken for absence.
    pub(crate) fn unless_null(self) -> Self {
        let json = self.json.filter(|&json| json != "null");
        Self { json, ..self }
    }

    /// A number as `T`, from its text, which serde_json has already checked. Nothing is reported.
    pub(crate) fn parse<T: FromStr>(&self) -> Option<T> {
        self.json?.parse().ok()
    }

    pub(crate) fn boolean(&self) -> Option<bool> {
        self.require(serde_json::from_str(self.json?).ok(), "true or false")
    }

    pub(crate) fn number(&self) -> Option<Number> {
        self.require(self.parse(), "a finite number")
    }

    /// An integer of any size that is at least `minimum`. It saturates at `u64::MAX`.
    pub(crate) fn at_least(&self, minimum: u64) -> Option<u64> {
        let digits = Seed::from_json(self.json?).map(|natural| natural.to_string());
        let value = digits.map(|digits| digits.parse().unwrap_or(u64::MAX));
        let wanted = format_args!("an integer of at least {minimum}");
        self.require(value.filter(|&value| value >= minimum), wanted)
    }

    /// A string that `accept` takes, exactly as written.
    pub(crate) fn string(
        &self,
        wanted: impl Display,
        accept: impl Fn(&str) -> bool,
    ) -> Option<String> {
        self.require(self.content().filter(|text| accept(text)), wanted)
    }

    /// A string that is not blank, trimmed.
    pub(crate) fn text(&self) -> Option<String> {
        self.text_where("a non-empty string", |_| true)
    }

    /// A [`text`](Self::text) that `accept` takes.
    pub(crate) fn text_where(
        &self,
        wanted: impl Display,
        accept: impl Fn(&str) -> bool,
    ) -> Option<String> {
        // Python's `strip` also takes the four ASCII separators.
        let blank = |c: char| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c);
        let text = self.content().map(|text| text.trim_matches(blank).to_owned());
        self.require(text.filter(|text| !text.is_empty() && accept(text)), wanted)
    }

    /// Requires the text `expected`.
    pub(crate) fn exactly(&self, expected: &str) {
        self.text_where(format_args!("{expected:?}"), |text| text == expected);
    }

    /// Visits an array's items, and counts them.
    pub fn each_item(&self, mut visit: impl FnMut(Self)) -> Option<usize> {
        let count = split::items(self.json?, |index, json| {
            if !self.validator.is_full() {
                visit(Self::new(self.validator, self.place.index(index), Some(json)));
            }
        });
        self.require(count, "an array")
    }

    /// Visits an object's members, and counts them. A repeated key is reported.
    pub fn each_member(&self, mut visit: impl FnMut(&str, Self)) -> Option<usize> {
        let keys = split::members(self.json?, |key, json| {
            if !self.validator.is_full() {
                visit(key, Self::new(self.validator, self.place.key(key), Some(json)));
            }
        });
        let mut keys = self.require(keys, "an object")?;
        keys.sort_unstable();
        for same in keys.chunk_by(|a, b| a == b).filter(|same| same.len() > 1) {
            let message = format!("is given {} times; keep one", same.len());
            self.validator.add(&self.place.key(&same[0].text()), message);
        }
        Some(keys.len())
    }

    fn content(&self) -> Option<String> {
        let string = self.json.filter(|json| json.starts_with('"'))?;
        let content: JsonString = serde_json::from_str(string).ok()?;
        Some(content.text().into_owned())
    }
}
