//! JSON numbers: their syntax, and whether a double can hold them.

use super::{JsonError, JsonProblem};

/// How many digits the largest double has before its point.
const MAX_MAGNITUDE: i64 = 309;

/// Checks the number at `start` and gives the offset after it.
#[inline]
pub(super) fn end(json: &[u8], start: usize, max_digits: usize) -> Result<usize, JsonError> {
    let mut at = start + usize::from(json[start] == b'-');
    let whole = match json.get(at) {
        Some(b'0') => &json[at..=at],
        Some(b'I') if json[at..].starts_with(b"Infinity") => {
            return Err(JsonProblem::NotFinite.at(start));
        }
        _ => digits(json, at)?,
    };
    at += whole.len();
    let integer_end = at;

    let mut fraction: &[u8] = &[];
    if json.get(at) == Some(&b'.') {
        fraction = digits(json, at + 1)?;
        at += 1 + fraction.len();
    }

    let mut exponent = 0;
    if let Some(b'e' | b'E') = json.get(at) {
        let sign = json.get(at + 1);
        at += 1 + usize::from(matches!(sign, Some(b'+' | b'-')));
        let size = digits(json, at)?;
        at += size.len();
        exponent = if sign == Some(&b'-') { -capped(size) } else { capped(size) };
    }

    if at == integer_end {
        if whole.len() > max_digits {
            return Err(JsonProblem::LongInteger(max_digits).at(start));
        }
    } else if whole.len() as i64 + exponent >= MAX_MAGNITUDE && overflows(whole, fraction, exponent)
    {
        return Err(JsonProblem::NotFinite.at(start));
    }
    Ok(at)
}

/// The one or more digits at `at`.
#[inline]
fn digits(json: &[u8], at: usize) -> Result<&[u8], JsonError> {
    let rest = &json[at..];
    match rest.iter().take_while(|byte| byte.is_ascii_digit()).count() {
        0 => Err(JsonProblem::Expected("a digit").at(at)),
        count => Ok(&rest[..count]),
    }
}

/// The value of `digits`, capped far above anything that a text's other digits could offset.
fn capped(digits: &[u8]) -> i64 {
    digits.iter().fold(0, |value, digit| (value * 10 + i64::from(digit - b'0')).min(1 << 40))
}

/// Whether the number rounds to infinity.
///
/// It is normalised first because `f64::from_str` caps long exponents, and so would pass an
/// infinity written with a million leading zeros.
#[cold]
fn overflows(whole: &[u8], fraction: &[u8], exponent: i64) -> bool {
    let digits = whole.iter().chain(fraction).map(|&digit| char::from(digit));
    let Some(zeros) = digits.clone().position(|digit| digit != '0') else {
        return false;
    };
    let magnitude = whole.len() as i64 - zeros as i64 + exponent;
    if magnitude != MAX_MAGNITUDE {
        return magnitude > MAX_MAGNITUDE;
    }
    // The least number that overflows is an integer, so digits after the point cannot matter.
    let leading: String = digits.skip(zeros).take(MAX_MAGNITUDE as usize).collect();
    format!("0.{leading}e{MAX_MAGNITUDE}").parse() == Ok(f64::INFINITY)
}
