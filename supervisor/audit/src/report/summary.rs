//! A payload in brief: its JSON, with long arrays and texts summarised between ⟨ and ⟩.

use std::fmt::Write;

use parlatory_broker::shorten;

use crate::json_walk::{JsonWalk, Step, Token};

/// A longer array shows only its first few items.
const WHOLE_ITEMS: usize = 8;
const FIRST_ITEMS: usize = 3;
/// A text with no space in it, such as base64, shows this much if it is over twice as long.
const UNBROKEN_CHARACTERS: usize = 64;

/// An array or an object that has not ended yet.
struct OpenContainer {
    is_array: bool,
    items: usize,
    /// The length of the summary after the first few items.
    after_first: usize,
    /// How many numbers are in it at any depth, the least, and the greatest.
    numbers: (usize, f64, f64),
}

impl OpenContainer {
    fn count(&mut self, (count, least, greatest): (usize, f64, f64)) {
        let numbers = &mut self.numbers;
        *numbers = (numbers.0 + count, numbers.1.min(least), numbers.2.max(greatest));
    }

    fn close(&self, out: &mut String) {
        let (items, (numbers, least, greatest)) = (self.items, self.numbers);
        if self.is_array && items > WHOLE_ITEMS {
            out.truncate(self.after_first);
            _ = match numbers {
                0 => write!(out, ", ⟨{items} items⟩"),
                _ if numbers == items => {
                    write!(out, ", ⟨{items} numbers from {} to {}⟩", brief(least), brief(greatest))
                }
                _ => write!(
                    out,
                    ", ⟨{items} items, with {numbers} numbers from {} to {}⟩",
                    brief(least),
                    brief(greatest)
                ),
            };
        }
        out.push(if self.is_array { ']' } else { '}' });
    }
}

/// At most about `max_chars` characters.
pub fn summarise(json: &str, max_chars: usize) -> String {
    let Ok(mut walk) = JsonWalk::new(json) else {
        return "⟨not JSON⟩".into();
    };
    let mut out = String::new();
    let mut open = Vec::<OpenContainer>::new();
    // How many open containers are too long to show more of.
    let mut muted = 0;
    while let Some(token) = walk.next() {
        if token == Token::End {
            let ended = open.pop().expect("the text was validated");
            muted -= usize::from(ended.is_array && ended.items > WHOLE_ITEMS);
            if muted == 0 {
                ended.close(&mut out);
            }
            open.last_mut().into_iter().for_each(|outer| outer.count(ended.numbers));
            continue;
        }
        if let Some(outer) = open.last_mut() {
            if outer.items == FIRST_ITEMS {
                outer.after_first = out.len();
            }
            outer.items += 1;
            muted += usize::from(outer.is_array && outer.items == WHOLE_ITEMS + 1);
            if let Token::Number(number) = token {
                let number = number.parse().unwrap_or(f64::NAN);
                outer.count((1, number, number));
            }
        }
        // Past its room, only an array that is yet to be cut can bring the summary back within it.
        if muted == 0 && out.len() <= 4 * max_chars {
            if open.last().is_some_and(|outer| outer.items > 1) {
                out.push_str(", ");
            }
            if let Some(Step::Key(key)) = walk.path().last() {
                out = out + &text(key, max_chars) + ": ";
            }
            out.push_str(&match token {
                Token::Array => "[".into(),
                Token::Text(quoted) => text(quoted, max_chars / 2),
                Token::Number(bare) | Token::Word(bare) => shorten(bare, max_chars).into(),
                _ => "{".into(),
            });
        }
        if let Token::Array | Token::Object = token {
            open.push(OpenContainer {
                is_array: token == Token::Array,
                items: 0,
                after_first: 0,
                numbers: (0, f64::INFINITY, f64::NEG_INFINITY),
            });
        }
    }
    shorten(&out, max_chars).into()
}

fn text(quoted: &str, max_chars: usize) -> String {
    let inner = &quoted[1..quoted.len() - 1];
    let unbroken = !quoted.contains(' ');
    let max_chars = if unbroken && inner.len() > 2 * UNBROKEN_CHARACTERS {
        max_chars.min(UNBROKEN_CHARACTERS)
    } else {
        max_chars
    };
    match shorten(inner, max_chars) {
        whole if whole == inner => quoted.into(),
        start => format!("\"{start}\" ⟨{} bytes⟩", inner.len()),
    }
}

/// To six significant digits.
fn brief(number: f64) -> String {
    let rounded: f64 = format!("{number:.5e}").parse().unwrap_or(number);
    if rounded == 0.0 || (1e-4..1e9).contains(&rounded.abs()) {
        rounded.to_string()
    } else {
        format!("{rounded:e}")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_short_is_shown_as_it_was_written() {
        let json = r#"{"a": [1.50, 18446744073709551617, {}], "\ud800": [[], null]}"#;
        assert_eq!(summarise(&json.replace(' ', ""), 200), json);
    }

    #[test]
    fn long_arrays_and_texts_are_summarised() {
        let brief = |value: serde_json::Value| summarise(&value.to_string(), 400);
        let row: Vec<_> = (-1..9).collect();
        let shown = "[-1, 0, 1, ⟨10 numbers from -1 to 8⟩]";
        assert_eq!(brief(json!({"x": row, "y": 1})), format!(r#"{{"x": {shown}, "y": 1}}"#));
        assert_eq!(
            brief(json!(vec![row; 20])),
            format!("[{shown}, {shown}, {shown}, ⟨20 items, with 200 numbers from -1 to 8⟩]")
        );
        assert_eq!(brief(json!("A".repeat(999))), format!("\"{}...\" ⟨999 bytes⟩", "A".repeat(64)));
    }

    #[test]
    fn no_summary_outgrows_its_room() {
        let wide: serde_json::Map<_, _> =
            (0..999).map(|key| (format!("é{key}"), json!([key]))).collect();
        for max_chars in [1, 7, 100] {
            let summary = summarise(&json!(vec![&wide; 12]).to_string(), max_chars);
            assert_eq!(summary.chars().count(), max_chars + "...".len());
        }
    }
}
