//! Errors in a file or a reply.

use std::fmt;

/// How much of a value an error shows.
pub const QUOTED_CHARS: usize = 40;

/// What is wrong, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputError {
    /// A path such as `children[1].kind`, or a line and a column. Empty for the whole input.
    place: String,
    message: String,
}

pub type Result<T, E = InputError> = std::result::Result<T, E>;

impl InputError {
    pub fn new(message: impl Into<String>) -> Self {
        Self { place: String::new(), message: message.into() }
    }

    /// Prepends `outer` to the place, so that a path grows as the error propagates.
    pub fn at(mut self, outer: impl fmt::Display) -> Self {
        let joined = self.place.is_empty() || self.place.starts_with('[');
        self.place = format!("{outer}{}{}", if joined { "" } else { "." }, self.place);
        self
    }

    pub(crate) fn at_index(self, index: usize) -> Self {
        self.at(format_args!("[{index}]"))
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.place.is_empty() {
            write!(f, "{}: ", self.place)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for InputError {}

/// Untrusted text for a message: shortened, in quotes, with control characters escaped.
pub fn quote(text: &str) -> String {
    let (start, ellipsis) = truncate(text, QUOTED_CHARS);
    format!("{start:?}{ellipsis}")
}

/// The first `max_chars` characters of `text`, and `...` if there were more.
pub fn shorten(text: &str, max_chars: usize) -> String {
    let (start, ellipsis) = truncate(text, max_chars);
    format!("{start}{ellipsis}")
}

fn truncate(text: &str, max_chars: usize) -> (&str, &'static str) {
    match text.char_indices().nth(max_chars) {
        Some((end, _)) => (&text[..end], "..."),
        None => (text, ""),
    }
}
