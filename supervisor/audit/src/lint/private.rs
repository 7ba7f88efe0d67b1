//! The runs of values in files that no candidate may see.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use parlatory_common::data_file::{NPY_MAGIC, NpyHeader};
use parlatory_common::{Error, Result, data_file};
use walkdir::WalkDir;

use super::array::Dtype;
use super::series::{LENGTHS, Series, SeriesKey, SeriesSet, Value};
use super::shuffled::Measurements;
use crate::json_walk::JsonWalk;

const MAX_BYTES: u64 = 64 << 20;
/// About 250 MiB of memory.
const MAX_RUNS: usize = 7_000_000;

#[derive(Default)]
pub struct PrivateValues {
    /// The hash of each distinctive run, and the file that has it.
    runs: HashMap<u64, usize>,
    measurements: Measurements,
    files: Vec<PathBuf>,
    unread: Vec<String>,
}

impl PrivateValues {
    /// Reads these files, and all those in these directories.
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut private = Self::default();
        let mut room = MAX_BYTES;
        for path in paths {
            let mut has_distinctive_run = false;
            let unread = private.unread.len();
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
                    let mut is_too_much = false;
                    let read = data_file::members(entry.path(), &mut |member| {
                        let mut bytes = Vec::new();
                        member.take(room + 1).read_to_end(&mut bytes)?;
                        is_too_much = bytes.len() as u64 > room;
                        room = room
                            .checked_sub(bytes.len() as u64)
                            .ok_or(io::ErrorKind::FileTooLarge)?;
                        has_distinctive_run |= private.add(entry.path(), &bytes);
                        Ok(())
                    });
                    match read {
                        Err(_) if is_too_much => return Err(too_much()),
                        Err(error) if error.raw_os_error().is_some() => {
                            return Err(unreadable(&error));
                        }
                        Err(_) => private.cannot_read(entry.path()),
                        Ok(()) => {}
                    }
                }
                if private.runs.len().max(private.measurements.len()) >= MAX_RUNS {
                    return Err(too_much());
                }
            }
            if !has_distinctive_run && private.unread.len() == unread {
                let why =
                    "has no run of values so long and varied that a match would be no accident";
                private.unread.push(format!("{} {why}", path.display()));
            }
        }
        private.measurements.sort();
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
        let in_order = |length| Some((length, *self.runs.get(&series.run(length)?)?));
        let found = LENGTHS.into_iter().find_map(in_order);
        let (length, file) = found.or_else(|| self.measurements.find(series))?;
        Some((length, &self.files[file]))
    }

    /// Whether the file has a distinctive run.
    fn add(&mut self, path: &Path, bytes: &[u8]) -> bool {
        let file = self.files.len();
        let mut any = false;
        self.files.push(path.to_owned());
        let visit = &mut |series: &Series| {
            // A long run is tried only now and then, which delays its discovery by an eighth.
            let due =
                |&length: &usize| series.count >= length && series.count.is_multiple_of(length / 8);
            let wanted =
                |length: &usize| self.runs.len() < MAX_RUNS && series.is_distinctive(*length);
            let length = LENGTHS.into_iter().filter(due).find(wanted);
            if let Some(run) = length.and_then(|length| series.run(length)) {
                self.runs.entry(run).or_insert(file);
                any = true;
            }
        };
        let mut all = SeriesSet::default();
        all.columns = Some(HashMap::new());
        let read = if bytes.starts_with(NPY_MAGIC) {
            npy(bytes, &mut all, visit)
        } else if bytes.contains(&0) {
            None
        } else {
            text(&String::from_utf8_lossy(bytes), &mut all, visit)
        };
        self.measurements.add(file, all.columns.unwrap_or_default());
        if read.is_none() {
            self.cannot_read(path);
        }
        any
    }

    fn cannot_read(&mut self, path: &Path) {
        let why = "is neither a table, JSON nor an .npy or .npz of numbers; save its values as one, \
                   in UTF-8";
        self.unread.push(format!("{} {why}", path.display()));
    }
}

fn npy(mut bytes: &[u8], all: &mut SeriesSet, visit: &mut impl FnMut(&Series)) -> Option<()> {
    let header = NpyHeader::read(&mut bytes)?;
    let numbers = Dtype::parse(&header.dtype)?.numbers(bytes);
    all.push_array(0, &header.shape, numbers, visit);
    Some(())
}

fn text(text: &str, all: &mut SeriesSet, visit: &mut impl FnMut(&Series)) -> Option<()> {
    let text = text.trim_start_matches('\u{feff}');
    let lines = || text.lines().filter(|line| !line.trim().is_empty());
    let mut json = |mut walk: JsonWalk<'_>| {
        while let Some(token) = walk.next() {
            all.push_token(walk.path(), token, visit);
        }
    };
    match JsonWalk::new(text) {
        Ok(walk) => json(walk),
        Err(_) if lines().all(|line| JsonWalk::new(line).is_ok()) => {
            lines().flat_map(JsonWalk::new).for_each(json)
        }
        Err(_) => table(text, all, visit)?,
    }
    Some(())
}

fn table(text: &str, all: &mut SeriesSet, visit: &mut impl FnMut(&Series)) -> Option<()> {
    // The last line is a row even where the first is a title.
    let row = text.trim_end().lines().next_back()?;
    let delimiter = [b'\t', b';', b','].into_iter().find(|mark| row.as_bytes().contains(mark));
    let mut reader = csv::ReaderBuilder::new();
    reader.has_headers(false).flexible(true).delimiter(delimiter.unwrap_or(b' '));
    for row in reader.from_reader(text.as_bytes()).records() {
        let row = row.ok()?;
        let cells = row.iter().filter(|cell| delimiter.is_some() || !cell.is_empty());
        for (column, cell) in cells.enumerate() {
            // Each column is a field, since a table may have any number of them.
            let place = SeriesKey { field: column as u64, column: None };
            match cell.trim().replacen(',', ".", 1).parse() {
                Ok(number) => all.push(place, Value::number(number), visit),
                Err(_) => Value::each_in(cell).for_each(|value| all.push(place, value, visit)),
            }
        }
    }
    Some(())
}
