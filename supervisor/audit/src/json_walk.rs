//! Walks a payload's JSON without building a tree, which for a large array takes gigabytes.
//!
//! The broker validates the text and serde_json delimits each scalar, so this only tracks the path.
//! A serde visitor or jiter would refuse some of what the broker accepts: deep nesting, integers of
//! any size, or lone surrogates.

use std::borrow::Cow;
use std::fmt::Write;

use parlatory_broker::{JsonError, shorten};
use parlatory_contract::json::JsonString;
use serde::de::IgnoredAny;

/// How much of a key a path shows.
const KEY_CHARACTERS: usize = 60;

/// Scalars are as they were written, so a text has its quotes and escapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Array,
    Object,
    /// Of the innermost array or object.
    End,
    Text(&'a str),
    Number(&'a str),
    /// `true`, `false` or `null`.
    Word(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    Index(usize),
    /// With its quotes and escapes.
    Key(&'a str),
}

pub struct JsonWalk<'a> {
    rest: &'a str,
    path: Vec<Step<'a>>,
    /// The first step into the container that the last token opened.
    entering: Option<Step<'a>>,
}

impl<'a> JsonWalk<'a> {
    pub fn new(json: &'a str) -> Result<Self, JsonError> {
        parlatory_broker::validate(json.as_bytes())?;
        Ok(Self { rest: json, path: Vec::new(), entering: None })
    }

    /// Where the last token's value is.
    pub fn path(&self) -> &[Step<'a>] {
        &self.path
    }

    fn cut(&mut self, length: usize) -> &'a str {
        let (token, rest) = self.rest.split_at(length);
        self.rest = rest.trim_ascii_start();
        token
    }

    /// Consumes a string, number or literal. serde_json skips it without decoding it.
    fn scalar(&mut self) -> &'a str {
        let mut values = serde_json::Deserializer::from_str(self.rest).into_iter::<IgnoredAny>();
        values.next().and_then(Result::ok).expect("the text was validated");
        self.cut(values.byte_offset())
    }
}

impl<'a> Iterator for JsonWalk<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.path.extend(self.entering.take());
        loop {
            return Some(match *self.rest.as_bytes().first()? {
                first @ (b'[' | b'{') => {
                    self.cut(1);
                    let (step, token) = match first {
                        b'[' => (Step::Index(0), Token::Array),
                        _ => (Step::Key(""), Token::Object),
                    };
                    self.entering = Some(step);
                    token
                }
                b']' | b'}' => {
                    self.cut(1);
                    self.path.pop();
                    Token::End
                }
                b'"' => {
                    let text = self.scalar();
                    if self.rest.starts_with(':')
                        && let Some(last) = self.path.last_mut()
                    {
                        *last = Step::Key(text);
                        continue;
                    }
                    Token::Text(text)
                }
                b'-' | b'0'..=b'9' => Token::Number(self.scalar()),
                b'a'..=b'z' => Token::Word(self.scalar()),
                separator => {
                    if let (b',', Some(Step::Index(index))) = (separator, self.path.last_mut()) {
                        *index += 1;
                    }
                    self.cut(1);
                    continue;
                }
            });
        }
    }
}

/// The content of a text or a key. A lone surrogate becomes replacement characters.
pub fn unquote(quoted: &str) -> Cow<'_, str> {
    if !quoted.contains('\\') {
        return quoted.trim_matches('"').into();
    }
    serde_json::from_str(quoted)
        .map_or(quoted.into(), |it: JsonString| it.text().into_owned().into())
}

/// A path in JSONPath's notation, such as `$.rows[3].label`.
pub fn format_path(path: &[Step<'_>]) -> String {
    let mut spelled = String::from("$");
    for step in path {
        _ = match *step {
            Step::Index(index) => write!(spelled, "[{index}]"),
            Step::Key(key) => {
                let key = unquote(key);
                let is_name = key.starts_with(|c: char| !c.is_ascii_digit())
                    && key.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
                match (is_name, shorten(&key, KEY_CHARACTERS)) {
                    (true, key) => write!(spelled, ".{key}"),
                    (false, key) => write!(spelled, "[{}]", serde_json::Value::from(key)),
                }
            }
        };
    }
    spelled
}

#[cfg(test)]
mod tests {
    use super::*;

    fn walked(json: &str) -> Vec<(String, Token<'_>)> {
        let mut walk = JsonWalk::new(json).unwrap();
        std::iter::from_fn(|| walk.next().map(|token| (format_path(walk.path()), token))).collect()
    }

    #[test]
    fn every_token_has_its_path() {
        let expected = [
            ("$", Token::Object),
            ("$.a", Token::Array),
            ("$.a[0]", Token::Number("-1e5")),
            ("$.a[1]", Token::Object),
            ("$.a[1]", Token::End),
            ("$.a[2]", Token::Text(r#""\":\\""#)),
            ("$.a", Token::End),
            (r#"$["é b"]"#, Token::Word("null")),
            ("$", Token::End),
        ];
        assert_eq!(
            walked(r#" {"a" : [ -1e5 , {}, "\":\\" ], "\u00e9 b":null} "#),
            expected.map(|(path, token)| (path.to_owned(), token))
        );
    }

    #[test]
    fn it_takes_what_the_broker_takes_and_no_more() {
        let deep = format!("{}{}", "[".repeat(512), "]".repeat(512));
        assert_eq!(walked(&deep).len(), 1024);
        assert!(unquote(r#""\ud800/task""#).ends_with("\u{fffd}/task"));
        assert!(JsonWalk::new(r#"{"a":"#).is_err());
    }
}
