//! A JSON-lines file of any size, whose lines are read when they are needed.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use flate2::bufread::MultiGzDecoder;
use parlatory_common::{Error, Problem, Result, Step, unreadable};

/// Some of APPS's problems have a few hundred megabytes of tests.
const MAX_LINE_BYTES: u64 = 512 << 20;
const COPYING: &str = "copy the input into the store";

/// It is a copy, so the file may be gzipped or a pipe, and may change meanwhile.
pub struct Lines {
    pub path: PathBuf,
    copy: File,
    /// Of each line that is not blank: its number, and where its copy ends.
    lines: Vec<(u64, u64)>,
}

impl Lines {
    pub fn open(path: &Path, temporary: &Path) -> Result<Self> {
        let failed = |error: io::Error| Error::from(unreadable(path, error));
        let mut file = BufReader::new(File::open(path).map_err(failed)?);
        let mut reader: Box<dyn BufRead> = match file.fill_buf().map_err(failed)? {
            [0x1f, 0x8b, ..] => Box::new(BufReader::new(MultiGzDecoder::new(file))),
            [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => {
                return Err(Error::invalid(path, "is UTF-16; save it as UTF-8"));
            }
            [b'P', b'A', b'R', b'1', ..] => {
                let message = "is Parquet; write it as JSON lines, with `Dataset.to_json` say";
                return Err(Error::invalid(path, message));
            }
            _ => Box::new(file),
        };
        let mut copy = BufWriter::new(tempfile::tempfile_in(temporary).step(COPYING)?);
        let (mut lines, mut end, mut line) = (Vec::new(), 0, Vec::new());
        for number in 1.. {
            line.clear();
            match (&mut reader).take(MAX_LINE_BYTES).read_until(b'\n', &mut line).map_err(failed)? {
                0 => break,
                length if length as u64 == MAX_LINE_BYTES => {
                    let problem = Problem::new(path, "is longer than 512 MiB");
                    return Err(problem.at(format_args!("line {number}")).into());
                }
                _ => {}
            }
            let text = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).trim_ascii();
            if lines.is_empty() && starts_document(text) {
                let message =
                    "is one JSON document; give one object a line, as `jq -c` writes them";
                return Err(Error::invalid(path, message));
            }
            if !text.is_empty() {
                copy.write_all(text).step(COPYING)?;
                end += text.len() as u64;
                lines.push((number, end));
            }
        }
        if lines.is_empty() {
            return Err(Error::invalid(path, "is empty"));
        }
        Ok(Self { path: path.into(), copy: copy.into_inner().step(COPYING)?, lines })
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn number(&self, index: usize) -> u64 {
        self.lines[index].0
    }

    pub fn read(&self, index: usize) -> Result<String> {
        let start = index.checked_sub(1).map_or(0, |before| self.lines[before].1);
        let mut bytes = vec![0; (self.lines[index].1 - start) as usize];
        self.copy.read_exact_at(&mut bytes, start).step("read the input's copy")?;
        String::from_utf8(bytes).map_err(|_| self.invalid(index, "is not UTF-8".into()))
    }

    pub fn invalid(&self, index: usize, message: String) -> Error {
        Problem::new(&self.path, message).at(format_args!("line {}", self.number(index))).into()
    }
}

/// Whether it starts a list of objects, or an indented object. A line of a log does not.
fn starts_document(line: &[u8]) -> bool {
    let mut marks = line.iter().filter(|it| !it.is_ascii_whitespace());
    matches!(
        [marks.next(), marks.next(), marks.next()],
        [Some(b'[' | b'{'), None, _]
            | [Some(b'['), Some(b']'), None]
            | [Some(b'['), Some(b'{'), None | Some(b'"')]
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_line_of_a_log_starts_no_document() {
        let starts = |line: &str| super::starts_document(line.as_bytes());
        assert_eq!(["[", "{", "[ {", r#"[{"a": 1}]"#].map(starts), [true; 4]);
        assert_eq!(["[INFO] started", "[1/9]", "[{'loss': 1}]", "{}"].map(starts), [false; 4]);
    }
}
