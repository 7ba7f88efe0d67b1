//! Writes the matrix of `kernel gram`, and tells such a file from any other.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use parlatory_evaluator_base::array;

const NPY_HEADER_BYTES: usize = 128;
/// More than the largest matrix takes as text.
const MAX_BYTES: u64 = 512 << 20;

pub fn write(path: &Path, order: usize, rows: impl Iterator<Item = Vec<f64>>) -> io::Result<()> {
    let file = File::create(path)?;
    if !path.extension().is_some_and(|kind| kind.eq_ignore_ascii_case("npy")) {
        return write_csv(file, rows);
    }
    let mut out = BufWriter::new(file);
    out.write_all(&npy_header(order))?;
    for row in rows {
        out.write_all(&array::to_bytes(&row))?;
    }
    out.flush()
}

pub fn write_csv(out: impl Write, rows: impl Iterator<Item = Vec<f64>>) -> io::Result<()> {
    let mut out = BufWriter::new(out);
    for row in rows {
        let cells: Vec<_> = row.iter().map(|value| format!("{value:?}")).collect();
        writeln!(out, "{}", cells.join(","))?;
    }
    out.flush()
}

/// Version 1.0 of numpy's format.
fn npy_header(order: usize) -> Vec<u8> {
    let text = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({order}, {order}), }}");
    [b"\x93NUMPY\x01\x00", &118_u16.to_le_bytes()[..], format!("{text:117}\n").as_bytes()].concat()
}

/// Whether it is a square matrix as `write` spells one, whose first row is its first column.
pub fn is_gram(file: File) -> io::Result<bool> {
    let length = file.metadata()?.len();
    Ok(length <= MAX_BYTES && (is_npy(&file, length as usize)? || is_csv(file)?))
}

fn is_npy(file: &File, length: usize) -> io::Result<bool> {
    let order = (length.saturating_sub(NPY_HEADER_BYTES) / 8).isqrt();
    if length != NPY_HEADER_BYTES + 8 * order * order {
        return Ok(false);
    }
    let mut start = vec![0; NPY_HEADER_BYTES + 8 * order];
    file.read_exact_at(&mut start, 0)?;
    let (header, row) = start.split_at(NPY_HEADER_BYTES);
    let mut column = vec![0; row.len()];
    for (index, entry) in column.chunks_mut(8).enumerate() {
        file.read_exact_at(entry, (NPY_HEADER_BYTES + index * row.len()) as u64)?;
    }
    Ok(header == npy_header(order) && row == column)
}

fn is_csv(file: File) -> io::Result<bool> {
    let mut lines = BufReader::new(file).lines();
    let first = lines.next().transpose()?.unwrap_or_default();
    let is_number = |cell: &str| cell.parse::<f64>().is_ok_and(|it| format!("{it:?}") == cell);
    let order = first.split(',').count();
    for cell in first.split(',').skip(1) {
        let line = lines.next().transpose()?.unwrap_or_default();
        if line.split(',').next() != Some(cell) || line.split(',').count() != order {
            return Ok(false);
        }
    }
    Ok(first.split(',').all(is_number) && lines.next().is_none())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_earlier_matrix_is_taken_for_one() {
        let directory = tempfile::tempdir().unwrap();
        let is_gram = |path: &Path| File::open(path).and_then(is_gram).unwrap_or(false);
        for name in ["k.csv", "k.npy"] {
            let path = directory.path().join(name);
            for (rows, expected) in [
                (vec![vec![1.0]], true),
                (vec![vec![1.0, -1e-30], vec![-1e-30, 2.5]], true),
                (vec![vec![1.0, 2.0], vec![3.0, 4.0]], false),
                (vec![vec![1.0, 2.0], vec![2.0, 4.0], vec![5.0, 6.0]], false),
                (vec![vec![1.0, 2.0]], false),
            ] {
                write(&path, rows[0].len(), rows.iter().cloned()).unwrap();
                assert_eq!(is_gram(&path), expected, "{name}: {rows:?}");
            }
        }
        let path = directory.path().join("data");
        for text in ["a,b\nb,c\n", "0,1\n1,0\n", "notes", "\n"] {
            std::fs::write(&path, text).unwrap();
            assert!(!is_gram(&path), "{text}");
        }
    }
}
