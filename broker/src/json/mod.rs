//! A strict JSON validator that builds no tree.
//!
//! It accepts what Python's `json` does, lone surrogate escapes and integers of any size included,
//! less non-finite numbers, repeated keys and deep nesting.

mod keys;
mod number;
mod string;
#[cfg(test)]
mod tests;

use std::ops::Range;

use keys::Keys;
pub(crate) use string::text;
use thiserror::Error;

/// How deeply arrays and objects may nest. This also bounds the validator's recursion.
pub const MAX_DEPTH: usize = 512;

/// What is wrong with a JSON text, and where.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
#[error("{problem} at byte {offset}")]
pub struct JsonError {
    /// Counted from 0.
    pub offset: usize,
    pub problem: JsonProblem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum JsonProblem {
    #[error("invalid UTF-8")]
    Utf8,
    #[error("expected {0}")]
    Expected(&'static str),
    #[error("an unescaped control character")]
    ControlCharacter,
    #[error("an invalid escape")]
    Escape,
    #[error("a number that is not finite")]
    NotFinite,
    #[error("an integer of more than {0} digits")]
    LongInteger(usize),
    #[error("a repeated key")]
    RepeatedKey,
    #[error("nesting deeper than {MAX_DEPTH}")]
    TooDeep,
    #[error("text beyond 4 GiB")]
    TooLong,
}

impl JsonProblem {
    fn at(self, offset: usize) -> JsonError {
        JsonError { offset, problem: self }
    }
}

/// Checks that `json` is UTF-8 holding one JSON value, with only finite numbers, no repeated key,
/// and nesting of at most [`MAX_DEPTH`].
pub fn validate(json: &[u8]) -> Result<(), JsonError> {
    scan(json, usize::MAX, |_| {})
}

/// One member of an object.
pub(crate) struct Member<'a> {
    /// 1 for a member of the outermost value.
    pub depth: usize,
    /// With its escapes decoded.
    pub key: &'a [u8],
    pub value: Range<usize>,
}

/// Validates `json`, with a bound on the digits of an integer, and shows `visit` every member as
/// its value ends.
pub(crate) fn scan(
    json: &[u8],
    max_digits: usize,
    visit: impl FnMut(Member<'_>),
) -> Result<(), JsonError> {
    scan_within(0, json, max_digits, visit)
}

/// The same, for a value that will be put inside `depth` containers.
pub(crate) fn scan_within(
    depth: usize,
    json: &[u8],
    max_digits: usize,
    visit: impl FnMut(Member<'_>),
) -> Result<(), JsonError> {
    if u32::try_from(json.len()).is_err() {
        return Err(JsonProblem::TooLong.at(u32::MAX as usize));
    }
    str::from_utf8(json).map_err(|error| JsonProblem::Utf8.at(error.valid_up_to()))?;
    let mut scanner = Scanner { json, at: 0, max_digits, keys: Keys::new(json), visit };
    scanner.value(depth)?;
    match scanner.peek() {
        None => Ok(()),
        Some(_) => Err(scanner.expected("the end of the text")),
    }
}

struct Scanner<'a, V> {
    json: &'a [u8],
    at: usize,
    max_digits: usize,
    keys: Keys<'a>,
    visit: V,
}

impl<V: FnMut(Member<'_>)> Scanner<'_, V> {
    /// Passes over a value that lies inside `depth` containers, and gives its span.
    fn value(&mut self, depth: usize) -> Result<Range<usize>, JsonError> {
        let first = self.peek();
        let start = self.at;
        match first {
            Some(b'{' | b'[') if depth == MAX_DEPTH => return Err(JsonProblem::TooDeep.at(start)),
            Some(b'{') => self.object(depth + 1)?,
            Some(b'[') => self.array(depth + 1)?,
            Some(b'"') => self.at = string::end(self.json, start)?,
            Some(b'-' | b'0'..=b'9') => self.at = number::end(self.json, start, self.max_digits)?,
            _ => self.literal()?,
        }
        Ok(start..self.at)
    }

    fn object(&mut self, depth: usize) -> Result<(), JsonError> {
        self.at += 1;
        if self.eat(b'}') {
            return Ok(());
        }
        let object = self.keys.open();
        loop {
            if self.peek() != Some(b'"') {
                return Err(self.expected("a key"));
            }
            let start = self.at;
            self.at = string::end(self.json, start)?;
            let key = string::decode(&self.json[start..self.at]);
            self.keys.add(&object, &key, start)?;
            if !self.eat(b':') {
                return Err(self.expected("':'"));
            }
            let value = self.value(depth)?;
            (self.visit)(Member { depth, key: &key, value });
            if !self.eat(b',') {
                break;
            }
        }
        if !self.eat(b'}') {
            return Err(self.expected("',' or '}'"));
        }
        self.keys.close(object)
    }

    fn array(&mut self, depth: usize) -> Result<(), JsonError> {
        self.at += 1;
        if self.eat(b']') {
            return Ok(());
        }
        loop {
            self.value(depth)?;
            if !self.eat(b',') {
                break;
            }
        }
        if !self.eat(b']') {
            return Err(self.expected("',' or ']'"));
        }
        Ok(())
    }

    fn literal(&mut self) -> Result<(), JsonError> {
        let rest = &self.json[self.at..];
        let is_next = |word: &&str| rest.starts_with(word.as_bytes());
        match ["true", "false", "null"].into_iter().find(is_next) {
            Some(word) => self.at += word.len(),
            None if ["NaN", "Infinity"].iter().any(is_next) => {
                return Err(JsonProblem::NotFinite.at(self.at));
            }
            None => return Err(self.expected("a value")),
        }
        Ok(())
    }

    /// Passes over whitespace and gives the byte after it.
    fn peek(&mut self) -> Option<u8> {
        while let Some(b' ' | b'\t' | b'\r' | b'\n') = self.json.get(self.at) {
            self.at += 1;
        }
        self.json.get(self.at).copied()
    }

    fn eat(&mut self, byte: u8) -> bool {
        let found = self.peek() == Some(byte);
        self.at += usize::from(found);
        found
    }

    fn expected(&self, what: &'static str) -> JsonError {
        JsonProblem::Expected(what).at(self.at)
    }
}
