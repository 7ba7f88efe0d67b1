//! What `grade` and `serve` read. The input's first byte says what the rest is.

#![no_main]

mod scratch;

use parlatory_grade::fuzz;

const PACKAGE: [&str; 8] = [
    "problem.yaml",
    "data/testdata.yaml",
    "data/secret/a/testdata.yaml",
    "data/secret/b/test_group.yaml",
    "data/secret/a/1.in",
    "data/secret/a/1.ans",
    "data/secret/b/1.in",
    "data/secret/b/1.ans",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'p', bytes @ ..] => {
        let text = String::from_utf8_lossy(bytes);
        let (problem, response) = text.split_once('\n').unwrap_or((&text, ""));
        fuzz::problem(problem, response);
    }
    [b's', bytes @ ..] => {
        let directory = scratch::directory(&["samples.jsonl"], bytes);
        fuzz::samples(&directory.path().join("samples.jsonl"), directory.path());
    }
    [b'k', bytes @ ..] => fuzz::package(scratch::directory(&PACKAGE, bytes).path()),
    [b'r', bytes @ ..] => parlatory_serve::fuzz::request(bytes),
    _ => {}
});
