//! Text to [`Value`], within the limits. The tokens come from jiter, which is pydantic's parser and
//! so the one that Kernaut reads bundles with.

use indexmap::IndexMap;
use jiter::{Jiter, JiterError, JiterErrorType, JsonErrorType, Peek};

use super::Value;
use crate::Result;
use crate::{InputError, limits};

/// Parses one JSON document. A repeated key keeps its first place and its last value.
pub fn parse(text: &str) -> Result<Value> {
    let mut parser = Parser { tokens: Jiter::new(text.as_bytes()).with_allow_inf_nan(), values: 0 };
    parser.document().map_err(|error| {
        let position = parser.tokens.error_position(error.index);
        let place = format!("line {}, column {}", position.line, position.column);
        InputError::new(error.message).at(place)
    })
}

struct Parser<'a> {
    tokens: Jiter<'a>,
    values: usize,
}

/// Why parsing stopped, and at which byte.
struct ParseError {
    index: usize,
    message: String,
}

impl From<JiterError> for ParseError {
    fn from(error: JiterError) -> Self {
        let fix = match error.error_type {
            JiterErrorType::JsonError(JsonErrorType::ControlCharacterWhileParsingString) => {
                r"inside a string, write a line break as \n and a tab as \t"
            }
            JiterErrorType::JsonError(JsonErrorType::NumberOutOfRange) => {
                "use at most 4,300 digits"
            }
            _ => "write plain JSON: double quotes, no comments, no comma after the last item",
        };
        Self { index: error.index, message: format!("{}; {fix}", error.error_type) }
    }
}

impl Parser<'_> {
    fn document(&mut self) -> Result<Value, ParseError> {
        let first = self.tokens.peek()?;
        let value = self.value(first, 0)?;
        self.tokens.finish()?;
        Ok(value)
    }

    fn value(&mut self, first: Peek, depth: usize) -> Result<Value, ParseError> {
        self.values += 1;
        if self.values > limits::VALUES {
            return Err(self.error(format!("more than {} values; use fewer", limits::VALUES)));
        }
        if depth > limits::DEPTH {
            return Err(self.error(format!("nested deeper than {}; flatten it", limits::DEPTH)));
        }
        match first {
            Peek::Array => self.array(depth),
            Peek::Object => self.object(depth),
            _ => self.scalar(first),
        }
    }

    fn array(&mut self, depth: usize) -> Result<Value, ParseError> {
        let mut items = Vec::new();
        let mut next = self.tokens.known_array()?;
        while let Some(first) = next {
            items.push(self.value(first, depth + 1)?);
            next = self.tokens.array_step()?;
        }
        Ok(Value::Array(items.into()))
    }

    fn object(&mut self, depth: usize) -> Result<Value, ParseError> {
        let mut members = IndexMap::new();
        let mut next = self.tokens.known_object()?.map(Box::from);
        while let Some(key) = next {
            let first = self.tokens.peek()?;
            members.insert(key, self.value(first, depth + 1)?);
            next = self.tokens.next_key()?.map(Box::from);
        }
        Ok(Value::Object(members.into_iter().collect()))
    }

    fn scalar(&mut self, first: Peek) -> Result<Value, ParseError> {
        Ok(match first {
            Peek::Null => self.tokens.known_null().map(|()| Value::Null)?,
            Peek::True | Peek::False => Value::Bool(self.tokens.known_bool(first)?),
            Peek::String => Value::String(self.tokens.known_str()?.into()),
            _ => number(&String::from_utf8_lossy(self.tokens.known_number_bytes(first)?)),
        })
    }

    fn error(&self, message: String) -> ParseError {
        ParseError { index: self.tokens.current_index(), message }
    }
}

fn number(token: &str) -> Value {
    if token == "-0" {
        Value::Int("0".into())
    } else if token.bytes().all(|byte| byte == b'-' || byte.is_ascii_digit()) {
        Value::Int(token.into())
    } else {
        Value::Float(token.parse().expect("Rust reads every number token, NaN and Infinity too"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn order_and_kinds_of_number_survive() {
        let value = parse(r#"{"z": 1, "a": [1.0, -0, -0.0, 1E2, NaN, -Infinity], "z": 2}"#);
        assert_eq!(value.unwrap().encode(), r#"{"z":2,"a":[1.0,0,-0.0,100.0,NaN,-Infinity]}"#);
    }

    #[test]
    fn the_limits_are_exact() {
        let nested = |depth| format!("{}0{}", "[".repeat(depth), "]".repeat(depth));
        assert!(parse(&nested(limits::DEPTH)).is_ok());
        let problem = parse(&nested(limits::DEPTH + 1)).unwrap_err();
        assert!(problem.to_string().contains("nested deeper"));

        let flat = |values: usize| format!("[{}null]", "null,".repeat(values - 2));
        assert!(parse(&flat(limits::VALUES)).is_ok());
        let problem = parse(&flat(limits::VALUES + 1)).unwrap_err();
        assert!(problem.to_string().contains("more than 1000000 values"));
    }
}
