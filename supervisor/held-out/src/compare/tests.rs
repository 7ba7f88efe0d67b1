use std::io::Write;

use flate2::write::GzEncoder;
use tempfile::TempDir;

use super::*;

type Files<'a> = &'a [(&'a str, Vec<u8>)];

fn draw(seed: u64, index: usize) -> u64 {
    pieces::hash(format!("{seed} {index}").as_bytes())
}

/// `count` lines of `columns` values, each one of `kinds`.
fn rows(seed: u64, count: usize, columns: usize, kinds: u64) -> Vec<String> {
    let cell = |index| format!("{}.5", draw(seed, index) % kinds);
    let row = |row: usize| (row * columns..(row + 1) * columns).map(cell).collect::<Vec<_>>();
    (0..count).map(|index| row(index).join(",")).collect()
}

fn csv(rows: &[String]) -> Vec<u8> {
    format!("a,b,c\n{}\n", rows.join("\n")).into()
}

fn npy(rows: &[String]) -> Vec<u8> {
    let (count, columns) = (rows.len(), rows[0].split(',').count());
    let header =
        format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({count}, {columns}), }}\n");
    let start = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header.as_bytes()].concat();
    [start, raw(rows)].concat()
}

fn raw(rows: &[String]) -> Vec<u8> {
    let cells = rows.iter().flat_map(|row| row.split(','));
    cells.flat_map(|cell| cell.parse::<f64>().unwrap().to_le_bytes()).collect()
}

fn json(rows: &[String]) -> Vec<u8> {
    format!("[[{}]]", rows.join("], [")).into()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn compared(held_out: Files, search: Files) -> Comparison {
    let directory = TempDir::new().unwrap();
    let write = |plane: &str, files: Files| {
        let folder = directory.path().join(plane);
        std::fs::create_dir(&folder).unwrap();
        let save = |(name, bytes): &(&str, Vec<u8>)| {
            std::fs::write(folder.join(name), bytes).unwrap();
            folder.join(name)
        };
        files.iter().map(save).collect::<Vec<_>>()
    };
    compare(&write("final", held_out), &write("search", search)).unwrap()
}

/// Whether they count as the same data, and whether the second is a copy of the first.
fn verdicts(first: Files, second: Files) -> (bool, bool) {
    let sketch = |files| compared(files, &[]).sketch.unwrap();
    (sketch(first).overlaps(&sketch(second)), compared(second, first).is_copy)
}

#[test]
fn another_way_of_saving_a_table_is_the_same_data() {
    for count in [7, 40, 3000] {
        let rows = rows(1, count, 3, 1000);
        let text = String::from_utf8(csv(&rows)).unwrap();
        let reversed: Vec<_> = rows.iter().rev().cloned().collect();
        let wide = format!("\u{feff}{text}");
        for (name, edited) in [
            ("crlf", text.replace('\n', "\r\n").into()),
            ("bom", wide.clone().into()),
            ("utf-16", wide.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("decimal comma", text.replace(',', ";").replace('.', ",").into()),
            ("padded", text.replace(".5", ".500").into()),
            ("exponents", text.replace(".5", ".50e+00").into()),
            ("twice", csv(&[&rows[..], &rows].concat())),
            ("npy", npy(&rows)),
            ("one more row", format!("{text}1,2,3\n").into()),
            ("a part", csv(&rows[..count / 2])),
            ("reversed", csv(&reversed)),
            ("gzip", gzip(text.as_bytes())),
            ("json", json(&rows)),
        ] {
            let note = ("DATA.md", csv(&self::rows(9, 200, 3, 1000)));
            let verdicts = verdicts(&[("a.csv", csv(&rows))], &[("b", edited), note]);
            assert_eq!(verdicts, (true, true), "{name}, {count} rows");
        }
    }
}

#[test]
fn one_more_row_is_the_same_data_and_a_new_draw_is_not_in_any_shape() {
    let shapes =
        [(500, 3, 1000), (500, 1, 2), (2000, 3, 3), (400, 3, 8), (200, 90, 2), (200, 300, 256)];
    for (count, columns, kinds) in shapes {
        for (format, save) in [csv, json, npy, raw].into_iter().enumerate() {
            let (more, other) =
                (rows(1, count + 1, columns, kinds), rows(2, count, columns, kinds));
            let first = [("a", save(&more[..count]))];
            let case = format!("format {format}, {count} x {columns} of {kinds}");
            assert_eq!(verdicts(&first, &[("a", save(&more))]), (true, true), "{case}");
            assert_eq!(verdicts(&first, &[("a", save(&other))]), (false, false), "{case}");
        }
    }
}

#[test]
fn a_training_set_that_search_has_too_is_neither_a_copy_nor_held_out() {
    let train = ("train.csv", csv(&rows(1, 5000, 3, 1000)));
    let with_test = |seed| [train.clone(), ("test.csv", csv(&rows(seed, 20, 3, 1000)))];
    let [first, second] = [3, 4].map(|seed| compared(&with_test(seed), &with_test(2)));
    assert!(!first.is_copy && first.shared > 0.99);
    assert!(!first.sketch.unwrap().overlaps(&second.sketch.unwrap()));
}

#[test]
fn a_series_that_goes_on_past_search_is_no_copy() {
    let months = rows(1, 600, 2, 100_000);
    assert!(!compared(&[("a", csv(&months))], &[("a", csv(&months[..576]))]).is_copy);
}

#[test]
fn labels_that_were_shuffled_with_their_rows_are_a_copy() {
    let (mut x, mut y) = (rows(1, 500, 3, 1000), rows(2, 500, 1, 2));
    let search = [("x", npy(&x)), ("y", npy(&y))];
    x.reverse();
    y.reverse();
    assert!(compared(&[("x", npy(&x)), ("y", npy(&y))], &search).is_copy);
}

#[test]
fn notes_alone_are_no_data() {
    let note = [("README.md", b"The cases come from the seeds.".to_vec())];
    let compared = compared(&note, &note);
    assert!(compared.sketch.is_none() && !compared.is_copy);
}

#[test]
fn seeds_overlap_like_rows() {
    let first = sketch_seeds(&[1, 2, 3]);
    assert!(first.overlaps(&sketch_seeds(&[3, 2, 1, 4])));
    assert!(!first.overlaps(&sketch_seeds(&[3, 4, 5])));
}

#[test]
fn the_hashes_that_stores_hold_do_not_change() {
    let sketch = compared(&[("a", b"a,b\n1.5,2\n".to_vec())], &[]).sketch.unwrap();
    assert_eq!(
        serde_json::to_value(&sketch).unwrap()["hashes"].to_string(),
        "[1310755199750931265,13129121384250338981]"
    );
}
