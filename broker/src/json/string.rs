//! JSON strings: where they end, and what they say.

use std::borrow::Cow;

use memchr::{memchr, memchr2};

use super::{JsonError, JsonProblem};

/// Checks the string whose opening quote is at `start`, and gives the offset after it.
pub(super) fn end(json: &[u8], start: usize) -> Result<usize, JsonError> {
    let mut at = start + 1;
    loop {
        let rest = &json[at..];
        let plain =
            memchr2(b'"', b'\\', rest).ok_or(JsonProblem::Expected("'\"'").at(json.len()))?;
        if let Some(control) = find_control(&rest[..plain]) {
            return Err(JsonProblem::ControlCharacter.at(at + control));
        }
        at += plain;
        if json[at] == b'"' {
            return Ok(at + 1);
        }
        while json.get(at) == Some(&b'\\') {
            let (_, length) = escape(&json[at..]).ok_or(JsonProblem::Escape.at(at))?;
            at += length;
        }
    }
}

fn find_control(plain: &[u8]) -> Option<usize> {
    // A fold has no early exit, so it is vectorised, which `position` is not.
    if plain.iter().fold(u8::MAX, |least, &byte| least.min(byte)) >= b' ' {
        return None;
    }
    plain.iter().position(|&byte| byte < b' ')
}

/// The UTF-16 unit that `text` begins by escaping, and the length of the escape.
fn escape(text: &[u8]) -> Option<(u16, usize)> {
    let byte = match text.strip_prefix(b"\\")? {
        [b'u', rest @ ..] => {
            let push = |unit: u16, &hex| Some((unit << 4) | char::from(hex).to_digit(16)? as u16);
            return Some((rest.get(..4)?.iter().try_fold(0, push)?, 6));
        }
        [byte @ (b'"' | b'\\' | b'/'), ..] => *byte,
        [b'b', ..] => 0x08,
        [b'f', ..] => 0x0C,
        [b'n', ..] => b'\n',
        [b'r', ..] => b'\r',
        [b't', ..] => b'\t',
        _ => return None,
    };
    Some((byte.into(), 2))
}

/// The content of a valid string, given with its quotes. Two strings are equal in Python exactly
/// when these bytes are.
pub(super) fn decode(string: &[u8]) -> Cow<'_, [u8]> {
    // 0xFF never occurs in UTF-8, so a lone surrogate equals nothing but itself.
    unescape(string, |unit| [0xFF, (unit >> 8) as u8, unit as u8])
}

/// The content of a valid JSON value if it is a string, with U+FFFD for each lone surrogate.
pub(crate) fn text(value: &[u8]) -> Option<Cow<'_, [u8]>> {
    value.starts_with(b"\"").then(|| unescape(value, |_| [0xEF, 0xBF, 0xBD]))
}

fn unescape(string: &[u8], lone_surrogate: fn(u16) -> [u8; 3]) -> Cow<'_, [u8]> {
    let mut rest = &string[1..string.len() - 1];
    if !rest.contains(&b'\\') {
        return Cow::Borrowed(rest);
    }
    let mut decoded = Vec::with_capacity(rest.len());
    while let Some(plain) = memchr(b'\\', rest) {
        decoded.extend_from_slice(&rest[..plain]);
        rest = &rest[plain..];
        let units = std::iter::from_fn(|| {
            let (unit, length) = escape(rest)?;
            rest = &rest[length..];
            Some(unit)
        });
        for character in char::decode_utf16(units) {
            match character {
                Ok(character) => decoded.extend(character.encode_utf8(&mut [0; 4]).bytes()),
                Err(error) => decoded.extend(lone_surrogate(error.unpaired_surrogate())),
            }
        }
    }
    decoded.extend_from_slice(rest);
    Cow::Owned(decoded)
}
