//! What is wrong with a file, where, and how to fix it.

use std::fmt::{self, Write};
use std::io;
use std::path::{Path, PathBuf};

/// One broken rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    /// The file or directory that breaks the rule.
    pub file: PathBuf,
    /// A JSON path, a TOML key, or a line and column. `None` means the whole file.
    pub place: Option<String>,
    /// What is wrong, and the fix.
    pub message: String,
}

impl Problem {
    pub fn new(file: impl Into<PathBuf>, message: impl Into<String>) -> Self {
        Self { file: file.into(), place: None, message: message.into() }
    }

    pub fn at(self, place: impl fmt::Display) -> Self {
        Self { place: Some(place.to_string()), ..self }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.file.display();
        let message = elide_middle(&self.message);
        let line = match &self.place {
            Some(place) => format!("{file}: {}: {message}", elide_middle(place)),
            None => format!("{file}: {message}"),
        };
        // Names and values are untrusted, and must neither break the line nor drive a terminal.
        line.chars().try_for_each(|c| {
            if c.is_control() { write!(f, "{}", c.escape_default()) } else { f.write_char(c) }
        })
    }
}

/// Everything that is wrong with a task or a program. It is displayed one problem a line.
#[derive(Debug, thiserror::Error)]
#[error("{}", problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Invalid {
    /// Never empty.
    pub problems: Vec<Problem>,
}

impl Invalid {
    pub fn unless_empty(problems: Vec<Problem>) -> Result<(), Self> {
        if problems.is_empty() { Ok(()) } else { Err(Self { problems }) }
    }
}

impl From<Problem> for Invalid {
    fn from(problem: Problem) -> Self {
        Self { problems: vec![problem] }
    }
}

/// Keeps both ends of a long message, since its end says how to fix the problem.
fn elide_middle(text: &str) -> String {
    const KEPT: usize = 600;
    match (text.char_indices().nth(KEPT), text.char_indices().nth_back(KEPT)) {
        (Some((start, _)), Some((end, _))) if start < end => {
            format!("{}...{}", &text[..start], &text[end..])
        }
        _ => text.to_owned(),
    }
}

/// The start of `text`, short enough for a message.
pub fn excerpt(text: &str) -> String {
    parlatory_broker::shorten(text, 80).into()
}

/// `path` as one word of a command that a message suggests.
pub fn shell_word(path: &Path) -> String {
    let path = path.to_string_lossy();
    shlex::try_quote(&path).expect("a path holds no NUL").into()
}

/// The line and column that follow `before`, counted from 1 as an editor does.
pub fn position(before: &[u8]) -> String {
    let before = String::from_utf8_lossy(before);
    let line = before.split('\n').count();
    let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
    format!("line {line}, column {column}")
}

/// The text of `file`, which must be UTF-8.
pub fn utf8(file: impl Into<PathBuf>, bytes: &[u8]) -> Result<&str, Problem> {
    str::from_utf8(bytes).map_err(|error| {
        let message = "is not UTF-8; save the file as UTF-8, not as UTF-16 or in a code page";
        Problem::new(file, message).at(position(&bytes[..error.valid_up_to()]))
    })
}

/// Why `file` could not be read, with the fix.
pub fn unreadable(file: &Path, error: impl Into<io::Error>) -> Problem {
    let error = error.into();
    let message = match error.kind() {
        io::ErrorKind::NotFound => "does not exist; check the path".to_owned(),
        io::ErrorKind::PermissionDenied => "may not be read; check its owner and mode".to_owned(),
        _ => format!("cannot be read: {error}"),
    };
    Problem::new(file, message)
}

/// The first few of `names`, for a message.
pub fn name_some(names: impl IntoIterator<Item = String>) -> String {
    let mut names = names.into_iter();
    let mut some: Vec<_> = names.by_ref().take(5).collect();
    some.extend(names.next().map(|_| "others".into()));
    some.join(", ")
}
