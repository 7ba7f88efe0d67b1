//! Data files, and what an audit reads. The input's first byte says what the rest is.

#![no_main]

#[path = "../../../supervisor/store/src/database/delta.rs"]
mod delta;
mod scratch;

use parlatory_audit::lint::{Lint, Options, PrivateValues};
use parlatory_broker::{Body, Method};
use parlatory_store::key::PublicKey;
use rusqlite::Connection;

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input {
    [b'f', bytes @ ..] => data_file(bytes),
    [b'l', bytes @ ..] => lint(bytes, &Options::default()),
    [b'd', bytes @ ..] => stored_entry(&String::from_utf8_lossy(bytes)),
    [b'k', bytes @ ..] => {
        if let Ok(key) = String::from_utf8_lossy(bytes).parse::<PublicKey>() {
            assert!(key.to_string().parse() == Ok(key));
        }
    }
    _ => {}
});

/// A table, JSON, an array or an archive of them.
fn data_file(bytes: &[u8]) {
    let directory = scratch::directory(&["data"], bytes);
    let files = [directory.path().join("data")];
    _ = parlatory_held_out::compare(&files, &files);
    _ = parlatory_held_out::sketch_files(&files);
    if let Ok(private) = PrivateValues::read(&files) {
        lint(bytes, &Options { private, ..Options::default() });
    }
}

fn lint(bytes: &[u8], options: &Options) {
    let body = Body { json: bytes.to_vec().into(), ..Body::default() };
    let requests = [Method::Handle, Method::Execute, Method::Interact].map(|it| (it, body.clone()));
    let lint = Lint::of_requests(requests.into_iter(), "/a/task".as_ref(), options);
    assert!(lint.requests_read > 0 || !lint.is_clean());
}

/// The first line is an entry of a chain. The rest is read as a delta, and the next line is made one.
fn stored_entry(text: &str) {
    let (base, rest) = text.split_once('\n').unwrap_or_default();
    let database = Connection::open_in_memory().unwrap();
    let tables = "CREATE TABLE runs (number, writer); INSERT INTO runs VALUES (1, NULL);
                  CREATE TABLE entries (run, position, entry)";
    database.execute_batch(tables).unwrap();
    database.execute("INSERT INTO entries VALUES (1, 0, ?)", [base]).unwrap();
    delta::expand(&database, rest.into()).unwrap();
    let entry = rest.lines().next().unwrap_or_default();
    if let Some(stored) = delta::shrink(&database, 0, entry).unwrap() {
        assert_eq!(delta::expand(&database, stored).unwrap(), entry);
    }
}
