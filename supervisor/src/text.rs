//! Text on its way to a terminal. Any of it may be the candidate's, and must stay text.

use std::fmt::{Display, Write as _};
use std::io::{self, Write};
use std::sync::Mutex;

use serde::Serialize;

/// Whether a terminal would obey `c`, or reorder the text around it.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` as one harmless line.
pub fn escaped(text: impl Display) -> String {
    let mut line = String::new();
    for c in text.to_string().chars() {
        if is_unsafe(c) { line.extend(c.escape_default()) } else { line.push(c) }
    }
    line
}

/// The same, cut to at most `width` characters.
pub fn clipped(text: &str, width: usize) -> String {
    let line = escaped(text.chars().take(width + 1).collect::<String>());
    if line.chars().count() > width {
        parlatory_broker::shorten(&line, width - 3).into()
    } else {
        line
    }
}

pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Prints one line on stdout, [`escaped`].
pub fn print_line(line: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escaped(line))
}

/// Prints lines on standard error. A reader that has gone is no reason to stop a run.
pub fn print_stderr(message: impl Display) {
    let mut stderr = io::stderr().lock();
    for line in message.to_string().lines() {
        _ = writeln!(stderr, "{}", escaped(line));
    }
}

/// Shows a piece of a role's output, with the role's name before each line.
pub fn echo(role: &'static str, bytes: &[u8]) {
    static OPEN_LINE: Mutex<Option<&str>> = Mutex::new(None);
    let Ok(mut open) = OPEN_LINE.lock() else {
        return;
    };
    let mut shown = String::new();
    for piece in String::from_utf8_lossy(bytes).split_inclusive('\n') {
        if *open != Some(role) {
            _ = write!(shown, "{}{role}| ", open.map_or("", |_| "\n"));
        }
        let line = piece.strip_suffix('\n');
        shown += &escaped(line.unwrap_or(piece));
        shown.extend(line.map(|_| '\n'));
        *open = line.is_none().then_some(role);
    }
    _ = io::stderr().write_all(shown.as_bytes());
}

/// Prints `value` as one line of JSON.
pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    let mut done = 0;
    // JSON allows these three only between tokens and the rest only in strings, so no value changes.
    for (at, c) in json.char_indices().filter(|(_, c)| is_unsafe(*c)) {
        out.write_all(&json.as_bytes()[done..at])?;
        match c {
            '\t' | '\r' | '\n' => write!(out, " "),
            _ => write!(out, "\\u{:04x}", u32::from(c)),
        }?;
        done = at + c.len_utf8();
    }
    writeln!(out, "{}", &json[done..])?;
    out.flush()
}
