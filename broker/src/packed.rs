//! A list of numbers, or of equal lists of them, whose elements are in an attachment.
//!
//! `{"$attachment":[0,"float64",2,3]}` stands for two lists of three, as Python would write them.

use std::fmt::Write;

use crate::MAX_FRAME;

const MAX_DIMENSIONS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Element {
    Float64,
    Int32,
    Int64,
}

impl Element {
    fn size(self) -> usize {
        if self == Self::Int32 { 4 } else { 8 }
    }

    /// The length of its longest text, with a comma.
    fn width(self) -> usize {
        match self {
            Self::Float64 => 25,
            Self::Int32 => 12,
            Self::Int64 => 21,
        }
    }

    fn write(self, bytes: &[u8], out: &mut String) {
        const SIZED: &str = "an element has its type's size";
        match self {
            Self::Float64 => write_float(f64::from_le_bytes(bytes.try_into().expect(SIZED)), out),
            Self::Int32 => {
                _ = write!(out, "{}", i32::from_le_bytes(bytes.try_into().expect(SIZED)))
            }
            Self::Int64 => {
                _ = write!(out, "{}", i64::from_le_bytes(bytes.try_into().expect(SIZED)))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Packed {
    element: Element,
    shape: Vec<usize>,
    count: usize,
    /// The length of the longest text that it could stand for.
    pub max_text_len: usize,
}

impl Packed {
    /// Reads a reference's valid JSON list, which has no white space. Gives the attachment's index.
    pub fn parse(list: &str) -> Option<(usize, Self)> {
        let mut items = list.strip_prefix('[')?.strip_suffix(']')?.split(',');
        let index = items.next()?.parse().ok()?;
        let element = match items.next()? {
            r#""float64""# => Element::Float64,
            r#""int32""# => Element::Int32,
            r#""int64""# => Element::Int64,
            _ => return None,
        };
        let (mut shape, mut count, mut lists) = (Vec::new(), 1_usize, 0);
        for item in items {
            let length = item.parse().ok().filter(|_| shape.len() < MAX_DIMENSIONS)?;
            lists += count;
            count = count.checked_mul(length).filter(|it| (1..=MAX_FRAME).contains(it))?;
            shape.push(length);
        }
        let max_text_len = count * element.width() + 2 * lists;
        (!shape.is_empty()).then_some((index, Self { element, shape, count, max_text_len }))
    }

    pub fn dimensions(&self) -> usize {
        self.shape.len()
    }

    /// Whether `bytes` are just its elements, and all finite.
    pub fn accepts(&self, bytes: &[u8]) -> bool {
        bytes.len() == self.count * self.element.size()
            && (self.element != Element::Float64 || are_finite_floats(bytes))
    }

    /// It must accept `bytes`.
    pub fn write(&self, bytes: &[u8], out: &mut String) {
        self.write_level(&self.shape, bytes, out);
    }

    fn write_level(&self, shape: &[usize], bytes: &[u8], out: &mut String) {
        let Some((length, inner)) = shape.split_first() else {
            return self.element.write(bytes, out);
        };
        for (position, item) in bytes.chunks(bytes.len() / length).enumerate() {
            out.push(if position == 0 { '[' } else { ',' });
            self.write_level(inner, item, out);
        }
        out.push(']');
    }
}

/// Whether they would all be finite, if `bytes` were doubles.
pub(crate) fn are_finite_floats(bytes: &[u8]) -> bool {
    // It does not stop early, so that it can use vector instructions.
    bytes.as_chunks().0.iter().fold(true, |all, it| all & f64::from_le_bytes(*it).is_finite())
}

/// As Python's `repr`. `serde_json` chooses the same digits, and differs only about exponents.
fn write_float(number: f64, out: &mut String) {
    let text = serde_json::Number::from_f64(number).expect("it is finite").to_string();
    if let Some((digits, exponent)) = text.split_once('e') {
        let exponent: i32 = exponent.parse().expect("an exponent is an integer");
        _ = write!(out, "{digits}e{exponent:+03}");
    } else if let Some((sign @ ("" | "-"), digits)) = text.split_once("0.0000") {
        let (first, rest) = digits.split_at(1);
        _ = write!(out, "{sign}{first}{}{rest}e-05", if rest.is_empty() { "" } else { "." });
    } else {
        out.push_str(&text);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_are_written_as_python_writes_them() {
        for text in [
            "0.0",
            "-0.0",
            "0.1",
            "10.00001",
            "0.0001",
            "1e-05",
            "-1.25e-05",
            "9.999999999999999e-06",
            "5e-324",
            "1000000000000000.0",
            "9999999999999998.0",
            "1e+16",
            "2.9802322387695312e-08",
            "-2.2250738585072014e-308",
            "1.7976931348623157e+308",
        ] {
            let mut out = String::new();
            write_float(text.parse().unwrap(), &mut out);
            assert_eq!(out, text);
            assert!(out.len() < Element::Float64.width());
        }
    }

    #[test]
    fn a_shape_is_bounded_and_has_elements() {
        let parse = |rest| Packed::parse(&format!(r#"[0,"int32"{rest}]"#)).map(|it| it.1.count);
        assert_eq!(parse(",2,3"), Some(6));
        for rest in ["", ",0", ",9,0", ",-1", ",2.0", ", 2", ",1,1,1,1,1,1,1,1,1", ",65536,65536"] {
            assert_eq!(parse(rest), None, "{rest}");
        }
    }
}
