//! Cuts a data file into hashed pieces, most of which survive a small edit or another way of saving.
//!
//! A piece is a row where rows are mostly distinct, and otherwise a window of values, as in a
//! column of labels. Only pieces that a file has once are kept. So two independent draws share at
//! most 1/e of theirs on average, however few values there are to draw from.
//!
//! Sketches are stored, so the hashes and the rules here are part of the record's format.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use parlatory_common::data_file::{NPY_MAGIC, NpyHeader};

/// A larger set is thinned.
const MAX_SAMPLE: usize = 1 << 19;
/// A window at the start of a file or of a long row counts once it has this many values.
const SHORTEST_WINDOW: u64 = 12;
/// Windows start afresh after a row this long, so that the order of such rows plays no part.
const LONG_ROW: u64 = 32;
const LONGEST_WORD: usize = 256;

/// All the hashes of a set that are at most `limit`, each with its count.
pub struct Sample {
    pub limit: u64,
    pub counts: HashMap<u64, u32>,
    /// A hash of a file's values that their order does not change.
    pub values: u64,
}

impl Default for Sample {
    fn default() -> Self {
        Self { limit: u64::MAX, counts: HashMap::new(), values: 0 }
    }
}

impl Sample {
    pub fn add(&mut self, hash: u64) {
        if hash <= self.limit {
            let count = self.counts.entry(hash).or_default();
            *count = count.saturating_add(1);
            while self.counts.len() > MAX_SAMPLE {
                self.thin(self.limit / 2);
            }
        }
    }

    pub fn thin(&mut self, limit: u64) {
        if limit < self.limit {
            self.limit = limit;
            self.counts.retain(|hash, _| *hash <= limit);
        }
    }

    /// Adds the hashes that `other` has once.
    pub fn add_unique(&mut self, other: &Self) {
        self.thin(other.limit);
        other.unique().for_each(|hash| self.add(hash));
    }

    fn unique(&self) -> impl Iterator<Item = u64> {
        self.counts.iter().filter(|(_, count)| **count == 1).map(|(hash, _)| *hash)
    }

    /// Undoes a repetition of the whole set, as when a file was appended to itself.
    fn drop_copies(&mut self) {
        let with = |times| self.counts.values().filter(|it| **it == times).count();
        let is_usual = |times: &u32| with(*times) >= (self.counts.len() * 4 / 5).max(5);
        if let Some(times) = (2..=4).find(is_usual) {
            for count in self.counts.values_mut() {
                *count = count.div_ceil(times);
            }
        }
    }

    fn unique_share(&self) -> f64 {
        let all: u64 = self.counts.values().copied().map(u64::from).sum();
        self.unique().count() as f64 / all.max(1) as f64
    }
}

/// The pieces of one uncompressed file.
pub fn read(file: &mut dyn BufRead) -> io::Result<Sample> {
    if file.fill_buf()?.starts_with(NPY_MAGIC) {
        return array(file);
    }
    let mut decoder = DecodeReaderBytesBuilder::new();
    let file = &mut BufReader::new(decoder.utf8_passthru(true).strip_bom(true).build(file));
    // The decoder's first read gives only the bytes that it examined for a byte order mark.
    let mut start = Vec::new();
    file.take(8192).read_to_end(&mut start)?;
    let file = &mut start.as_slice().chain(file);
    if start.contains(&0) {
        binary(file)
    } else {
        let is_json = matches!(start.trim_ascii_start(), [b'{' | b'[', ..]);
        let mut first_line = start.iter().take_while(|it| !b"\r\n".contains(it));
        text(file, is_json, !is_json && first_line.any(|it| b";\t".contains(it)))
    }
}

/// Takes words and numbers, whatever separates them.
fn text(file: &mut dyn BufRead, is_json: bool, decimal_comma: bool) -> io::Result<Sample> {
    let mut hasher = PieceHasher::new(32, 4);
    let mut word = Vec::new();
    let mut take = |byte: u8| {
        let byte = if decimal_comma && byte == b',' { b'.' } else { byte };
        let is_part = byte.is_ascii_alphanumeric() || b"-+.".contains(&byte) || !byte.is_ascii();
        word.extend(is_part.then_some(byte));
        if is_part && word.len() < LONGEST_WORD {
            return;
        }
        if !word.is_empty() {
            let value = str::from_utf8(&word).ok().and_then(|it| it.parse().ok());
            hasher.value(value.map_or_else(|| hash(&word), number));
            word.clear();
        }
        if matches!((is_json, byte), (true, b'}' | b']') | (false, b'\n' | b'\r')) {
            hasher.end_row();
        }
    };
    each_byte(file, &mut take)?;
    take(b' ');
    Ok(hasher.finish())
}

fn array(file: &mut dyn BufRead) -> io::Result<Sample> {
    let layout = NpyHeader::read(file).and_then(|header| {
        let width = header.dtype.get(2..)?.parse().ok();
        let row = header.shape.iter().skip(1).try_fold(1, |row: u64, it| row.checked_mul(*it));
        Some((width.filter(|it| (1..=LONGEST_WORD).contains(it))?, row?, header.dtype))
    });
    let Some((width, row, dtype)) = layout else {
        return binary(file);
    };
    let mut hasher = PieceHasher::new(32, 4);
    let mut item = Vec::new();
    each_byte(file, |byte| {
        item.push(byte);
        if item.len() == width {
            hasher.value(item_value(&dtype, &item).map_or_else(|| hash(&item), number));
            item.clear();
            if hasher.in_row == row {
                hasher.end_row();
            }
        }
    })?;
    Ok(hasher.finish())
}

fn item_value(dtype: &str, item: &[u8]) -> Option<f64> {
    Some(match dtype {
        "<f8" => f64::from_le_bytes(item.try_into().ok()?),
        "<f4" => f32::from_le_bytes(item.try_into().ok()?).into(),
        "<i8" => i64::from_le_bytes(item.try_into().ok()?) as f64,
        "<i4" => i32::from_le_bytes(item.try_into().ok()?).into(),
        "|u1" | "|b1" => item[0].into(),
        _ => return None,
    })
}

/// The same for every way to write a number, and for a fraction that was saved in single precision.
fn number(value: f64) -> u64 {
    let value = if value.fract() == 0.0 { value } else { f64::from(value as f32) };
    mix((value + 0.0).to_bits())
}

/// A value is a byte with the zeros before it: wide integers and sparse images are mostly zeros.
fn binary(file: &mut dyn BufRead) -> io::Result<Sample> {
    let mut hasher = PieceHasher::new(64, 32);
    let mut zeros = 0_u64;
    each_byte(file, |byte| match byte {
        0 => zeros += 1,
        _ => hasher.value(mix(std::mem::take(&mut zeros) << 8 | u64::from(byte))),
    })?;
    Ok(hasher.finish())
}

fn each_byte(file: &mut dyn BufRead, mut visit: impl FnMut(u8)) -> io::Result<()> {
    while let chunk @ [_, ..] = file.fill_buf()? {
        let length = chunk.len();
        chunk.iter().copied().for_each(&mut visit);
        file.consume(length);
    }
    Ok(())
}

/// Gathers both kinds of piece, since only the whole file shows which suits it.
#[derive(Default)]
struct PieceHasher {
    /// A value leaves the window's hash after 64 / `shift` others.
    shift: u32,
    /// One window in this many is kept, so that one weighs about as much as a row.
    spacing: u64,
    rows: Sample,
    windows: Sample,
    row: u64,
    window: u64,
    whole: u64,
    values: u64,
    in_row: u64,
    in_window: u64,
    value_count: u64,
    row_count: u64,
}

impl PieceHasher {
    fn new(window_length: u32, spacing: u64) -> Self {
        Self { shift: u64::BITS / window_length, spacing, ..Self::default() }
    }

    fn value(&mut self, value: u64) {
        self.values = self.values.wrapping_add(mix(value));
        self.row = mix(self.row ^ value);
        self.window = (self.window << self.shift).wrapping_add(value);
        self.in_row += 1;
        self.in_window += 1;
        let piece = mix(self.window);
        if self.in_window >= SHORTEST_WINDOW && piece & (self.spacing - 1) == 0 {
            self.windows.add(piece);
        }
    }

    fn end_row(&mut self) {
        if self.in_row == 0 {
            return;
        }
        if self.in_row >= LONG_ROW {
            (self.window, self.in_window) = (0, 0);
        }
        self.rows.add(self.row);
        self.whole = mix(self.whole ^ self.row);
        self.value_count += self.in_row;
        self.row_count += 1;
        (self.row, self.in_row) = (0, 0);
    }

    /// The ranges of the two kinds overlap, so that no small edit takes a file from one to the other.
    fn finish(mut self) -> Sample {
        self.end_row();
        if self.value_count > self.row_count {
            self.rows.drop_copies();
        }
        let mut pieces = Sample { values: self.values, ..Sample::default() };
        let unique = self.rows.unique_share();
        let length = self.value_count / self.row_count.max(1);
        if unique >= 0.4 && length <= 128 {
            pieces.add_unique(&self.rows);
        }
        if unique < 0.6 || length >= 64 || self.row_count < 8 && length >= SHORTEST_WINDOW {
            pieces.add_unique(&self.windows);
        }
        if pieces.counts.is_empty() && self.row_count > 0 {
            pieces.add(self.whole);
        }
        pieces
    }
}

/// FNV-1a, mixed.
pub fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    mix(bytes.iter().fold(0xcbf2_9ce4_8422_2325, step))
}

/// One step of SplitMix64.
fn mix(value: u64) -> u64 {
    let value = value.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let value = (value ^ value >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let value = (value ^ value >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    value ^ value >> 31
}
