//! Tells whether two sets of data are largely the same, whatever their files are called and
//! however they were saved.

mod pieces;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use parlatory_common::{Result, data_file, unreadable};
use parlatory_record::Sketch;
use pieces::Sample;

/// A file has data of its own if this many of its pieces, and this share of them, are new.
const NEW_PIECES: f64 = 10.0;
const NEW_SHARE: f64 = 0.02;
/// A larger file is data, whatever its name.
const MAX_NOTE_BYTES: u64 = 64 << 10;

/// Final data, compared with the search data of the same task.
pub struct Comparison {
    /// Of what search does not have, or of all if they are a copy. `None` if there are no data.
    pub sketch: Option<Sketch>,
    /// The share of their pieces that search has too.
    pub shared: f64,
    /// Whether they hold next to nothing that search does not. Both planes may well have the same
    /// training set, so a large share alone does not make a copy.
    pub is_copy: bool,
}

/// `None` if the files hold no data.
pub fn sketch_files(files: &[PathBuf]) -> Result<Option<Sketch>> {
    Ok(compare(files, &[])?.sketch)
}

/// For data that are seeds and nothing else.
pub fn sketch_seeds(seeds: &[impl ToString]) -> Sketch {
    let mut sample = Sample::default();
    for seed in seeds {
        sample.add(pieces::hash(seed.to_string().as_bytes()));
    }
    sketch(&sample, true)
}

fn sketch(sample: &Sample, of_seeds: bool) -> Sketch {
    Sketch::new(sample.counts.keys().copied().collect(), sample.limit, of_seeds)
}

/// Reads every file of both once.
pub fn compare(held_out: &[PathBuf], search: &[PathBuf]) -> Result<Comparison> {
    let mut known = Sample::default();
    let mut known_values = BTreeSet::new();
    each_file(search, |file| {
        known.add_unique(&file);
        known_values.insert(file.values);
    })?;

    let (mut all, mut new) = (Sample::default(), Sample::default());
    let (mut has_new_file, mut total, mut total_new) = (false, 0.0, 0.0);
    each_file(held_out, |mut file| {
        all.add_unique(&file);
        file.thin(known.limit);
        let scale = u64::MAX as f64 / file.limit as f64;
        let size = file.counts.len() as f64 * scale;
        file.counts.retain(|hash, _| !known.counts.contains_key(hash));
        let size_new = file.counts.len() as f64 * scale;
        // Labels that were shuffled with their rows have new windows, and nothing else.
        has_new_file |=
            size_new >= NEW_PIECES.max(NEW_SHARE * size) && !known_values.contains(&file.values);
        (total, total_new) = (total + size, total_new + size_new);
        new.add_unique(&file);
    })?;
    let shared = if total > 0.0 { 1.0 - total_new / total } else { 0.0 };
    let is_copy = !has_new_file && shared > 0.5;
    let own = if is_copy || new.counts.is_empty() { &all } else { &new };
    Ok(Comparison { sketch: (!own.counts.is_empty()).then(|| sketch(own, false)), shared, is_copy })
}

fn each_file(files: &[PathBuf], mut visit: impl FnMut(Sample)) -> Result<()> {
    let is_small = |path: &Path| path.metadata().is_ok_and(|it| it.len() <= MAX_NOTE_BYTES);
    for path in files.iter().filter(|it| !(is_note(it) && is_small(it))) {
        let mut read = |file: &mut dyn io::BufRead| pieces::read(file).map(&mut visit);
        // What only starts like an archive, or is one that we cannot open, counts by its bytes.
        data_file::members(path, &mut read)
            .or_else(|_| read(&mut BufReader::new(File::open(path)?)))
            .map_err(|error| unreadable(path, error))?;
    }
    Ok(())
}

/// Whether a file's name says that it is for people.
pub fn is_note(path: &Path) -> bool {
    const STEMS: [&str; 6] = ["readme", "license", "licence", "note", "notice", "changelog"];
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    match extension {
        "md" | "rst" => true,
        "" | "txt" => STEMS.iter().any(|it| stem.starts_with(it)),
        _ => false,
    }
}
