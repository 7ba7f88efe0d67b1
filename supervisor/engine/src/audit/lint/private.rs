//! The runs of values in files that no candidate may see.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::array::Dtype;
use super::series::{AllSeries, LENGTHS, Place, Series, Value};
use crate::audit::walk::Walk;
use crate::error::{Error, Result};

const MAX_BYTES: u64 = 64 << 20;
/// About 250 MiB of memory.
const MAX_RUNS: usize = 7_000_000;

#[derive(Default)]
pub struct Private {
    /// The hash of each telling run, and the file that has it.
    runs: HashMap<u64, usize>,
    files: Vec<PathBuf>,
    unread: Vec<String>,
}

impl Private {
    /// Reads these files, and all those in these directories.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let (mut private, mut room) = (Self::default(), MAX_BYTES);
        for path in paths {
            let (mut telling, unread) = (false, private.unread.len());
            let unreadable = |error: &dyn std::fmt::Display| {
                Error::invalid(path, format!("cannot be read: {error}; check --private"))
            };
            let too_much = || {
                let message = "is past the limit of --private, which is 64 MiB or about three \
                               million values; name only the files that hold the answers";
                Error::invalid(path, message)
            };
            for entry in WalkDir::new(path).follow_links(true).sort_by_file_name() {
                let entry = entry.map_err(|error| unreadable(&error))?;
                let metadata = entry.metadata().map_err(|error| unreadable(&error))?;
                if metadata.is_file() {
                    room = room.checked_sub(metadata.len()).ok_or_else(too_much)?;
                    let bytes = fs::read(entry.path()).map_err(|error| unreadable(&error))?;
                    telling |= private.add(entry.path(), &bytes);
                }
                if private.runs.len() >= MAX_RUNS {
                    return Err(too_much());
                }
            }
            if !telling && private.unread.len() == unread {
                let why =
                    "has no run of values so long and varied that a match would be no accident";
                private.unread.push(format!("{} {why}", path.display()));
            }
        }
        Ok(private)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(super) fn unread(&self) -> &[String] {
        &self.unread
    }

    /// The length of a private run that `series` ends with, and its file.
    pub(super) fn find(&self, series: &Series) -> Option<(usize, &Path)> {
        LENGTHS.into_iter().find_map(|length| {
            let file = self.runs.get(&series.run(length)?)?;
            Some((length, self.files[*file].as_path()))
        })
    }

    /// Whether the file has a telling run.
    fn add(&mut self, path: &Path, bytes: &[u8]) -> bool {
        let (file, mut any) = (self.files.len(), false);
        self.files.push(path.to_owned());
        let visit = &mut |series: &Series| {
            // A long run is tried only now and then, which delays its discovery by an eighth.
            let due =
                |&length: &usize| series.count >= length && series.count.is_multiple_of(length / 8);
            let wanted = |length: &usize| self.runs.len() < MAX_RUNS && series.is_telling(*length);
            let length = LENGTHS.into_iter().filter(due).find(wanted);
            if let Some(run) = length.and_then(|length| series.run(length)) {
                self.runs.entry(run).or_insert(file);
                any = true;
            }
        };
        let read = match bytes.strip_prefix(b"\x93NUMPY") {
            Some(rest) => npy(rest, visit),
            None if bytes.contains(&0) => None,
            None => text(&String::from_utf8_lossy(bytes), visit),
        };
        if read.is_none() {
            let why =
                "is neither a table, JSON nor an .npy of numbers; save its values as one, in UTF-8";
            self.unread.push(format!("{} {why}", path.display()));
        }
        any
    }
}

/// A file in numpy's format, after its magic string.
fn npy(bytes: &[u8], visit: &mut impl FnMut(&Series)) -> Option<()> {
    let start = if *bytes.first()? == 1 { 4 } else { 6 };
    let length = usize::from(u16::from_le_bytes(*bytes.get(2..)?.first_chunk()?));
    let (header, data) = bytes.get(start..)?.split_at_checked(length)?;
    let header = str::from_utf8(header).ok()?;
    let between = |before, after| Some(header.split_once(before)?.1.split_once(after)?.0);
    let dtype = Dtype::parse(between("'descr': '", '\'')?)?;
    let sizes = between("'shape': (", ')')?.split(',');
    let shape = Vec::from_iter(sizes.filter_map(|size| size.trim().parse().ok()));
    AllSeries::default().push_array(0, &shape, dtype.numbers(data), visit);
    Some(())
}

fn text(text: &str, visit: &mut impl FnMut(&Series)) -> Option<()> {
    let text = text.trim_start_matches('\u{feff}');
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let mut all = AllSeries::default();
    let mut json = |mut walk: Walk<'_>| {
        while let Some(token) = walk.next() {
            all.push_token(walk.path(), token, visit);
        }
    };
    match Walk::new(text) {
        Ok(walk) => json(walk),
        Err(_) if lines().all(|line| Walk::new(line).is_ok()) => {
            lines().flat_map(Walk::new).for_each(json)
        }
        Err(_) => table(text, visit)?,
    }
    Some(())
}

fn table(text: &str, visit: &mut impl FnMut(&Series)) -> Option<()> {
    // The last line is a row even where the first is a title.
    let row = text.trim_end().lines().next_back()?;
    let delimiter = [b'\t', b';', b',']
        .into_iter()
        .find(|mark| row.as_bytes().contains(mark));
    let mut reader = csv::ReaderBuilder::new();
    (reader.has_headers(false).flexible(true)).delimiter(delimiter.unwrap_or(b' '));
    let mut all = AllSeries::default();
    for row in reader.from_reader(text.as_bytes()).records() {
        let row = row.ok()?;
        let cells = row
            .iter()
            .filter(|cell| delimiter.is_some() || !cell.is_empty());
        for (column, cell) in cells.enumerate() {
            // Each column is a field, since a table may have any number of them.
            let place = Place {
                field: column as u64,
                column: None,
            };
            match cell.trim().replacen(',', ".", 1).parse() {
                Ok(number) => all.push(place, Value::number(number), visit),
                Err(_) => Value::each_in(cell).for_each(|value| all.push(place, value, visit)),
            }
        }
    }
    Some(())
}
