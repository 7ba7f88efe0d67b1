//! Reading the files that users name.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::InputError;
use crate::Result;

/// A bundle or data file that cannot be used. It prints as one line for each problem.
#[derive(Debug)]
pub struct FileError {
    path: PathBuf,
    problems: Vec<InputError>,
}

impl FileError {
    pub fn new(path: &Path, problems: impl IntoIterator<Item = InputError>) -> Self {
        Self { path: path.to_owned(), problems: problems.into_iter().collect() }
    }

    pub fn with_message(path: &Path, message: impl Into<String>) -> Self {
        Self::new(path, [InputError::new(message)])
    }
}

impl fmt::Display for FileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, problem) in self.problems.iter().enumerate() {
            let separator = if index == 0 { "" } else { "\n" };
            write!(f, "{separator}{}: {problem}", self.path.display())?;
        }
        Ok(())
    }
}

impl std::error::Error for FileError {}

/// Reads a text file as [`read_text`] does, and parses it.
pub fn parse<T>(
    path: &Path,
    limit: u64,
    parse: impl FnOnce(&str) -> Result<T>,
) -> Result<T, FileError> {
    parse(&read_text(path, limit)?).map_err(|problem| FileError::new(path, [problem]))
}

/// Reads a text file of at most `limit` bytes, a whole number of MiB.
pub fn read_text(path: &Path, limit: u64) -> Result<String, FileError> {
    decode(path, &read(path, limit)?)
}

pub fn read(path: &Path, limit: u64) -> Result<Vec<u8>, FileError> {
    let refuse = |message: String| FileError::with_message(path, message);
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(format!("cannot read it: {error}; check the path")))?;
    if bytes.len() as u64 > limit {
        let limit = limit >> 20;
        return Err(refuse(format!("it is over {limit} MiB; use a smaller file")));
    }
    Ok(bytes)
}

pub fn decode(path: &Path, bytes: &[u8]) -> Result<String, FileError> {
    let refuse = |message: String| FileError::with_message(path, message);
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    if malformed {
        let before = text.split(char::REPLACEMENT_CHARACTER).next();
        let line = before.unwrap_or_default().split('\n').count();
        return Err(refuse(format!(
            "line {line}: this is not UTF-8 text; save the file as UTF-8 \
             (in a spreadsheet, as \"CSV UTF-8\")"
        )));
    }
    Ok(text.into_owned())
}
