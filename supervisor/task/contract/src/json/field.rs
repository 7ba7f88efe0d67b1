//! One value of a JSON file, and the types that a schema can ask of it.

use std::fmt::Display;

use parlatory_broker::Seed;
use parlatory_common::excerpt;
use serde_json::Number;

use super::place::Place;
use super::split::Content;
use super::{Report, split};

/// A value, or the absence of one.
///
/// A getter returns `None` for a value of the wrong kind, and reports it. For an absent field it
/// returns `None` in silence: the absence is allowed or already reported, so nothing cascades.
#[derive(Clone)]
pub struct Field<'a> {
    pub report: &'a Report,
    pub place: Place,
    json: Option<&'a str>,
}

impl<'a> Field<'a> {
    pub fn new(report: &'a Report, place: Place, json: Option<&'a str>) -> Self {
        Self {
            report,
            place,
            json,
        }
    }

    /// The value as it was written.
    pub fn json(&self) -> Option<&'a str> {
        self.json
    }

    pub fn place(&self) -> String {
        self.place.to_string()
    }

    /// Reports a problem at this place.
    pub fn reject(&self, message: impl Into<String>) {
        self.report.add(&self.place, message.into());
    }

    /// Passes `value` on. If there is none, reports that the field must be `wanted`.
    pub fn require<T>(&self, value: Option<T>, wanted: impl Display) -> Option<T> {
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
    pub fn unless_null(self) -> Self {
        let json = self.json.filter(|&json| json != "null");
        Self { json, ..self }
    }

    pub fn boolean(&self) -> Option<bool> {
        self.require(self.json?.parse().ok(), "true or false")
    }

    pub fn number(&self) -> Option<Number> {
        self.require(self.json?.parse().ok(), "a finite number")
    }

    /// An integer of any size that is at least `minimum`. It saturates at `u64::MAX`.
    pub fn at_least(&self, minimum: u64) -> Option<u64> {
        let digits = Seed::from_json(self.json?).map(|natural| natural.to_string());
        let value = digits.map(|digits| digits.parse().unwrap_or(u64::MAX));
        let wanted = format_args!("an integer of at least {minimum}");
        self.require(value.filter(|&value| value >= minimum), wanted)
    }

    /// A string that `accept` takes, exactly as written.
    pub fn string(&self, wanted: impl Display, accept: impl Fn(&str) -> bool) -> Option<String> {
        self.require(self.content().filter(|text| accept(text)), wanted)
    }

    /// A string that is not blank, trimmed.
    pub fn text(&self) -> Option<String> {
        self.text_where("a non-empty string", |_| true)
    }

    /// A [`text`](Self::text) that `accept` takes.
    pub fn text_where(
        &self,
        wanted: impl Display,
        accept: impl Fn(&str) -> bool,
    ) -> Option<String> {
        // Python's `strip` also takes the four ASCII separators.
        let blank = |c: char| c.is_whitespace() || ('\x1c'..='\x1f').contains(&c);
        let text = self
            .content()
            .map(|text| text.trim_matches(blank).to_owned());
        self.require(text.filter(|text| !text.is_empty() && accept(text)), wanted)
    }

    /// Requires the text `expected`.
    pub fn exactly(&self, expected: &str) {
        self.text_where(format_args!("{expected:?}"), |text| text == expected);
    }

    /// Visits an array's items, and counts them.
    pub fn each_item(&self, mut visit: impl FnMut(Self)) -> Option<usize> {
        let count = split::items(self.json?, |index, json| {
            if !self.report.is_full() {
                visit(Self::new(self.report, self.place.index(index), Some(json)));
            }
        });
        self.require(count, "an array")
    }

    /// Visits an object's members, and counts them. A repeated key is reported.
    pub fn each_member(&self, mut visit: impl FnMut(&str, Self)) -> Option<usize> {
        let keys = split::members(self.json?, |key, json| {
            if !self.report.is_full() {
                visit(key, Self::new(self.report, self.place.key(key), Some(json)));
            }
        });
        let mut keys = self.require(keys, "an object")?;
        keys.sort_unstable();
        for same in keys.chunk_by(|a, b| a == b).filter(|same| same.len() > 1) {
            let message = format!("is given {} times; keep one", same.len());
            self.report.add(&self.place.key(&same[0].text()), message);
        }
        Some(keys.len())
    }

    fn content(&self) -> Option<String> {
        let string = self.json.filter(|json| json.starts_with('"'))?;
        let content: Content = serde_json::from_str(string).ok()?;
        Some(content.text().into_owned())
    }
}
