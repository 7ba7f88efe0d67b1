//! Opens the containers that data come in: gzip, zip (and so `.npz`), and numpy's `.npy`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use zip::ZipArchive;

pub const NPY_MAGIC: &[u8] = b"\x93NUMPY";
/// numpy itself refuses a longer one.
const MAX_NPY_HEADER_BYTES: u64 = 10_000;

/// Visits what a file holds, uncompressed: each member of a zip file, and otherwise the file.
pub fn members(
    path: &Path,
    visit: &mut dyn FnMut(&mut dyn BufRead) -> io::Result<()>,
) -> io::Result<()> {
    let mut file = BufReader::new(File::open(path)?);
    match file.fill_buf()? {
        [0x1f, 0x8b, ..] => visit(&mut BufReader::new(MultiGzDecoder::new(file))),
        [b'P', b'K', 3, 4, ..] => {
            let mut archive = ZipArchive::new(file)?;
            (0..archive.len()).try_for_each(|at| visit(&mut BufReader::new(archive.by_index(at)?)))
        }
        _ => visit(&mut file),
    }
}

pub struct NpyHeader {
    /// Such as `<f8`.
    pub dtype: String,
    pub shape: Vec<u64>,
}

impl NpyHeader {
    /// Reads from the magic string up to the values. `None` for an array of records.
    pub fn read(file: &mut dyn Read) -> Option<Self> {
        let mut start = [0; 8];
        let mut length = [0; 4];
        file.read_exact(&mut start).ok()?;
        let width = if start[NPY_MAGIC.len()] == 1 { 2 } else { 4 };
        file.read_exact(&mut length[..width]).ok()?;
        let length = u64::from(u32::from_le_bytes(length)).min(MAX_NPY_HEADER_BYTES);
        let header = io::read_to_string(file.take(length)).ok()?;
        let between = |before, after| Some(header.split_once(before)?.1.split_once(after)?.0);
        let sizes = between("'shape': (", ')')?.split(',');
        Some(Self {
            dtype: between("'descr': '", '\'')?.to_owned(),
            shape: sizes.filter_map(|size| size.trim().parse().ok()).collect(),
        })
    }
}
