//! A defect in a file or a reply, and where it is.

use std::fmt;

/// What is wrong, and where.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// A path such as `children[1].kind`, or a line and a column. Empty for the whole input.
    place: String,
    message: String,
}

impl Problem {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self {
            place: String::new(),
            message: message.into(),
        }
    }

    /// Puts `outer` before the place, so that a path grows as the problem travels outwards.
    pub(crate) fn at(mut self, outer: impl fmt::Display) -> Self {
        let joined = self.place.is_empty() || self.place.starts_with('[');
        self.place = format!("{outer}{}{}", if joined { "" } else { "." }, self.place);
        self
    }

    pub(crate) fn at_index(self, index: usize) -> Self {
        self.at(format_args!("[{index}]"))
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.place.is_empty() {
            write!(f, "{}: ", self.place)?;
        }
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

/// Untrusted text for a message: cut short, in quotes, with control characters escaped.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(40) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
