//! Collecting what an evaluator wrote.

use std::fs::{self, File};
use std::os::fd::AsFd;

use parlatory_store::ResultFile;
use parlatory_store::results::{collect, digest};

use crate::documents::sha256;
use crate::fixture::Folder;

fn collected(folder: &Folder) -> Result<Vec<ResultFile>, String> {
    collect(File::open(folder.root()).unwrap().as_fd())
}

#[track_caller]
fn assert_refused(folder: &Folder, expected: &str) {
    let reason = collected(folder).expect_err(expected);
    assert!(reason.starts_with("/results"), "{reason}");
    assert!(reason.contains(expected), "{reason}\nlacks\n{expected}");
}

#[test]
fn files_are_collected_and_hashed_in_the_upstream_order() {
    let paths = ["analysis.txt", "analysis/a"];
    let files = collected(&Folder::with(&paths)).unwrap();
    assert_eq!(files, paths.map(|path| ResultFile { path: path.into(), bytes: path.into() }));
    let record = |path: &str| format!("file\0{path}\0{}\0{path}", path.len());
    let records = format!("dir\0analysis\0{}", paths.map(record).concat());
    assert_eq!(digest(&files), format!("sha256:{}", sha256(&records)));
}

#[test]
fn links_pipes_and_stray_directories_are_not_collected() {
    let folder = Folder::with(&["correct.json"]);
    fs::create_dir(folder.path("plots")).unwrap();
    assert_refused(&folder, "/results/plots: is a directory");
    folder.fifo("pipe");
    assert_refused(&folder, "/results/pipe: is a special file");
    folder.link("metrics.json", "correct.json");
    assert_refused(&folder, "metrics.json: is a symbolic link");
}

#[test]
fn each_cap_on_collecting_is_exact() {
    let deep = Folder::with(&["analysis/2/3/4/5/6/7/8"]);
    assert!(collected(&deep).is_ok());
    deep.add(&["analysis/2/3/4/5/6/7/eight/9"]);
    assert_refused(&deep, "more than 8 levels");

    let large = Folder::with(&[]);
    large.sparse("a", 64 << 20);
    assert!(collected(&large).is_ok());
    large.add(&["b"]);
    assert_refused(&large, "more than 64 MiB");

    let many = Folder::with(&["analysis/a"]);
    (2..20_000).for_each(|index| many.sparse(&format!("analysis/{index}"), 0));
    assert!(collected(&many).is_ok());
    many.add(&["b"]);
    assert_refused(&many, "more than 20000 files");
}
