//! JSON as Python reads and writes it.
//!
//! A candidate's id is a hash of Python's encoding, and its parameters must reach it as written.
//! `serde_json::Value` has no `NaN` and rounds big integers. Neither it nor `jiter::JsonValue` bounds
//! the number of values, or nests as deeply as the wire allows. So only the tree is our own.

mod parse;
mod write;

pub use parse::parse;

use crate::Result;
use crate::error::QUOTED_CHARS;
use crate::{InputError, quote, shorten};

/// A JSON value, with Python's distinctions.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Bool(bool),
    /// An integer of any size, as its decimal digits.
    Int(Box<str>),
    /// A token with a point or an exponent, `NaN` or an infinity.
    Float(f64),
    String(Box<str>),
    /// An attachment, which stands for its base64.
    Bytes(Box<[u8]>),
    Array(Box<[Value]>),
    /// Distinct keys, in the order of their first appearance.
    Object(Box<[(Box<str>, Value)]>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::String(text.into())
    }
}

impl Value {
    pub fn empty_object() -> Self {
        Self::Object([].into())
    }

    /// An object. The keys must be distinct.
    pub fn from_members<'a>(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Object(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }

    /// Moves each of a frame's attachments to where the value refers to it.
    pub fn attach(&mut self, attachments: &mut [Box<[u8]>]) {
        if let Some(Self::Int(index)) = self.get("$attachment")
            && let Some(bytes) = index.parse().ok().and_then(|at: usize| attachments.get_mut(at))
        {
            *self = Self::Bytes(std::mem::take(bytes));
        }
        match self {
            Self::Array(items) => items.iter_mut().for_each(|it| it.attach(attachments)),
            Self::Object(members) => members.iter_mut().for_each(|it| it.1.attach(attachments)),
            _ => {}
        }
    }

    /// The member `key` of an object.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Object(members) = self else {
            return None;
        };
        members.iter().find(|(name, _)| **name == *key).map(|(_, value)| value)
    }

    /// The keys of an object.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let members = match self {
            Self::Object(members) => &members[..],
            _ => &[],
        };
        members.iter().map(|(key, _)| &**key)
    }

    /// Reads the member `key`, if there is one, and puts the key in any problem's path.
    pub fn optional<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<Option<T>> {
        self.get(key).map(read).transpose().map_err(|problem| problem.at(key))
    }

    /// Like [`Self::optional`], for a member that must be there.
    pub fn required<'a, T>(
        &'a self,
        key: &str,
        read: impl FnOnce(&'a Self) -> Result<T>,
    ) -> Result<T> {
        self.object()?
            .optional(key, read)?
            .ok_or_else(|| InputError::new("is missing; add it").at(key))
    }

    pub fn object(&self) -> Result<&Self> {
        match self {
            Self::Object(_) => Ok(self),
            _ => Err(self.mismatch("an object")),
        }
    }

    pub fn list(&self) -> Result<&[Self]> {
        match self {
            Self::Array(items) => Ok(items),
            _ => Err(self.mismatch("a list")),
        }
    }

    /// Reads every item of a list, and puts the index in any problem's path.
    pub fn each<'a, T>(&'a self, mut read: impl FnMut(&'a Self) -> Result<T>) -> Result<Vec<T>> {
        let items = self.list()?.iter().enumerate();
        items.map(|(index, item)| read(item).map_err(|problem| problem.at_index(index))).collect()
    }

    pub fn text(&self) -> Result<&str> {
        match self {
            Self::String(text) => Ok(text),
            _ => Err(self.mismatch("a string")),
        }
    }

    /// Checks that this is the string `expected`.
    pub fn keyword(&self, expected: &str) -> Result<()> {
        match self {
            Self::String(text) if **text == *expected => Ok(()),
            _ => Err(self.mismatch(expected)),
        }
    }

    /// Python's `float(value)`, which must be finite.
    pub fn float(&self) -> Result<f64> {
        let number = match self {
            Self::Bool(flag) => Some(f64::from(*flag)),
            Self::Float(number) => Some(*number),
            Self::Int(text) | Self::String(text) => parse_literal(text),
            _ => None,
        };
        number.filter(|number| number.is_finite()).ok_or_else(|| self.mismatch("a finite number"))
    }

    /// Checks that it holds no `NaN` and no infinity, at any depth.
    pub fn check_finite(&self) -> Result<()> {
        match self {
            Self::Float(_) => self.float().map(drop),
            Self::Array(_) => self.each(Self::check_finite).map(drop),
            Self::Object(members) => members
                .iter()
                .try_for_each(|(key, value)| value.check_finite().map_err(|it| it.at(key))),
            _ => Ok(()),
        }
    }

    /// Python's `int(value)`, which must not be negative.
    pub fn natural(&self) -> Result<u128> {
        let number = match self {
            Self::Bool(flag) => Some(u128::from(*flag)),
            Self::Float(number) if *number > -1.0 && *number < u128::MAX as f64 => {
                Some(*number as u128)
            }
            Self::Int(text) | Self::String(text) => parse_literal(text),
            _ => None,
        };
        number.ok_or_else(|| self.mismatch("an integer from 0 to 2^128 - 1"))
    }

    /// The error for a value that is not what was `expected`.
    pub fn mismatch(&self, expected: &str) -> InputError {
        let found = match self {
            Self::Int(digits) => shorten(digits, QUOTED_CHARS),
            Self::String(text) => quote(text),
            Self::Array(_) => "a list".to_owned(),
            Self::Bytes(_) => "raw bytes".to_owned(),
            Self::Object(_) => "an object".to_owned(),
            _ => self.encode(),
        };
        InputError::new(format!("must be {expected}, not {found}"))
    }
}

/// Parses a number as Python does a string: spaces around it, and `_` between digits, are allowed.
fn parse_literal<T: std::str::FromStr>(text: &str) -> Option<T> {
    let bytes = text.as_bytes();
    let is_digit = |index: usize| bytes.get(index).is_some_and(u8::is_ascii_digit);
    text.match_indices('_')
        .all(|(index, _)| index > 0 && is_digit(index - 1) && is_digit(index + 1))
        .then(|| text.trim().replace('_', "").parse().ok())?
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_value() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<bool>().prop_map(Value::Bool),
            "0|-?[1-9][0-9]{0,50}".prop_map(|digits| Value::Int(digits.into())),
            any::<f64>().prop_map(Value::Float),
            "(?s:.){0,8}".prop_map(|text| Value::String(text.into())),
        ];
        leaf.prop_recursive(4, 32, 5, |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(|v| Value::Array(v.into())),
                prop::collection::btree_map("(?s:.){0,3}", inner, 0..5).prop_map(|members| {
                    Value::Object(members.into_iter().rev().map(|(k, v)| (k.into(), v)).collect())
                }),
            ]
        })
    }

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn what_is_written_reads_back(value in any_value()) {
            let text = value.encode();
            prop_assert!(text.is_ascii());
            prop_assert_eq!(parse(&text), Ok(value));
        }

        #[test]
        fn damaged_text_reads_back_or_names_a_line(
            value in any_value(),
            at in any::<prop::sample::Index>(),
            damage in r#"[\[\]{}",:\\0-9eE.+NIé\n-]"#,
        ) {
            let mut text = value.encode();
            let at = at.index(text.len());
            text.replace_range(at..=at, &damage);
            match parse(&text) {
                Ok(read) => prop_assert_eq!(parse(&read.encode()), Ok(read)),
                Err(problem) => prop_assert!(problem.to_string().starts_with("line ")),
            }
        }
    }

    #[test]
    fn scalars_convert_as_in_python() {
        let float = |text| parse(text).unwrap().float().ok();
        assert_eq!(float("true"), Some(1.0));
        assert_eq!(float(r#"" 1_000.5e-1\n""#), Some(100.05));
        assert_eq!(float("123456789012345678901234567890"), Some(1.2345678901234568e29));
        for refused in ["null", "[1]", "NaN", "1e999", r#""inf""#, r#""1__0""#, r#""_1""#] {
            assert_eq!(float(refused), None, "{refused}");
        }

        let natural = |text| parse(text).unwrap().natural().ok();
        assert_eq!(natural("16.9"), Some(16));
        assert_eq!(natural(r#""1_6""#), Some(16));
        for refused in ["-1", "-1.0", "NaN", "1e300", r#""16.0""#] {
            assert_eq!(natural(refused), None, "{refused}");
        }
    }
}
