//! Seeded inputs for the property tests.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};

/// Few enough that keys often repeat, under the same spelling or another.
const STRINGS: &[&str] = &[
    r#""""#,
    r#""a""#,
    r#""\u0061""#,
    r#""é""#,
    r#""\u00E9""#,
    r#""😀""#,
    r#""\ud83d\ude00""#,
    r#""\ud83d""#,
    r#""\ude00""#,
    r#""\ude00\ud83d""#,
    r#""\ufffd""#,
    r#""\n\/""#,
    r#""\u000a/""#,
    r#""\\\"""#,
    "\"\u{7f}\u{2028}\"",
    r#""op""#,
    r#""id""#,
    r#""request""#,
    r#""data""#,
    r#""$attachment""#,
];

const SCRAPS: &[&[u8]] = &[
    b"",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b"\"",
    b"\\",
    b"\\u",
    b"-",
    b"+",
    b".",
    b"e",
    b"0",
    b"9",
    b" ",
    b"\t",
    b"\r",
    b"\x0c",
    b"\0",
    b"\x1f",
    b"\xff",
    b"\xc0\x80",
    b"\xed\xa0\x80",
    b"\xef\xbb\xbf",
    b"\xc2\xa0",
    b"NaN",
    b"Infinity",
    b"null",
    b"\"a\":0,",
];

/// The same cases on every run, so that a failure always reproduces.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

/// Text that keeps JSON's grammar. It may repeat a key or overflow a double.
pub fn json() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        select(&["true", "false", "null"][..]).prop_map(String::from),
        select(STRINGS).prop_map(String::from),
        r"-?(0|[1-9][0-9]{0,25})(\.[0-9]{1,3})?([eE][+-]?[0-9]{1,3})?",
        r"1\.797693134862315[78][0-9]{0,4}e308",
    ];
    leaf.prop_recursive(4, 24, 3, |value| {
        let member = (select(STRINGS), value.clone()).prop_map(|(k, v)| format!("{k}: {v}"));
        prop_oneof![
            vec(value, 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            vec(member, 0..4).prop_map(|members| format!("{{{}}}", members.join(" ,"))),
        ]
    })
}

/// `text`, often with a few bytes replaced.
pub fn damaged(text: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<u8>> {
    let edits = vec((any::<Index>(), 0..3usize, select(SCRAPS)), 0..3);
    (text, edits).prop_map(|(text, edits)| {
        let mut bytes = text.into_bytes();
        for (index, length, scrap) in edits {
            let start = index.index(bytes.len() + 1);
            let end = bytes.len().min(start + length);
            bytes.splice(start..end, scrap.iter().copied());
        }
        bytes
    })
}
