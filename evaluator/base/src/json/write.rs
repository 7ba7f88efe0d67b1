//! [`Value`] to text, byte for byte as Python's `json.dumps` writes it without whitespace.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::Value;

#[derive(Clone, Copy, PartialEq)]
enum Keys {
    AsWritten,
    Sorted,
}

impl Value {
    /// Compact ASCII text, with keys in their own order.
    pub fn encode(&self) -> String {
        let mut out = String::new();
        write_value(&mut out, self, Keys::AsWritten);
        out
    }

    /// The same with keys sorted by code point at every depth: the form that ids are hashes of.
    pub fn canonical(&self) -> String {
        let mut out = String::new();
        write_value(&mut out, self, Keys::Sorted);
        out
    }
}

fn write_value(out: &mut String, value: &Value, keys: Keys) {
    match value {
        Value::Null => out.push_str("null"),
        Value::Bool(flag) => out.push_str(if *flag { "true" } else { "false" }),
        Value::Int(digits) => out.push_str(digits),
        Value::Float(number) => out.push_str(&float_text(*number)),
        Value::String(text) => write_string(out, text),
        Value::Bytes(bytes) => write_string(out, &BASE64_STANDARD.encode(bytes)),
        Value::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_value(out, item, keys);
            }
            out.push(']');
        }
        Value::Object(members) => {
            let mut members: Vec<_> = members.iter().collect();
            if keys == Keys::Sorted {
                // UTF-8 bytes sort as their code points do.
                members.sort_by_key(|(key, _)| key);
            }
            out.push('{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_string(out, key);
                out.push(':');
                write_value(out, member, keys);
            }
            out.push('}');
        }
    }
}

/// serde_json escapes as Python does, except that Python also escapes DEL and all that is not ASCII.
fn write_string(out: &mut String, text: &str) {
    for character in serde_json::Value::from(text).to_string().chars() {
        if character <= '~' {
            out.push(character);
        } else {
            for unit in character.encode_utf16(&mut [0; 2]) {
                out.push_str(&format!("\\u{unit:04x}"));
            }
        }
    }
}

/// Python's `repr` of a float, with JSON's names for the values that are not finite.
fn float_text(number: f64) -> String {
    if number.is_nan() {
        return "NaN".to_owned();
    }
    let sign = if number.is_sign_negative() { "-" } else { "" };
    if number.is_infinite() {
        return format!("{sign}Infinity");
    }

    let (mantissa, exponent) = shortest(number.abs());
    let digits = mantissa.replace('.', "");
    let places = exponent.unsigned_abs() as usize;
    match exponent {
        -4..0 => format!("{sign}0.{}{digits}", "0".repeat(places - 1)),
        0..16 => {
            let padded = format!("{digits:0<width$}", width = places + 2);
            let (whole, fraction) = padded.split_at(places + 1);
            format!("{sign}{whole}.{fraction}")
        }
        _ => format!("{sign}{mantissa}e{exponent:+03}"),
    }
}

/// The shortest mantissa that reads back as `number`, and its decimal exponent.
fn shortest(number: f64) -> (String, i32) {
    let rust = format!("{number:e}");
    // Where two mantissas are equally near, Rust's shortest form takes the greater and Python the
    // even one. So does Rust, once it is told how many places to print.
    let places = rust.find('e').unwrap_or(0).saturating_sub("0.".len());
    let even = format!("{number:.places$e}");
    let text = if even.parse() == Ok(number) { even } else { rust };

    let (mantissa, exponent) = text.split_once('e').expect("`{:e}` prints an exponent");
    (mantissa.to_owned(), exponent.parse().expect("an exponent is an integer"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strings_are_escaped_as_python_escapes_them() {
        let text = Value::from("\"\\/\n\r\t\x08\x0c\x1f\x7f~é😀").encode();
        assert_eq!(text, r#""\"\\/\n\r\t\b\f\u001f\u007f~\u00e9\ud83d\ude00""#);
    }

    #[test]
    fn floats_are_spelled_as_python_spells_them() {
        for text in [
            "0.0",
            "-0.0",
            "0.0001",
            "1e-05",
            "123.456",
            "1000000000000000.0",
            "1e+16",
            "-1.5e+300",
            "5e-324",
            // Ties between two shortest forms.
            "2.9802322387695312e-08",
            "562949953421312.2",
        ] {
            assert_eq!(float_text(text.parse().unwrap()), text);
        }
    }
}
