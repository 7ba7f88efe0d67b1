//! A folder of wheels, with their hashes in the format of `sha256sum`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::Path;

use parlatory_common::{Error, Invalid, Problem, Result, Step, unreadable, utf8};
use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::format::requirements::normal_name;

pub(super) const SUMS_FILE: &str = "SHA256SUMS";
const COPY_AGAIN: &str = "copy it again, or repeat `prepare --download`";

/// SHA-256 in hex, by file name.
pub(super) type Sums = BTreeMap<String, String>;

#[derive(Clone, Debug, Serialize)]
pub struct Wheel {
    pub name: String,
    pub version: String,
    pub file: String,
    pub sha256: String,
}

/// A package's name and version, if `file` is named as a wheel is.
pub(super) fn package(file: &str) -> Option<(String, &str)> {
    let stem = file.strip_suffix(".whl").filter(|_| !file.contains('/'))?;
    match stem.split('-').collect::<Vec<_>>()[..] {
        [name, version, _, _, _, ..] => Some((normal_name(name), version)),
        _ => None,
    }
}

/// The names of the files in a directory, in order.
pub(super) fn files(directory: &Path) -> Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let names = fs::read_dir(directory).and_then(|entries| entries.map(name).collect());
    let mut names: Vec<String> = names.map_err(|error| unreadable(directory, error))?;
    names.sort();
    Ok(names)
}

/// Describes what pip has saved in `directory`. The `known` hashes are not computed again.
pub(super) fn describe(directory: &Path, known: &Sums) -> Result<Vec<Wheel>> {
    let wheel = |file: String| {
        let message = "is not a wheel, though a pinned package asks for it; pin another version";
        let (name, version) = package(&file).ok_or(Error::invalid(file.as_ref(), message))?;
        let sha256 = match known.get(&file) {
            Some(hash) => hash.clone(),
            None => sha256(&directory.join(&file)).step(format_args!("read {file}"))?,
        };
        Ok(Wheel { name, version: version.to_owned(), file, sha256 })
    };
    files(directory)?.into_iter().map(wheel).collect()
}

/// The hashes that a folder lists for its wheels. `None` if it has no list.
pub(super) fn sums(folder: &Path) -> Result<Option<Sums>> {
    let path = folder.join(SUMS_FILE);
    let bytes = match fs::read(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        bytes => bytes.map_err(|error| unreadable(&path, error))?,
    };
    let text = utf8(&path, &bytes)?.trim_start_matches('\u{feff}');
    let mut sums = Sums::new();
    let lines = text.lines().map(str::trim).zip(1..);
    for (line, number) in lines.filter(|(line, _)| !line.is_empty()) {
        let hash = line.split(' ').next().unwrap_or_default().to_lowercase();
        if parlatory_record::unhex::<32>(&hash).is_none() {
            let message = format!("is not as `sha256sum` writes it; {COPY_AGAIN}");
            let problem = Problem::new(&path, message).at(format_args!("line {number}"));
            return Err(problem.into());
        }
        let file = line[hash.len()..].trim_start_matches([' ', '*']);
        let file = file.trim_start_matches("./");
        if package(file).is_some() {
            sums.insert(file.to_owned(), hash);
        }
    }
    Ok(Some(sums))
}

/// Checks that every listed wheel is there, and whole.
pub(super) fn verify(folder: &Path, sums: &Sums) -> Result<()> {
    let problems = sums.iter().filter_map(|(file, listed)| {
        let path = folder.join(file);
        let what = match sha256(&path) {
            Ok(hash) if hash == *listed => return None,
            Ok(_) => format!("does not have the SHA-256 hash that {SUMS_FILE} gives it"),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                format!("is missing, though {SUMS_FILE} lists it")
            }
            Err(error) => return Some(unreadable(&path, error)),
        };
        Some(Problem::new(path, format!("{what}; {COPY_AGAIN}")))
    });
    Ok(Invalid::unless_empty(problems.collect())?)
}

/// Moves `wheels` from the directory `from` into the folder, and lists them with the `earlier` ones.
pub(super) fn add(folder: &Path, earlier: Sums, wheels: &[Wheel], from: &Path) -> io::Result<()> {
    let mut sums = earlier;
    sums.retain(|file, _| folder.join(file).exists());
    sums.extend(wheels.iter().map(|wheel| (wheel.file.clone(), wheel.sha256.clone())));
    let lines = sums.iter().map(|(file, hash)| format!("{hash}  {file}\n"));
    fs::write(from.join(SUMS_FILE), lines.collect::<String>())?;
    for file in wheels.iter().map(|wheel| wheel.file.as_str()).chain([SUMS_FILE]) {
        fs::rename(from.join(file), folder.join(file))?;
    }
    Ok(())
}

fn sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(hex::encode(hasher.finalize()))
}
