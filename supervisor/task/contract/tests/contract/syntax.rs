//! Contracts as editors save them, and as people mistype them.

use parlatory_contract::Contract;

use crate::documents::{contract, edited};

#[track_caller]
fn assert_refused(bytes: impl AsRef<[u8]>, expected: &str) {
    let problems = Contract::parse(bytes.as_ref()).unwrap_err();
    assert_eq!(problems.len(), 1, "{problems:#?}");
    let line = problems[0].to_string();
    let expected = format!("task_contract.json: {expected}");
    assert!(line.starts_with(&expected), "{line}");
}

#[test]
fn line_ends_and_indentation_do_not_matter() {
    let text = format!("\n{:#}\n", contract());
    let saved = text.replace('\n', "\r\n").replace("  ", "\t");
    let parse = |text: &str| format!("{:?}", Contract::parse(text.as_bytes()).unwrap());
    assert_eq!(parse(&saved), parse(&text));
}

#[test]
fn a_wrong_encoding_is_named() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    assert_refused("\u{feff}{}", "line 1, column 1: has a byte order mark");
    assert_refused(utf16("\u{feff}{}"), "line 1, column 1: is not UTF-8");
    assert_refused(utf16("{}"), "line 1, column 2: has a NUL byte");
    assert_refused(b"{\n\"caf\xe9\": 1}", "line 2, column 5: is not UTF-8");
}

#[test]
fn syntax_errors_are_named() {
    for (text, expected) in [
        (" \n", "is empty"),
        ("{\"a\": 1,\r\n}", "line 2, column 1: has a trailing comma"),
        ("[\"é\",]", "line 1, column 6: has a trailing comma"),
        ("{ // note\n}", "line 1, column 3: has a comment"),
        ("{'a': 1}", "line 1, column 2: has the wrong quotation mark"),
        ("```json\n{}\n```", "line 1, column 1: has a Markdown code fence"),
        ("{\"a\":\u{a0}1}", "line 1, column 6: has an unusual space"),
        ("{\"a\": True}", "line 1, column 7: has a bare word"),
        ("{\"a\": [1", "line 1, column 8: ends too early"),
        ("[1 2]", "line 1, column 4: is not valid JSON: expected `,`"),
        ("{} {}", "line 1, column 4: is not valid JSON: trailing"),
        ("{\"a\": [1, NaN]}", "$.a[1]: is NaN"),
        ("{\"a b\": -Infinity}", "$[\"a b\"]: is -Infinity"),
        ("[1e999, NaN]", "line 1, column 9: is NaN"),
        ("[]", "$: must be an object"),
    ] {
        assert_refused(text, expected);
    }
}

#[test]
fn deep_nesting_is_only_a_wrong_type() {
    let deep = "[".repeat(200_000) + &"]".repeat(200_000);
    let text = edited(contract(), "/method/class", &deep);
    assert_refused(text, "$.method.class: must be a non-empty string");
    assert_refused("[".repeat(200_000) + "NaN", "line 1, column 200001: is NaN");
}

#[test]
fn a_contract_has_at_most_two_mebibytes() {
    let mut bytes = contract().to_string().into_bytes();
    bytes.resize(2 << 20, b' ');
    assert!(Contract::parse(&bytes).is_ok());
    bytes.push(b' ');
    assert_refused(bytes, "has 2097153 bytes; keep it within 2 MiB");
}

#[test]
fn a_flood_of_problems_is_cut_short_and_says_so() {
    let seeds = format!("{:?}", [-1; 5000]);
    let text = edited(contract(), "/protocol/search_seeds", &seeds);
    let problems = Contract::parse(text.as_bytes()).unwrap_err();
    assert_eq!(problems.len(), 1001);
    assert!(problems[1000].message.starts_with("checking stopped"));
}
